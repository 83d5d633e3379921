//! What stops a run's traffic stops its openings too: those that are open, and new connections.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use crate::job::*;
use crate::openings::agent;
use crate::support::*;

const PROGRAMS: &[&str] = &["/usr/bin/python3", "ssh-agent", "ssh-add", "ssh-keygen"];
const PUBLISHED: &str = "127.0.0.1:8000";

/// It serves an echo on port 8000. Whenever the file `go` appears, it tries the agent and the host's port, on
/// the connections of the last time and on new ones, and writes those that answered to `got`.
const COMMAND: &str = r#"
import os, socket, socketserver, threading, time

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(99):
            self.request.sendall(data)

def connect(family, address):
    connection = socket.socket(family)
    connection.connect(address)
    return connection

def answers(connection):
    try:
        connection.sendall(b"\0\0\0\1\x0b")
        return connection.recv(4096).startswith(b"\0\0\0")
    except OSError:
        return False

server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo)
threading.Thread(target=server.serve_forever).start()
open("started", "w").close()
old = {}
while True:
    while not os.path.exists("go"):
        time.sleep(0.05)
    os.remove("go")
    new = {
        "agent": connect(socket.AF_UNIX, os.environ["SSH_AUTH_SOCK"]),
        "port": connect(socket.AF_INET, ("127.0.0.1", 7000)),
    }
    tries = [(f"{age}-{name}", each) for age, group in [("old", old), ("new", new)] for name, each in group.items()]
    with open("answers", "w") as file:
        file.write(" ".join(name for name, each in tries if answers(each)))
    os.rename("answers", "got")
    old = new
"#;

/// Calls `test` with a run that has every kind of opening.
fn with_openings(job: &Job<'_>, flags: &str, test: impl FnOnce(&mut Child)) {
    let _service = Origin::at("127.0.0.1:7000").echo();
    job.outside("ssh-keygen -q -t ed25519 -N '' -f ../key").success();
    let (mut agent, socket) = agent(job);
    job.write("command.py", COMMAND);
    let flags = format!("--publish 8000 --host-port 7000 --ssh-agent --control ../control --run one {flags}");
    let mut command = job.exec(&flags, "exec /usr/bin/python3 command.py");
    command.env("SSH_AUTH_SOCK", socket);
    test(&mut job.start(command));
    agent.kill().and_then(|()| agent.wait()).unwrap();
}

fn answering_inside(job: &Job<'_>) -> String {
    let _ = fs::remove_file(job.path("got"));
    write(job.path("go"), "");
    wait_for("the command's tries", || fs::read_to_string(job.path("got")).ok())
}

fn echoes(mut connection: &TcpStream) -> bool {
    connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    connection.write_all(b"ping").and_then(|()| connection.read_exact(&mut [0; 4])).is_ok()
}

fn visit() -> Option<TcpStream> {
    TcpStream::connect(PUBLISHED).ok().filter(echoes)
}

#[test]
#[ignore = "lab"]
fn a_suspension_and_a_stop_close_every_opening() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        with_openings(&job, "", |outgate| {
            let open = visit().unwrap();
            assert_eq!(answering_inside(&job), "new-agent new-port");
            assert_eq!(answering_inside(&job), "old-agent old-port new-agent new-port");

            job.outside("outgate env suspend default --control ../control").success();
            assert!(!echoes(&open) && visit().is_none());
            assert_eq!(answering_inside(&job), "");

            job.outside("outgate env resume default --control ../control").success();
            let open = visit().unwrap();
            assert_eq!(answering_inside(&job), "new-agent new-port");

            job.outside("outgate run stop one").success();
            assert!(!echoes(&open) && visit().is_none());
            assert_eq!(finish(outgate).code(), Some(137));
        });
        // Two connections to the agent and one to the published port were cut, and one of each was refused.
        let counted = job.records(json!({"event": "suppressed", "reason": "ENVIRONMENT_SUSPENDED"}));
        assert_eq!(counted.iter().map(|record| record["count"].as_u64().unwrap()).sum::<u64>(), 5);
        job.outside("outgate log verify --run one; outgate log summary --run one")
            .success()
            .says("2 connections, 8 B up, 8 B down")
            .says("5x  ENVIRONMENT_SUSPENDED");
    });
}

#[test]
#[ignore = "lab"]
fn a_full_log_disk_closes_every_opening_until_there_is_room() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        job.write("../disk/mount-point", "");
        let disk = job.path("../disk");
        lab.sh(&format!("mount -t tmpfs -o size=1m,mode=700,uid={} disk {disk:?}", lab::USER_ID)).success();
        with_openings(&job, "--log-dir ../disk", |outgate| {
            let open = visit().unwrap();
            assert_eq!(answering_inside(&job), "new-agent new-port");

            io::copy(&mut io::repeat(0), &mut File::create(disk.join("filler")).unwrap()).unwrap_err();
            // The log's last page still takes a few records.
            wait_until("a new connection to be refused", || visit().is_none());
            wait_until("the open connection to be cut", || !echoes(&open));
            assert_eq!(answering_inside(&job), "");

            fs::remove_file(disk.join("filler")).unwrap();
            wait_for("a new connection to be served", visit);
            assert_eq!(answering_inside(&job), "new-agent new-port");
            job.outside("outgate run stop one").success();
            assert_eq!(finish(outgate).code(), Some(137));
        });
        job.outside("outgate log verify ../disk").success();
    });
}

#[test]
#[ignore = "lab"]
fn a_long_connection_to_a_published_port_keeps_writing_to_the_log() {
    lab::run(PROGRAMS, |lab| {
        let job = Job::of_user(lab);
        with_openings(&job, "", |outgate| {
            let open = visit().unwrap();
            let traffic = json!({"action": "opening_traffic", "port": 8000, "bytes_up": 4, "bytes_down": 4});
            wait_until("a record of its bytes", || !job.records(traffic.clone()).is_empty());
            assert!(echoes(&open));
            job.outside("outgate run stop one").success();
            finish(outgate);
        });
    });
}
