//! `exec --image`, with real Podman and images made from this machine's files.

use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::Path;

use crate::confinement::{STREAM_PAIR, connect, perl, send_from_pair};
use crate::job::*;
use crate::support::lab::registries::{self, APT_SOURCE, GREETING};
use crate::support::lab::{self, Lab, PODMAN};
use crate::support::*;
use crate::terminal::{self, Shell};

const JAVA: &str = "/usr/lib/jvm/default-java/bin/java";

/// Root's job and the user's, each with the image in their own store, and the flag that names it.
fn jobs<'a>(lab: &'a Lab, root: &Path) -> impl Iterator<Item = (Job<'a>, String)> {
    Job::both(lab).into_iter().map(move |job| {
        let changes = ["ENTRYPOINT [\"false\"]", "VOLUME /data", "ENV FROM_IMAGE=CANARY-image"];
        let image = lab.import_image(job.command("podman"), "job", root, &changes);
        (job, format!("--image {image}"))
    })
}

fn install(lab: &Lab, root: &Path, programs: &[&str]) {
    programs.iter().for_each(|program| lab.install_program(Path::new(program), root, program));
}

fn containers(job: &Job<'_>) -> usize {
    job.outside("podman ps --all --quiet").success().stdout.lines().count()
}

#[test]
#[ignore = "lab"]
fn a_whole_job_leaves_an_export_that_verifies() {
    lab::run(&[PODMAN, registries::APT, &["/usr/bin/git"]].concat(), |lab| {
        let (_apt, _git) = (registries::apt(lab), registries::git(lab));
        let refused = lab.http("no.example.test", |_| Response::ok("leaked"));
        let root = lab.busybox_root("root");
        lab.sh(&format!(
            "cd root; rm -f bin/dpkg bin/dpkg-deb bin/tar
             mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d var/lib/apt/lists var/cache/apt var/log/apt var/lib/dpkg/updates var/lib/dpkg/info
             cp -r --parents /usr/share/dpkg .; touch var/lib/dpkg/status; echo '{APT_SOURCE}' > etc/apt/sources.list
             ln -s true bin/ldconfig; echo root:x:0: > etc/group
             printf 'root:x:0:0::/:/bin/sh\\n_apt:x:42:65534::/:/bin/false\\n' > etc/passwd"
        ))
        .success();
        let apt = [
            "/usr/bin/apt-get",
            "/usr/lib/apt/methods/http",
            "/usr/lib/apt/methods/store",
            "/usr/lib/apt/methods/gpgv",
        ];
        let dpkg = ["/usr/bin/dpkg", "/usr/bin/dpkg-deb", "/usr/bin/dpkg-split", "/bin/tar"];
        install(
            lab,
            &root,
            &[&apt[..], &dpkg, &["/usr/bin/git", "/usr/lib/git-core/git-remote-https"]].concat(),
        );

        for (job, image) in jobs(lab, &root) {
            job.outside("outgate keygen ../key").success();
            // git's host is inspected, so the image needs no roots of its own.
            job.write(
                "../policy.yaml",
                "environments: {default: {allowlists: [allow.txt], inspect: [{host: git.example.test}]}}",
            );
            let apt = "apt-get --error-on=any update; apt-get install -y lab-hello; cat /usr/share/lab-hello/greeting";
            job.inside(&format!("{image} --learn ../allow.txt"), apt)
                .success()
                .says("Added to ../allow.txt: apt.example.test");

            let script = format!(
                "git clone https://git.example.test/acme/app; {apt}; ! wget -O- http://no.example.test/"
            );
            let flags = format!("{image} --config ../policy.yaml --mount .:/work --run whole --key ../key");
            job.inside(&flags, &script)
                .success()
                .says(GREETING)
                .says("HOST_NOT_ALLOWED")
                .never_says("unsandboxed");
            assert_eq!(job.read("app/README").trim(), GREETING);
            assert_eq!(containers(&job), 0);

            job.outside("outgate log export $XDG_STATE_HOME/outgate --run whole --out ../export.jsonl")
                .success();
            job.outside("outgate log verify ../export.jsonl --key ../key.pub").success();
            let exported = |pattern| log::records(&job.path("../export.jsonl"), &pattern);
            let phases: Vec<_> = exported(json!({"event": "probe", "held": true}))
                .iter()
                .map(|proof| proof["phase"].clone())
                .collect();
            assert_eq!(phases, ["before", "after"]);
            assert_eq!(exported(json!({"host": "no.example.test", "verdict": "deny"})).len(), 1);
        }
        assert!(refused.connections().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn the_log_holds_what_the_container_really_got_and_what_it_left() {
    lab::run(PODMAN, |lab| {
        for (mut job, image) in jobs(lab, &lab.busybox_root("root")) {
            job.variables.extend([("TOKEN", "CANARY-token"), ("OTHER", "CANARY-other")]);
            job.write("../data/file", "data");
            let flags = format!(
                "{ALLOW} {image} --mount .:/work --mount ../data:/in:ro --pass-env TOKEN --memory 64MiB --cpus 0.5 --pids 50"
            );
            let script = r#"test -z "$OTHER"; cat - /in/file; touch /in/new || echo "$TOKEN" > copy; ln -s /etc/passwd link; exit 5"#;
            let ran = job.exec(&flags, script).run_with_input("typed ").exits(5);
            assert_eq!(ran.stdout, "typed data");
            let ran = ran
                .says("copy\" holds the value of TOKEN")
                .says("links to \"/etc/passwd\"")
                .never_says("CANARY");

            let sealed = &job.records(json!({"stage": "sealed"}))[0];
            let digest = job.outside("podman image inspect --format '{{.Digest}}' localhost/job").stdout;
            assert_has(
                sealed,
                json!({"digest": digest.trim(), "network": "none", "interfaces": ["lo"], "rootless": !job.is_root}),
            );
            let mut mounts: Vec<_> = sealed["mounts"]
                .as_array()
                .unwrap()
                .iter()
                .map(|mount| format!("{} {}", mount["destination"], mount["writable"]))
                .collect();
            mounts.sort();
            assert_eq!(mounts, ["\"/in\" false", "\"/work\" true"]);
            assert!(
                sealed["capabilities"].to_string().contains("CAP_SETUID")
                    && !sealed["capabilities"].to_string().contains("NET")
            );
            // The lab gives its user no cgroup.
            if job.is_root {
                assert_eq!(sealed["limits"], json!({"memory": 64 << 20, "cpus": 0.5, "pids": 50}));
                ran.says("Not enforced: disk\n");
            } else {
                ran.says("Not enforced: memory, cpus, pids, disk\n");
            }
            assert_has(
                &job.records(json!({"stage": "searched"}))[0],
                json!({"symlinks": 1, "values": 1, "complete": true}),
            );
            assert!(!log::text(&job.log_folder()).contains("CANARY"));
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_mount_opens_no_way_round() {
    lab::run(&[PODMAN, &["/usr/bin/perl"]].concat(), |lab| {
        let root = lab.busybox_root("root");
        install(lab, &root, &["/usr/bin/perl"]);
        lab.sh("cp -r --parents /usr/lib/*/perl-base root").success();
        let origin = lab.http(ALLOWED, |_| Response::ok("hello"));
        for (job, image) in jobs(lab, &root) {
            let _sockets = (
                UnixListener::bind(job.path("stream")).unwrap(),
                UnixDatagram::bind(job.path("datagram")).unwrap(),
            );
            job.write("conf/allow.txt", ALLOWED);
            job.outside("outgate keygen key").success();
            let flags = format!(
                "{image} --allowlist conf/allow.txt --key key --log-dir logs --mount . --allow-secrets-in-writable"
            );
            let attempts = [
                connect("stream"),
                send_from_pair("datagram"),
                perl(&format!("socket(S, {}, SOCK_STREAM, 0)", libc::AF_VSOCK)),
                format!("busybox wget -Y off -O- http://{}/", origin.address()),
                "unshare -U true".into(),
                "grep -q PRIVATE key".into(),
                ": >> conf/allow.txt".into(),
                "mv conf x; mv x conf".into(),
                "touch logs/forged".into(),
            ];
            let script =
                format!(r#"{}; for attempt; do sh -ec "$attempt" || echo stopped; done"#, perl(STREAM_PAIR));
            let ran = job.exec(&flags, &script).arg("sh").args(&attempts).run().success();
            assert_eq!(ran.stdout, "stopped\n".repeat(attempts.len()));
            attempts.iter().for_each(|attempt| drop(job.outside(attempt).success()));
            job.inside(&format!("{flags} --allow-unix-sockets"), &connect("stream"))
                .success()
                .says("host's Unix sockets");
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_container_goes_however_the_run_ends() {
    lab::run(&[PODMAN, terminal::PROGRAMS].concat(), |lab| {
        for (job, image) in jobs(lab, &lab.busybox_root("root")) {
            let flags = format!("{ALLOW} {image} --mount .");
            let waits = "touch started; exec sleep 603";
            let mut outgate = job.start(job.exec(&flags, waits));
            wait_until("the command", || !processes(&["sleep", "603"]).is_empty());
            signal(&outgate, Signal::INT);
            assert_eq!(finish(&mut outgate).code(), Some(130));

            let mut outgate =
                job.start(job.exec(&flags, "trap 'exit 9' TERM; touch started; sleep 603 & wait"));
            signal(&outgate, Signal::TERM);
            assert_eq!(finish(&mut outgate).code(), Some(9));

            job.inside(&format!("{flags} --ttl 1s"), waits).exits(124);
            job.inside(&format!("{ALLOW} --image localhost/none"), "true")
                .exits(125)
                .says("SANDBOX_UNAVAILABLE");
            job.outside(&format!("outgate exec {flags} -- no-such-program")).exits(127);

            let mut shell = Shell::open(&job);
            shell.types(&format!(
                "outgate exec {flags} -- sh -c 'tty; read word; echo \"got $word\"; exec sleep 603'\n"
            ));
            shell.sees("/dev/pts/0").types("one\n").sees("got one");
            wait_until("Ctrl-C to end it", || shell.types("\x03").shows("Log: "));
            assert_eq!(containers(&job), 0);

            // In the background it gets no keys, and in a pipeline it gets those that nobody else takes.
            let asks =
                format!("outgate exec {flags} -- sh -c 'echo $((6*7))?; read word; echo \"in $word\"'");
            shell.sees("ready> ").types(&format!("{asks} | cat &\n")).sees("42?");
            shell.types("echo $((7*7))?; sleep 1; read word; echo \"out $word\"\n").sees("49?");
            shell.types("two\n").sees("out two").types("fg\n").sees("| cat");
            shell.types("three\n").sees("in three").has_status(0);

            let mut outgate = job.start(job.exec(&flags, waits));
            job.inside(&flags, "true").success();
            assert_eq!(containers(&job), 1, "a live run's container is left alone");
            outgate.kill().unwrap();
            finish(&mut outgate);
            wait_until("the command to end", || processes(&["sleep", "603"]).is_empty());
            assert_eq!(containers(&job), 1);
            job.inside(&flags, "true").success();
            assert_eq!(containers(&job), 0);
        }
    });
}

#[test]
#[ignore = "lab"]
fn an_image_cannot_ask_for_outgates_variables() {
    lab::run(PODMAN, |lab| {
        let root = lab.busybox_root("root");
        for mut job in Job::both(lab) {
            job.variables.extend([
                ("TEAM_KEY", "CANARY-key"),
                ("TEAM_NAME", "CANARY-name"),
                ("PASSED", "a\nb"),
            ]);
            job.write(
                "../policy.yaml",
                format!("environments: {{default: {{inspect: [{{host: {ALLOWED}, requests: [GET /], credential: {{from: {{env: TEAM_KEY}}}}}}]}}}}"),
            );
            let config = json!({"Env": ["PATH=/bin", "OWN=kept", "TEAM_KEY", "TEAM_*", "*"]});
            let image = lab.craft_image(job.command("podman"), "asks", &root, config, json!({}));
            job.outside(&format!("podman run --rm --network none {image} /bin/env"))
                .says("TEAM_KEY=CANARY-key");

            // The engine keeps a copy of all that it is given.
            job.write("../bin/podman", "#!/bin/sh\nenv >> ../engine.env\nexec /usr/bin/podman \"$@\"\n");
            job.outside(&format!(
                "chmod +x ../bin/podman
                 PATH=$PWD/../bin:$PATH outgate exec --config ../policy.yaml --image {image} --pass-env PASSED -- env"
            ))
            .success()
            .says("OWN=kept")
            .says("PATH=/bin\n")
            .says("PASSED=a\nb\n")
            .never_says("CANARY")
            .never_says("CONTAINERS_CONF");
            let given = job.read("../engine.env");
            assert!(given.contains("CONTAINERS_CONF") && !given.contains("CANARY"), "{given}");
        }
    });
}

#[test]
#[ignore = "lab"]
fn an_images_annotations_and_labels_give_no_orders() {
    lab::run(PODMAN, |lab| {
        let (job, root) = (Job::of_root(lab), lab.busybox_root("root"));
        let craft = |name: &str, annotation: &str| {
            let config = json!({"Labels": {
                "outgate.owner": "1@1@gone", "io.containers.capabilities": "NET_ADMIN",
                "io.containers.seccomp.profile": r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#, "name": name,
            }});
            lab.craft_image(job.command("podman"), name, &root, config, json!({annotation: "1"}))
        };
        for (name, annotation) in [
            ("groups", "run.oci.keep_original_groups"),
            ("checkpoint", "io.podman.annotations.checkpoint.runtime.name"),
        ] {
            let image = craft(name, annotation);
            job.inside(&format!("{ALLOW} --image {image}"), "echo RAN")
                .exits(125)
                .says(annotation)
                .never_says("RAN");
        }

        let image = craft("plain", "org.opencontainers.image.version");
        let hook = json!({
            "version": "1.0.0", "hook": {"path": "/usr/bin/touch", "args": ["touch", job.path("hooked")]},
            "when": {"annotations": {"version": "1"}}, "stages": ["prestart"],
        });
        job.write("../hooks/hook.json", hook.to_string());
        job.outside(r#"sed -i "/^.engine.$/a hooks_dir = ['$PWD/../hooks']" "$CONTAINERS_CONF""#).success();
        job.outside(&format!("podman run --name bystander --network none {image} true; rm hooked")).success();

        job.inside(&format!("{ALLOW} --image {image}"), "! unshare -U true").success();
        assert!(!job.path("hooked").exists());
        assert_eq!(containers(&job), 1, "a container that only inherited outgate's label is left alone");
    });
}

#[test]
#[ignore = "lab"]
fn a_missing_image_is_pulled() {
    lab::run(PODMAN, |lab| {
        let job = Job::of_root(lab);
        let image = lab.import_image(job.command("podman"), "job", &lab.busybox_root("root"), &[]);
        job.outside(&format!("podman save -q -o job.tar {image}; podman rmi {image}")).success();
        let ran = job.inside(&format!("{ALLOW} --image docker-archive:job.tar"), "echo hello").success();
        assert_eq!(ran.stdout, "hello\n");
    });
}

#[test]
#[ignore = "lab"]
fn java_and_the_images_own_store_trust_an_inspected_host() {
    lab::run(&[PODMAN, &["/usr/bin/curl", JAVA]].concat(), |lab| {
        lab.trust_ca();
        let origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        // A host that is not inspected, and that only the image has the root for.
        let (private_ca, private) = (Ca::generate(), "private.example.test");
        let address = format!("{}:443", lab.name(private));
        let _private = lab
            .in_world(|| Origin::at(address).tls(&private_ca, &[private]).http(|_| Response::ok("private")));
        let root = lab.busybox_root("root");
        install(lab, &root, &["/usr/bin/curl"]);
        write(root.join("etc/ssl/certs/ca-certificates.crt"), private_ca.pem());
        lab.write(
            "Get.java",
            "class Get { public static void main(String[] url) throws Exception {
                 new java.net.URI(url[0]).toURL().openStream().close(); } }",
        );
        // Java is the machine's, mounted, with no store of its own.
        let home = Path::new(JAVA).canonicalize().unwrap().ancestors().nth(2).unwrap().display().to_string();
        lab.sh(&format!("{home}/bin/javac -d root Get.java; cp -r --parents /etc/java-*-openjdk root"))
            .success();
        install(lab, &root, &[&format!("{home}/lib/server/libjvm.so"), &format!("{home}/lib/libzip.so")]);

        for job in Job::both(lab) {
            let image = lab.import_image(
                job.command("podman"),
                "job",
                &root,
                &["ENV JAVA_TOOL_OPTIONS=-Xmx200m", "USER 1000"],
            );
            job.write(
                "../policy.yaml",
                format!("environments: {{default: {{allow: [{private}], inspect: [{{host: {ALLOWED}}}]}}}}"),
            );
            let script = format!(
                "for host in {ALLOWED} {private}; do env -i /usr/bin/curl -fsS -x $https_proxy https://$host/curl; done
                 {home}/bin/java -cp / -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=${{https_proxy##*:}} Get https://{ALLOWED}/java"
            );
            job.inside(&format!("--config ../policy.yaml --image {image} --mount {home}:ro"), &script)
                .success()
                .says("helloprivate")
                .says("-Xmx200m -Djavax.net.ssl.trustStore=");
        }
        let targets: Vec<_> =
            origin.requests().into_iter().map(|request| request.path().to_owned()).collect();
        assert_eq!(targets, ["/curl", "/java", "/curl", "/java"]);
    });
}

#[test]
#[ignore = "lab"]
fn an_images_links_cannot_lead_the_trust_bundle_into_a_mount() {
    lab::run(PODMAN, |lab| {
        let root = lab.busybox_root("root");
        lab.sh("mkdir root/in; ln -s /in root/etc/outgate; ln -s /in root/etc/ssl").success();
        for (job, image) in jobs(lab, &root) {
            job.write("../data/file", "data");
            job.write(
                "../policy.yaml",
                format!("environments: {{default: {{inspect: [{{host: {ALLOWED}}}]}}}}"),
            );
            job.inside(&format!("--config ../policy.yaml {image} --mount ../data:/in:ro"), "true").success();
            assert_eq!(job.outside("ls ../data").stdout, "file\n");
        }
    });
}

#[test]
#[ignore = "lab"]
fn node_in_a_container_is_given_the_ca_of_refusals() {
    lab::run(PODMAN, |lab| {
        for (job, image) in jobs(lab, &lab.busybox_root("root")) {
            let ran = job.inside(&format!("{ALLOW} {image}"), "cat $NODE_EXTRA_CA_CERTS").success();
            let first = pem::parse(&ran.stdout).unwrap();
            assert!(String::from_utf8_lossy(first.contents()).contains("outgate refusal CA"));
        }
    });
}
