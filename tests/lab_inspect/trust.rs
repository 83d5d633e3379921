//! What real verifiers make of outgate's certificates.

use crate::job::Job;
use crate::support::*;

const HOST: &str = "api.example.test";
/// npm stands for Node, whose own `fetch` ignores the proxy variables in many versions.
const NPM_FLAGS: &str = "--cache npm-cache --no-update-notifier --fetch-retries 0";
const GET_JAVA: &str = "class Get { public static void main(String[] url) throws Exception {
    System.out.write(new java.net.URI(url[0]).toURL().openStream().readAllBytes()); } }";

#[test]
#[ignore = "lab"]
fn curl_python_and_node_pick_up_the_bundle() {
    lab::run(&["curl", "/usr/bin/python3", "npm"], |lab| {
        let origin = lab.https(HOST, |_| Response::ok("{}"));
        Job::new(lab, &[&format!("host: {HOST}")])
            .run(&format!(
                r#"
                curl -fsS https://{HOST}/curl
                /usr/bin/python3 -c 'import urllib.request as web; web.urlopen("https://{HOST}/python")'
                npm ping --registry https://{HOST}/node/ {NPM_FLAGS}
                "#
            ))
            .success();
        let targets: Vec<_> =
            origin.requests().into_iter().map(|request| request.path().to_owned()).collect();
        assert_eq!(targets, ["/curl", "/python", "/node/-/ping"]);
    });
}

#[test]
#[ignore = "lab"]
fn java_and_clients_that_read_only_the_systems_store_need_no_setup() {
    lab::run(&["curl", "wget", "java", "keytool"], |lab| {
        let origin = lab.https(HOST, |_| Response::ok("hello"));
        let job = Job::new(lab, &[&format!("host: {HOST}")]);
        job.write("Get.java", GET_JAVA);
        let script = format!(
            r#"
            bare() {{ env -i PATH="$PATH" https_proxy="$https_proxy" "$@"; }}
            bare curl -fsS https://{HOST}/curl
            bare wget -qO- https://{HOST}/wget
            javac -d /tmp Get.java
            get="-cp /tmp -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=${{https_proxy##*:}} Get https://{HOST}"
            java $get/java
            bare /usr/lib/jvm/default-java/bin/java $get/bare-java
            keytool -list -keystore /dev/outgate/cacerts -storepass changeit
            "#
        );
        let mut exec = job.exec(&["--pass-env", "JAVA_TOOL_OPTIONS"], &script);
        exec.env("JAVA_TOOL_OPTIONS", "-Xmx200m")
            .run()
            .success()
            .says("-Xmx200m -Djavax.net.ssl.trustStore=")
            .says("contains 2 entries");
        let targets: Vec<_> =
            origin.requests().into_iter().map(|request| request.path().to_owned()).collect();
        assert_eq!(targets, ["/curl", "/wget", "/java", "/bare-java"]);
        assert_eq!(std::fs::read_to_string(lab::SYSTEM_ROOTS).unwrap(), lab.ca.pem(), "the machine's store");
    });
}

#[test]
#[ignore = "lab"]
fn chromium_needs_no_setup() {
    lab::run(&["chromium"], |lab| {
        let _origin = lab.https(HOST, |_| Response::ok("<p>hello</p>").with("Content-Type", "text/html"));
        Job::new(lab, &[&format!("host: {HOST}")])
            .run(&format!(
                "HOME=/tmp chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                     --proxy-server=$https_proxy --dump-dom https://{HOST}/"
            ))
            .says("<p>hello</p>");
    });
}

#[test]
#[ignore = "lab"]
fn a_client_with_roots_of_its_own_leaves_a_record_that_says_so() {
    lab::run(&["curl", "npm"], |lab| {
        let origin = lab.https(HOST, |_| Response::ok("hello"));
        let job = Job::new(lab, &[&format!("host: {HOST}")]);
        job.write("pinned.pem", lab.ca.pem());
        job.run(&format!("curl -sS --cacert pinned.pem https://{HOST}/"))
            .exits(60)
            .says("Not trusted by the client: 1 request")
            .never_says("Allowed");
        job.assert_logged(json!({"event": "close", "host": HOST, "reason": "CLIENT_TLS_FAILED"}));

        // Node finishes the handshake first, and then hangs up without an alert.
        let unaware = format!("npm ping --cafile pinned.pem --registry https://{HOST}/ {NPM_FLAGS}");
        job.exec(&["--run", "node"], &unaware).run().failure().says("UNABLE_TO_VERIFY_LEAF_SIGNATURE");
        job.assert_logged(json!({"run": "node", "event": "close", "reason": "CLIENT_TLS_FAILED"}));
        assert!(origin.requests().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn strict_verifiers_accept_a_leaf() {
    lab::run(&["openssl", "keytool", "java"], |lab| {
        let long = format!("{}.{}.example.test", "a".repeat(60), "b".repeat(60));
        let origins = [HOST, &long].map(|host| lab.https(host, |_| Response::ok("hello")));
        let policy =
            "tls: {ca: ca, trust: [lab-ca.pem]}\nenvironments: {a: {inspect: [{host: '*.example.test'}]}}";
        let proxy = lab.proxy(policy).start();
        let (address, ca) = (proxy.address(), proxy.path("ca/ca.pem").display().to_string());
        for (host, version) in [(HOST, "-tls1_2"), (&long, "-tls1_3")] {
            lab.sh(&format!(
                "openssl s_client -proxy {address} -connect {host}:443 {version} -alpn h2,http/1.1 -CAfile {ca} \
                    -x509_strict -auth_level 3 -purpose sslserver -verify_hostname {host} -verify_return_error > shown
                cat shown; ! openssl x509 -in shown -noout -checkend 90000"
            ))
            .success()
            .says("Verification: OK")
            .says("ALPN protocol: h2");
        }

        // The steps that the docs give for Java.
        lab.write("Get.java", GET_JAVA);
        lab.sh(&format!(
            "keytool -importcert -noprompt -alias outgate -file {ca} -keystore trust.p12 -storepass changeit
            java -Djavax.net.ssl.trustStore=trust.p12 -Djavax.net.ssl.trustStorePassword=changeit \
                -Dhttps.proxyHost={} -Dhttps.proxyPort={} Get.java https://{HOST}/",
            address.ip(),
            address.port()
        ))
        .success()
        .says("hello");
        assert_eq!(origins[0].requests().len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn a_ca_that_openssl_made_serves_too() {
    lab::run(&["openssl", "curl"], |lab| {
        let _origin = lab.https(HOST, |_| Response::ok("hello"));
        let setup = lab.proxy(&format!(
            "tls: {{ca: ca, trust: [lab-ca.pem]}}\nenvironments: {{a: {{inspect: [{{host: {HOST}}}]}}}}"
        ));
        let folder = setup.dir().join("ca").display().to_string();
        lab.sh(&format!(
            "mkdir {folder}; cd {folder}
            openssl req -x509 -newkey rsa:2048 -noenc -keyout ca.key -out ca.pem -subj '/C=SE/O=Example/CN=Example CA'"
        ))
        .success();
        let proxy = setup.start();
        lab.sh(&format!("curl -sS -x {} --cacert {folder}/ca.pem https://{HOST}/", proxy.url()))
            .success()
            .says("hello");
    });
}
