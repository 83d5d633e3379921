//! Listeners that a service manager holds. Here the test is that manager.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use crate::fixtures::*;

/// An `outgate serve` that was passed a socket as sd_listen_fds(3) describes.
struct Service(Child);

impl Service {
    fn start(socket: &TcpListener, folder: &std::path::Path) -> Self {
        let script = r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null >/dev/null 2>stderr"#;
        let mut command = Command::new("sh");
        command.args([
            "-c",
            script,
            "sh",
            OUTGATE,
            "serve",
            "--config",
            "policy.yaml",
            "--control",
            "c.sock",
        ]);
        Self(command.current_dir(folder).stdin(OwnedFd::from(socket.try_clone().unwrap())).spawn().unwrap())
    }

    fn stop(mut self) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), Signal::TERM).unwrap();
        assert!(wait_for("outgate to exit", || self.0.try_wait().unwrap()).success());
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn folder_with(policy: &str, dns: &Dns) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let names = STATIC_NAMES.replace("$DNS", &dns.address().to_string());
    write(folder.path().join("policy.yaml"), format!("{policy}{names}"));
    folder
}

#[test]
fn a_client_that_comes_between_two_processes_waits_and_is_served() {
    let (origin, dns, socket) = (website(), Dns::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, url) = (socket.local_addr().unwrap(), origin.url(OK, "/"));
    // The socket is an environment's own listener, a shared one, and one that the policy leaves open.
    let own = policy(&origin, &format!("listen: '{address}'")) + "listen: []\n";
    for policy in [own, policy(&origin, "") + &format!("listen: '{address}'\n"), policy(&origin, "")] {
        let folder = folder_with(&policy, &dns);
        let first = Service::start(&socket, folder.path());
        Conn::open(address).get(&url, "").assert_status(200);
        outgate().current_dir(&folder).args(["reload", "--control", "c.sock"]).run().success();
        Conn::open(address).get(&url, "").assert_status(200);
        first.stop();

        let mut waiting = Conn::open(address);
        waiting.send(format!("GET {url} HTTP/1.1\r\nHost: {OK}\r\n\r\n"));
        let second = Service::start(&socket, folder.path());
        waiting.reply_head().assert_status(200);
        drop(waiting);
        second.stop();
    }
}

#[test]
fn a_socket_beside_the_listeners_that_the_policy_chose_stops_the_start() {
    let (origin, dns, socket) = (website(), Dns::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let folder = folder_with(&(policy(&origin, "listen: '127.0.0.2:0'") + "listen: []\n"), &dns);
    let mut service = Service::start(&socket, folder.path());
    assert_eq!(wait_for("outgate to exit", || service.0.try_wait().unwrap()).code(), Some(2));
    let named = format!("{}, which the policy does not name", socket.local_addr().unwrap());
    assert!(log::text(&folder.path().join("stderr")).contains(&named));
}
