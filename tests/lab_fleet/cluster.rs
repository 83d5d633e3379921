//! A Kubernetes of one node inside a lab. It stores NetworkPolicies, and enforces none.

use std::path::PathBuf;

use crate::shipped;
use crate::support::lab::Lab;
use crate::support::lab::engine::{DOCKER_20, Engine};
use crate::support::*;

/// Where .ci/install puts Kubernetes, Helm, the network plug-ins and promtool.
pub const TOOLS: &str = "target/lab-fleet";

const NODE: &str = r#"
    PATH=$TOOLS/kubernetes/bin:$PATH
    hostname lab
    # A kubelet sets these for the whole host, so it is shown private files.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        file=$PWD/$(basename "${setting%=*}"); echo "${setting#*=}" > "$file"; mount --bind "$file" "/proc/sys/${setting%=*}"
    done
    openssl genrsa -out accounts.key 2048
    echo 'made-up,admin,1,system:masters' > tokens.csv

    etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 &
    containerd -c containerd.toml &
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 11.0.0.1 --tls-cert-file api.pem \
        --tls-private-key-file api.key --token-auth-file tokens.csv --authorization-mode RBAC \
        --service-account-issuer https://kubernetes.default.svc --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.96.0.0/16 \
        --kubelet-preferred-address-types InternalIP &
    until ctr version; do sleep 0.2; done
    for image in ../*.tar; do ctr -n k8s.io images import "$image"; done
    until kubectl get --raw /readyz; do sleep 0.5; done

    config=--kubeconfig=$HOME/.kube/config
    kube-controller-manager "$config" --leader-elect=false --service-account-private-key-file accounts.key \
        --root-ca-file ../ca.pem --secure-port 0 &
    kube-scheduler "$config" --leader-elect=false --secure-port 0 &
    # The zeros keep it off the host's conntrack settings.
    kube-proxy "$config" --proxy-mode iptables --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0 &
    exec kubelet "$config" --config kubelet.yaml --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet-keys" --node-ip 11.0.0.1
"#;

pub fn programs() -> [PathBuf; 2] {
    ["kubectl", "helm"].map(|program| shipped(TOOLS).join("kubernetes/bin").join(program))
}

/// It has the images `localhost/outgate` and `localhost/job`, which is busybox and curl.
pub fn start(lab: &Lab) -> Engine {
    programs().iter().for_each(|program| lab.put_on_path(program));
    let (busybox, own) = (lab.busybox_root("job"), lab.path("outgate-root"));
    lab.install_program("/usr/bin/curl".as_ref(), &busybox, "bin/curl");
    lab.install_program(&lab.outgate(), &own, "outgate");
    lab.image_archive(
        "job",
        &busybox,
        json!({"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]}),
        json!({}),
    );
    lab.image_archive("outgate", &own, json!({"Entrypoint": ["/outgate"]}), json!({}));
    configure(lab);

    let script = format!("TOOLS={}\n{NODE}", shipped(TOOLS).display());
    let mut node = Engine::start(lab, "node", DOCKER_20, &script);
    node.wait_for(lab, "kubectl get --raw /readyz");
    node.wait_for(lab, "kubectl wait --for=condition=Ready --timeout=5s node/lab");
    node
}

fn configure(lab: &Lab) {
    let (certificate, key) = lab.ca.issue(&["11.0.0.1", "10.96.0.1"]);
    lab.write("node/api.pem", certificate);
    lab.write("node/api.key", key);
    let config = json!({
        "clusters": [{"name": "lab", "cluster": {"server": "https://11.0.0.1:6443", "certificate-authority": lab.ca_file()}}],
        "users": [{"name": "admin", "user": {"token": "made-up"}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    });
    lab.write("home/root/.kube/config", config.to_string());

    let addresses =
        json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
    let bridge =
        json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": true, "ipam": addresses});
    lab.write(
        "node/cni/pods.conflist",
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}).to_string(),
    );
    let (node, tools) = (lab.path("node"), shipped(TOOLS));
    let (node, tools) = (node.display(), tools.display());
    let containerd = format!(
        r#"
        version = 2
        root = "{node}/containerd"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/job:latest"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        cni = {{ bin_dir = "{tools}/usr/lib/cni", conf_dir = "{node}/cni" }}
        "#
    );
    lab.write("node/containerd.toml", containerd);
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": false,
        "protectKernelDefaults": true,
        "oomScoreAdj": 0,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "maxOpenFiles": 20000,
        // A changed ConfigMap reaches a pod only at its next sync.
        "syncFrequency": "3s",
    });
    lab.write("node/kubelet.yaml", kubelet.to_string());
}
