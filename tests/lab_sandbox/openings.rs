//! `--host-port`, `--publish` and `--ssh-agent`: each opens what it names, and nothing beside it.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Child;

use crate::capture::{CURL, script};
use crate::confinement::connect;
use crate::job::*;
use crate::support::lab::registries::{self, GREETING};
use crate::support::lab::{self, HOST_V4, Lab, PODMAN, USER};
use crate::support::*;

pub const SSH: &[&str] = &["ssh", "ssh-keygen", "/usr/sbin/sshd", "git"];
pub const FORGE: &str = "ssh.example.test";

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A real sshd on [`FORGE`] that takes the key in the job's `../key`. Writes `../known_hosts`, and returns the
/// address of a repository.
pub fn ssh_forge(lab: &Lab, job: &Job<'_>) -> String {
    drop(registries::git_backend(lab, &["acme/app"]));
    lab.give_to_user(lab.path("registries/git"));
    job.outside("ssh-keygen -q -t ed25519 -N '' -f ../key").success();
    let (address, base) = (lab.name(FORGE), job.path(".."));
    let started = lab.in_world(|| {
        lab.sh(&format!(
            "mkdir -p /run/sshd; ssh-keygen -q -t ed25519 -N '' -f host_key
             echo {FORGE} $(cat host_key.pub) > {base}/known_hosts
             /usr/sbin/sshd -f /dev/null -h $PWD/host_key -o ListenAddress={address} -o StrictModes=no \
                 -o AuthorizedKeysFile={base}/key.pub -o PidFile=none",
            base = base.display()
        ))
    });
    started.success();
    wait_until("sshd", || TcpStream::connect((address, 22)).is_ok());
    format!("{USER}@{FORGE}:{}", lab.path("registries/git/acme/app.git").display())
}

fn html(job: &Job<'_>, run: &str) -> Ran {
    job.outside(&format!("outgate log export {} --run {run} --format html", job.log_folder().display()))
        .success()
}

#[test]
#[ignore = "lab"]
fn a_host_port_opens_that_port_of_the_hosts_loopback_and_no_other() {
    lab::run(&["curl"], |lab| {
        let serve = |address: &str| Origin::at(address).http(|_| Response::ok("from the host\n"));
        let [v4, v6, shut] = ["127.0.0.1:11434", "[::1]:5173", "127.0.0.1:11435"].map(serve);
        let beside = ["127.0.0.2:11434", &format!("{HOST_V4}:11434")].map(serve);
        lab.dns.set("rebound.example.test", &["127.0.0.1"]);
        let job = Job::of_user(lab);
        // The parent is elsewhere, so that it has a host port's number does not matter.
        let parent = format!("--parent http://{}:11434 --parent-resolve parent", lab::ORIGIN_V4);
        for (run, capture) in [("on", ""), ("off", "--no-capture"), ("parent", &parent)] {
            let flags =
                format!("--allow rebound.example.test:11434 --host-port 11434 --host-port 5173 {capture}");
            let work = "curl -sS localhost:11434 127.0.0.1:5173 -g [::1]:11434; curl -sS --noproxy '' -p localhost:11434";
            let ran = job
                .inside(&format!("{flags} --run {run}"), work)
                .success()
                .says("localhost:11434 of the host");
            assert_eq!(ran.stdout, "from the host\n".repeat(4));
            let allowed =
                json!({"run": run, "host": "localhost", "port": 11434, "reason": "ALLOWED_BY_OPENING"});
            assert_eq!(job.records(allowed).len(), 3);
            assert!(job.records(json!({"run": run, "event": "close"}))[0]["bytes_down"].as_u64() > Some(14));
            assert_eq!(job.records(json!({"run": run, "action": "opening", "kind": "host_port"})).len(), 2);

            let targets =
                ["localhost:11435", "127.0.0.2:11434", "11.0.0.1:11434", "rebound.example.test:11434"];
            let attempts =
                targets.map(|to| format!("{CURL} {to} || true; curl -sS --noproxy '' {to} || true"));
            job.inside(&flags, &script(&attempts.join("\n"))).success().never_says("from the host\n");
        }
        assert_eq!((v4.requests().len(), v6.requests().len()), (9, 3));
        assert!(beside.iter().chain([&shut]).all(|origin| origin.connections().is_empty()));
        html(&job, "on").says("<h2>Openings</h2>").says("localhost:5173 of the host");
        let suggested = job.outside(&format!("outgate log suggest {} --run on", job.log_folder().display()));
        suggested.success().never_says("localhost");
    });
}

#[test]
#[ignore = "lab"]
fn a_host_port_is_never_one_of_outgates_own() {
    lab::run(&[], |lab| {
        let job = Job::of_root(lab);
        let other = lab.proxy("environments: {default: {allow: []}}").start();
        let listeners = "metrics: 127.0.0.1:9464\nconsole: {listen: 127.0.0.1:8890}\n\
                         transparent: {address: 127.0.0.1, ports: [8443]}";
        job.write("../policy.yaml", format!("{listeners}\nenvironments: {{default: {{allow: []}}}}"));
        for (flags, why) in [
            ("--host-port 3128".into(), "inside the sandbox"),
            ("--host-port 9464".into(), "`outgate serve` listens"),
            ("--host-port 8890".into(), "`outgate serve` listens"),
            ("--host-port 8443".into(), "`outgate serve` listens"),
            ("--host-port 7000 --publish 7000:8000".into(), "--publish names it too"),
            (format!("--host-port {}", other.address().port()), "another outgate"),
            ("--publish 7000:3128".to_owned(), "inside the sandbox"),
        ] {
            job.inside(&format!("--config ../policy.yaml {flags}"), "touch ran").exits(2).says(why);
        }
        assert!(!job.path("ran").exists());
        job.inside("--host-port 7000", "true").success();
        job.inside("--allow localhost:11434", "true").success().says("--host-port 11434");
    });
}

#[test]
#[ignore = "lab"]
fn a_published_port_shows_on_the_hosts_loopback_only_and_leads_nothing_out() {
    lab::run(&["/usr/bin/python3", "curl"], |lab| {
        let job = Job::of_user(lab);
        job.write("page", "mine");
        let work = "for at in '127.0.0.1 8000' '::1 8001' '127.0.0.1 8002'; do
                        /usr/bin/python3 -m http.server -b $at 2> /dev/null &
                        until curl -s localhost:${at#* } > /dev/null; do sleep 0.1; done
                    done
                    ! curl -s localhost:18001 || exit; touch started; until [ -e done ]; do sleep 0.1; done";
        let flags = format!("{ALLOW} --publish 8000 --publish 18001:8001 --publish 8003 --run shown");
        let mut outgate = job.start(job.exec(&flags, work));
        for address in ["127.0.0.1:8000", "[::1]:8000", "127.0.0.1:18001"] {
            assert_eq!(
                Conn::open(address.parse().unwrap()).exchange("GET /page HTTP/1.0\r\n\r\n").text(),
                "mine"
            );
        }
        Conn::open("127.0.0.1:8003".parse().unwrap()).assert_closed();
        for address in ["127.0.0.1:8002", "127.0.0.1:8001", &format!("{HOST_V4}:8000")] {
            assert!(TcpStream::connect(address.parse::<SocketAddr>().unwrap()).is_err(), "{address}");
        }
        job.inside(&format!("{ALLOW} --publish 8000"), "true").exits(125).says("--publish 18080:8000");
        job.write("done", "");
        assert!(finish(&mut outgate).success());
        assert!(TcpStream::connect("127.0.0.1:8000").is_err());
        assert_eq!(job.records(json!({"action": "opening_used", "kind": "publish", "port": 8000})).len(), 2);
        html(&job, "shown").says("port 8001, on port 18001 of the host");
    });
}

/// Starts an agent that holds the job's `../key`, and moves that key into `~/.ssh`.
pub fn agent(job: &Job<'_>) -> (Child, String) {
    let socket = job.path("../agent.sock").display().to_string();
    let agent = job.command("ssh-agent").args(["-D", "-a", &socket]).spawn().unwrap();
    wait_until("the agent", || {
        job.outside(&format!("SSH_AUTH_SOCK={socket} ssh-add ../key")).status.success()
    });
    (agent, socket)
}

#[test]
#[ignore = "lab"]
fn a_lent_agent_signs_and_can_do_nothing_else() {
    lab::run(&[SSH, &["perl"]].concat(), |lab| {
        let job = Job::of_user(lab);
        let repository = ssh_forge(lab, &job);
        let (mut agent, socket) = agent(&job);
        let home = lab.user_home().display().to_string();
        job.outside(&format!(
            "mkdir -m 700 {home}/.ssh; mv ../known_hosts {home}/.ssh; mv ../key {home}/.ssh/id_ed25519"
        ))
        .success();
        let run = |flags: &str, work: &str| {
            let mut command = job.exec(&format!("--allow-raw {FORGE}:22 {flags}"), work);
            command.env("SSH_AUTH_SOCK", &socket).env("HOME", &home).run()
        };
        let clone = format!("git clone -q {repository} /tmp/app; cat /tmp/app/README");
        run("", &clone).failure();
        run("--ssh-agent --run lent", &clone).success().says(GREETING).says("the SSH agent");
        assert_eq!(job.records(json!({"action": "opening_used", "kind": "ssh_agent"})).len(), 1);
        html(&job, "lent").says("the SSH agent");

        let mut mediated = job.exec(&format!("{ALLOW} --ssh-agent"), "ssh-add -l");
        mediated
            .env("SSH_AUTH_SOCK", &socket)
            .env("OUTGATE_LANDLOCK", "off")
            .run()
            .success()
            .says("(ED25519)");

        let attempts = [
            "cat ~/.ssh/id_ed25519".into(),
            "ssh-add -D".into(),
            "ssh-keygen -q -t ed25519 -N '' -f /tmp/planted; ssh-add /tmp/planted".into(),
            connect(&socket),
        ];
        for attempt in attempts {
            run("--ssh-agent", &format!("ssh-add -l; {attempt}"))
                .failure()
                .says("(ED25519)")
                .never_says("PRIVATE");
        }
        let keys = job.outside(&format!("SSH_AUTH_SOCK={socket} ssh-add -l")).success();
        assert_eq!(keys.stdout.lines().count(), 1);
        job.inside(&format!("{ALLOW} --ssh-agent"), "true").exits(2).says("SSH_AUTH_SOCK");
        agent.kill().and_then(|()| agent.wait()).unwrap();
    });
}

#[test]
#[ignore = "lab"]
fn the_agent_is_lent_to_a_container_too() {
    lab::run(&[PODMAN, &["ssh-agent", "/usr/bin/ssh-add"]].concat(), |lab| {
        let job = Job::of_user(lab);
        job.outside("ssh-keygen -q -t ed25519 -N '' -f ../key").success();
        let (mut agent, socket) = agent(&job);
        let root = lab.busybox_root("root");
        lab.install_program("/usr/bin/ssh-add".as_ref(), &root, "/usr/bin/ssh-add");
        let image = lab.import_image(job.command("podman"), "job", &root, &[]);
        let run = |flags: &str| {
            let mut command =
                job.exec(&format!("{ALLOW} --ssh-agent --image {image} {flags}"), "ssh-add -l; ! ssh-add -D");
            command.env("SSH_AUTH_SOCK", &socket).run()
        };
        run("").success().says("(ED25519)");
        run("--mount .:/work").exits(2).says("--allow-unix-sockets");
        agent.kill().and_then(|()| agent.wait()).unwrap();
    });
}

#[test]
#[ignore = "lab"]
fn a_refused_ssh_ends_by_itself_and_is_told_why() {
    lab::run(&["ssh"], |lab| {
        let address = SocketAddr::new(lab.name(FORGE), 22);
        let server = lab.in_world(|| Origin::at(address).echo());
        let job = Job::of_user(lab);
        for (rule, option, reason) in [
            (ALLOWED, "", "HOST_NOT_ALLOWED"),
            (FORGE, "", "PORT_NOT_ALLOWED"),
            ("ssh.example.test:22", "", "PROTOCOL_NOT_ALLOWED"),
            ("ssh.example.test:22", "-o 'ProxyCommand outgate connect %h %p'", "PROTOCOL_NOT_ALLOWED"),
        ] {
            job.inside(&format!("--allow {rule} --ttl 60s"), &format!("ssh -F none {option} {FORGE} true"))
                .exits(255)
                .says(&format!("outgate refused {FORGE}:22: {reason}"))
                .says("--allow-raw ssh.example.test:22");
        }
        assert!(server.received().is_empty());
    });
}
