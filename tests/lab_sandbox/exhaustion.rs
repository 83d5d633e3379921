//! A command that uses up the processes or the connections that it shares with outgate.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::job::*;
use crate::support::lab::{self, Lab};
use crate::support::*;

const CAP: usize = 48;

/// It forks until it cannot, and takes each place that comes free. Meanwhile it connects to a Unix socket of
/// its own, fetches a page, and waits for a silent tunnel to be cut.
const FORKER: &str = r#"
    use IO::Socket; use POSIX;
    sub fill { while (defined(my $child = fork)) { $child or POSIX::pause() } }
    sub note { open(my $file, ">", "note"); print $file $_[1]; close $file; rename "note", $_[0] }
    fork or do { while (1) { fill(); select(undef, undef, undef, 0.01) } };
    fill();
    select(undef, undef, undef, 0.1) until -e "go";
    my $own = IO::Socket::UNIX->new(Local => "/tmp/own.sock", Listen => 1);
    IO::Socket::UNIX->new(Peer => "/tmp/own.sock") or die "own socket: $!";
    my $page = IO::Socket::INET->new("127.0.0.1:3128") or die "proxy: $!";
    print $page "GET https://ok.example.test/ HTTP/1.0\r\n\r\n";
    note("page", join "", <$page>);
    my $idle = IO::Socket::INET->new("127.0.0.1:7000") or die "host port: $!";
    <$idle>;
    note("cut", "");
    POSIX::pause();
"#;

/// A child of the lab's own cgroup, with a cap on processes.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(lab: &Lab, cap: usize) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let of_pids = own.lines().find_map(|line| Some(format!("pids{}", line.split_once(":pids:")?.1)));
        let parent = of_pids.unwrap_or_else(|| format!(".{}", own.trim().trim_start_matches("0::")));
        let group = PathBuf::from("/sys/fs/cgroup").join(parent).join(lab.path("").file_name().unwrap());
        fs::create_dir(&group).unwrap();
        let group = Self(group);
        fs::write(group.0.join("pids.max"), cap.to_string()).expect("this test needs the pids controller");
        group
    }

    fn is_full(&self) -> bool {
        let [current, most] = ["pids.current", "pids.max"].map(|name| fs::read(self.0.join(name)).unwrap());
        current == most
    }

    fn processes(&self) -> String {
        fs::read_to_string(self.0.join("cgroup.procs")).unwrap()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup to be empty", || {
            for pid in self.processes().lines() {
                let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            fs::remove_dir(&self.0).is_ok()
        });
    }
}

/// `outgate exec` on the forker, after the shell command `first`.
fn forker(job: &Job<'_>, first: &str, entry: &str) -> Command {
    let policy = format!("environments: {{default: {{{entry}, limits: {{idle: 1s}}}}}}");
    job.write("../policy.yaml", policy);
    job.write("forker.pl", FORKER);
    let mut command = job.command("bash");
    let outgate = "exec outgate exec -c ../policy.yaml --host-port 7000 --control ../control --run one -- perl forker.pl";
    command.args(["-ec", &format!("{first}; {outgate}")]).process_group(0);
    // Without Landlock, outgate makes the command's connections itself, on threads.
    command.env("OUTGATE_LANDLOCK", "off").stderr(File::create(job.path("../stderr")).unwrap());
    command
}

fn assert_outgate_works_on(job: &Job<'_>, mut outgate: std::process::Child) {
    let _service = Origin::at("127.0.0.1:7000").echo();
    write(job.path("go"), "");
    wait_until("the idle tunnel to be cut", || {
        assert_eq!(outgate.try_wait().unwrap(), None, "{}", job.read("../stderr"));
        job.path("cut").exists()
    });
    assert!(job.read("page").ends_with("hello"), "{}", job.read("page"));
    job.outside("outgate reload --control ../control; outgate run stop one --control ../control").success();
    assert_eq!(finish(&mut outgate).code(), Some(137), "{}", job.read("../stderr"));
    assert_eq!(job.records(json!({"event": "close", "reason": "IDLE_TIMEOUT"})).len(), 1);
    assert_eq!(job.proofs("one"), ["before: true", "after: true"]);
}

#[test]
#[ignore = "lab"]
fn outgate_works_on_when_the_command_fills_their_cgroup() {
    lab::run(&["perl"], |lab| {
        lab.trust_ca();
        let _origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        let job = Job::of_user(lab);
        let cgroup = Cgroup::new(lab, CAP);
        let mut command = forker(&job, "read -r _", "allow: [ok.example.test]");
        let mut outgate = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
        fs::write(cgroup.0.join("cgroup.procs"), outgate.id().to_string()).unwrap();
        std::io::Write::write_all(&mut outgate.stdin.take().unwrap(), b"\n").unwrap();
        wait_until("the cgroup to be full", || cgroup.is_full());
        assert_outgate_works_on(&job, outgate);
    });
}

#[test]
#[ignore = "lab"]
fn a_command_at_the_users_limit_leaves_room_for_a_credential_command() {
    lab::run(&["perl"], |lab| {
        lab.trust_ca();
        let origin = lab.https(ALLOWED, |_| Response::ok("hello"));
        let job = Job::of_root(lab);
        let entry = "inspect: [{host: ok.example.test, requests: [GET /], \
                     credential: {header: x-key, from: {command: [/bin/echo, made-up-key]}}}]";
        // The limit counts the account's processes in every lab that runs meanwhile, unless the id is new.
        let user = 1_000_000 + fastrand::u32(..1_000_000);
        let mut command = forker(&job, &format!("ulimit -u {CAP}"), entry);
        lab.sh(&format!("chown -R {user}:{user} {:?}", job.path(".."))).success();
        let outgate = command.uid(user).gid(user).spawn().unwrap();
        wait_until("the command's forks", || processes(&["perl", "forker.pl"]).len() > CAP / 2);
        assert_outgate_works_on(&job, outgate);
        assert_eq!(origin.requests()[0].header("x-key"), Some("made-up-key"));
    });
}

#[test]
#[ignore = "lab"]
fn a_run_whose_helper_dies_fails_closed() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        let mut outgate = job.start(job.exec(ALLOW, "touch started; exec sleep 607"));
        lab.sh(&format!("kill -KILL $(cat /proc/{}/task/*/children)", outgate.id())).success();
        assert_eq!(finish(&mut outgate).code(), Some(125));
        assert!(processes(&["sleep", "607"]).is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn with_too_few_processes_to_start_the_status_is_125() {
    lab::run(&[], |lab| {
        let job = Job::of_root(lab);
        let mut statuses = Vec::new();
        for cap in 1..=16 {
            let cgroup = Cgroup::new(lab, cap);
            let enter =
                format!("echo 0 > {:?}; exec outgate exec {ALLOW} -- true", cgroup.0.join("cgroup.procs"));
            let ran = job.outside(&enter).never_says("panicked");
            statuses.push(ran.status.code().unwrap());
        }
        // At 126, the command itself was the one process too many.
        assert!(statuses.iter().all(|status| [125, 126, 0].contains(status)), "{statuses:?}");
        assert_eq!((statuses[0], statuses[15]), (125, 0));
    });
}

#[test]
#[ignore = "lab"]
fn a_proof_gets_through_however_many_connections_the_command_holds() {
    const HOLDER: &str = r#"
import os, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = [socket.create_connection(("127.0.0.1", 7000)) for _ in range(1200)]
proxy = [socket.create_connection(("127.0.0.1", 3128)) for _ in range(100)]
open("started", "w").close()
while not os.path.exists("done"):
    time.sleep(0.05)
"#;
    lab::run(&["/usr/bin/python3"], |lab| {
        // The kernel completes the connections, and nobody need accept them.
        let service = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        service.bind(&"127.0.0.1:7000".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
        service.listen(4096).unwrap();
        for (files, limit) in [(8192, "connections"), (1500, "descriptors")] {
            let job = Job::of_user(lab);
            job.write("holder.py", HOLDER);
            let outgate =
                "outgate exec --host-port 7000 --reprove 100ms --run one -- /usr/bin/python3 holder.py";
            let mut command = job.command("sh");
            command.args(["-ec", &format!("ulimit -Sn 1024; ulimit -Hn {files}; exec {outgate}")]);
            let mut outgate = job.start(command);
            let enough = job.proofs("one").len() + 5;
            wait_until("more proofs", || {
                job.proofs("one").len() >= enough || outgate.try_wait().unwrap().is_some()
            });
            job.write("done", "");
            assert!(finish(&mut outgate).success(), "{:?}", job.proofs("one"));
            assert!(!job.records(json!({"event": "suppressed", "limit": limit})).is_empty(), "{limit}");
        }
    });
}
