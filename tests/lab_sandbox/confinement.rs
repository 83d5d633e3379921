//! The ways round a network namespace. Perl makes the raw system calls.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;

use crate::job::*;
use crate::support::lab;
use crate::support::*;

pub fn perl(code: &str) -> String {
    format!("perl -MSocket -e '{code} or exit 1'")
}

pub fn connect(path: &str) -> String {
    perl(&format!(r#"socket(S, AF_UNIX, SOCK_STREAM, 0) and connect(S, pack_sockaddr_un("{path}"))"#))
}

pub fn send_from_pair(path: &str) -> String {
    perl(&format!(
        r#"socketpair(A, B, AF_UNIX, SOCK_DGRAM, 0) and send(A, "x", 0, pack_sockaddr_un("{path}"))"#
    ))
}

pub const STREAM_PAIR: &str =
    "socketpair(A, B, AF_UNIX, SOCK_STREAM, 0) and syswrite(A, 1) and sysread(B, $b, 1)";

/// Listens at `path`, and connects to it.
fn own_socket(path: &str) -> String {
    format!(
        r#"socket(L, AF_UNIX, SOCK_STREAM, 0) and bind(L, $at = pack_sockaddr_un("{path}")) and listen(L, 1)
           and socket(S, AF_UNIX, SOCK_STREAM, 0) and connect(S, $at)"#
    )
}

/// Runs `test` with this kernel's Landlock, and then as on a kernel that has none.
fn with_and_without_landlock(lab: &lab::Lab, test: impl Fn(&Job<'_>)) {
    for mode in ["on", "off"] {
        for mut job in Job::both(lab) {
            job.variables.push(("OUTGATE_LANDLOCK", mode));
            test(&job);
        }
    }
}

#[test]
#[ignore = "lab"]
fn the_hosts_unix_sockets_are_out_of_reach_wherever_they_lie() {
    lab::run(&["perl"], |lab| {
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name("lab").unwrap()).unwrap();
        with_and_without_landlock(lab, |job| {
            let _streams =
                ["here.sock", "../there.sock"].map(|name| UnixListener::bind(job.path(name)).unwrap());
            let _datagrams = UnixDatagram::bind(job.path("datagram.sock")).unwrap();
            job.hand_over();
            for attempt in [
                connect("here.sock"),
                connect("../there.sock"),
                connect(r"\0lab"),
                send_from_pair("datagram.sock"),
            ] {
                job.assert_stopped("--read ..", &attempt);
            }
            job.inside(ALLOW, &perl(STREAM_PAIR)).success();

            let late =
                format!("touch started; until [ -e ready ]; do sleep 0.05; done; {}", connect("late.sock"));
            let mut outgate = job.start(job.exec(ALLOW, &late));
            let _late = UnixListener::bind(job.path("late.sock")).unwrap();
            job.hand_over();
            job.write("ready", "");
            assert_eq!(finish(&mut outgate).code(), Some(1));
            job.outside(&late).success();
        });
    });
}

#[test]
#[ignore = "lab"]
fn the_commands_own_unix_sockets_work_on_every_kernel() {
    lab::run(&["perl"], |lab| {
        with_and_without_landlock(lab, |job| {
            for place in ["/tmp/own", "own", "$ENV{HOME}/own", r"\0own"] {
                job.inside(ALLOW, &perl(&own_socket(place))).success();
            }
            // A process that forbids being traced, as ssh-agent does.
            let untraceable = format!("syscall({}, {}, 0) == 0", libc::SYS_prctl, libc::PR_SET_DUMPABLE);
            job.inside(ALLOW, &perl(&format!("{untraceable} and {}", own_socket("/tmp/own")))).success();

            let landlock = &job.records(json!({"stage": "sealed"}))[0]["landlock"];
            job.outside("mkfifo ../pipe").success();
            let wrote = job.inside("--read ..", "exec 3<> ../pipe");
            if landlock == "absent" {
                wrote.success().says("Not enforced: writes to the host's named pipes");
            } else {
                wrote.says("Permission denied");
            }
        });
    });
}

#[test]
#[ignore = "lab"]
fn a_socket_of_the_hosts_cannot_pass_for_one_of_the_commands() {
    lab::run(&["perl"], |lab| {
        with_and_without_landlock(lab, |job| {
            let host = UnixListener::bind(job.path("host.sock")).unwrap();
            job.hand_over();
            // A child repoints the link between the two sockets while its parent connects through it.
            let race = format!(
                r#"{} and do {{
                    unless (fork) {{ while (1) {{ for (qw(own host.sock)) {{ symlink($_, "new"); rename("new", "link") }} }} }}
                    unless (fork) {{ 1 while accept(C, L) }}
                    until ($reached > 100 and $refused > 100) {{
                        socket(S, AF_UNIX, SOCK_STREAM, 0); connect(S, pack_sockaddr_un("link")) ? $reached++ : $refused++
                    }} 1 }}"#,
                own_socket("own")
            );
            job.inside(&format!("{ALLOW} --ttl 60s"), &perl(&race)).success();
            let renamed = format!(
                r#"{} and rename("host.sock", "mine") and socket(S, AF_UNIX, SOCK_STREAM, 0) and not connect(S, $at)"#,
                own_socket("mine")
            );
            job.inside(ALLOW, &perl(&renamed)).success();

            // A standard stream that the host's listener accepted.
            let _client = std::os::unix::net::UnixStream::connect(job.path("mine")).unwrap();
            let accepted = std::os::fd::OwnedFd::from(host.accept().unwrap().0);
            let script = format!("perl -e 'listen(STDIN, 1)'; ! {}", connect("mine"));
            assert!(job.exec(ALLOW, &script).stdin(accepted).status().unwrap().success());

            host.set_nonblocking(true).unwrap();
            assert!(host.accept().is_err());
            job.outside(&connect("mine")).success();
            assert!(host.accept().is_ok());
        });
    });
}

#[test]
#[ignore = "lab"]
fn where_sockets_cannot_be_told_apart_all_are_refused_and_the_summary_says_why() {
    lab::run(&["perl"], |lab| {
        let mut job = Job::of_user(lab);
        job.variables.push(("OUTGATE_LANDLOCK", "off"));
        // A process can have one seccomp listener. This takes it, with a filter that allows everything.
        let take_listener = format!(
            r#"$allow = pack("SCCL", 6, 0, 0, {}); syscall({}, {}, 1, 0, 0, 0);
               ($listener = syscall({}, 1, {}, $program = pack("Sx6P", 1, $allow))) >= 0"#,
            libc::SECCOMP_RET_ALLOW,
            libc::SYS_prctl,
            libc::PR_SET_NO_NEW_PRIVS,
            libc::SYS_seccomp,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        );
        job.assert_stopped(ALLOW, &perl(&take_listener));

        let mut wrapper = job.command("perl");
        wrapper.args([
            "-e",
            &format!("{take_listener} or die; exit(system(@ARGV) >> 8)"),
            "--",
            "outgate",
            "exec",
        ]);
        wrapper.args(ALLOW.split(' ')).args(["--", "sh", "-c", &perl(&own_socket("/tmp/own"))]);
        wrapper.run().exits(1).says("could not use Unix sockets");
    });
}

#[test]
#[ignore = "lab"]
fn calls_that_lead_round_the_namespaces_are_refused() {
    lab::run(&["perl"], |lab| {
        let job = Job::of_user(lab);
        for call in [
            // Only made, never connected.
            format!("socket(S, {}, SOCK_STREAM, 0)", libc::AF_VSOCK),
            format!(r#"syscall({}, 1, $parameters = "\0" x 120) >= 0"#, libc::SYS_io_uring_setup),
            // Makes a keyring for this thread alone.
            format!("syscall({}, 0, -1, 1) >= 0", libc::SYS_keyctl),
            format!("syscall({}, {}) >= 0", libc::SYS_unshare, libc::CLONE_NEWUSER),
            format!("syscall({}, {}, 0, 0, 0, 0) >= 0", libc::SYS_clone, libc::CLONE_NEWUSER | libc::SIGCHLD),
            format!(
                r#"syscall({}, $arguments = pack("Q8", {}), 64) >= 0"#,
                libc::SYS_clone3,
                libc::CLONE_NEWUSER
            ),
        ] {
            job.assert_stopped(ALLOW, &perl(&call));
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "lab"]
fn another_system_call_abi_is_refused() {
    lab::run(&["cc"], |lab| {
        let job = Job::of_user(lab);
        job.write(
            "getpid.c",
            r#"int main(void) { int pid = 20; __asm__ volatile("int $0x80" : "+a"(pid)); return pid <= 0; }"#,
        );
        job.outside("cc -o getpid32 getpid.c").success();
        job.assert_stopped(ALLOW, "./getpid32");
    });
}

#[test]
#[ignore = "lab"]
fn the_command_has_no_capabilities_and_sees_nothing_of_outgate() {
    lab::run(&["nsenter"], |lab| {
        with_and_without_landlock(lab, |job| {
            let status = job
                .inside(ALLOW, "grep -E '^(Cap|NoNewPrivs)' /proc/self/status | cut -f 2 | sort -u")
                .success();
            assert_eq!(status.stdout, "0000000000000000\n1\n");
            assert_eq!(job.inside(ALLOW, "echo /proc/[0-9]*").stdout, "/proc/1 /proc/2\n");
            for attempt in ["readlink /proc/1/fd/0", "cat /proc/1/environ", "ls /proc/1/root/"] {
                job.assert_fails_inside(ALLOW, attempt);
                job.inside(ALLOW, &attempt.replace('1', "$$")).success();
            }
            let ipc = "readlink /proc/self/ns/ipc";
            assert_ne!(job.inside(ALLOW, ipc).success().stdout, job.outside(ipc).stdout);

            job.outside("outgate exec --allow a.test -- sh -c 'echo leak >&7' 7> ../leak").failure();
            job.outside("test ! -s ../leak; sh -c 'echo leak >&7' 7> ../leak").success();
        });
        let root = Job::of_root(lab);
        for attempt in [
            "nsenter --net=/run/netns/world true",
            "test -w /proc/sys/kernel/core_pattern",
            "ip link set lo up",
        ] {
            root.assert_stopped(ALLOW, attempt);
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_command_cannot_signal_outgate() {
    lab::run(&[], |lab| {
        with_and_without_landlock(lab, |job| {
            job.exec(&format!("{ALLOW} --run group"), "kill -KILL 0").process_group(0).run().exits(137);
            job.exec(&format!("{ALLOW} --run init"), "kill -KILL 1 || true; kill -STOP 1 || true")
                .run()
                .success();
            job.exec(&format!("{ALLOW} --run stop --ttl 1s"), "kill -STOP 0")
                .process_group(0)
                .run()
                .exits(124);
            for run in ["group", "init", "stop"] {
                assert_eq!(job.proofs(run), ["before: true", "after: true"]);
            }
            // The control: without outgate between them, it kills the parent too.
            let parent =
                job.command("sh").args(["-c", "sh -c 'kill -KILL 0'; exit 137"]).process_group(0).run();
            assert_eq!(parent.status.code(), None);
        });
    });
}

#[test]
#[ignore = "lab"]
fn a_socket_that_could_be_aimed_elsewhere_is_no_standard_stream() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        let status =
            |socket: std::os::fd::OwnedFd| job.exec(ALLOW, "true").stdin(socket).status().unwrap().code();
        assert_eq!(status(std::net::UdpSocket::bind("127.0.0.1:0").unwrap().into()), Some(125));
        assert_eq!(status(UnixDatagram::pair().unwrap().0.into()), Some(125));
        assert_eq!(status(std::os::unix::net::UnixStream::pair().unwrap().0.into()), Some(0));
    });
}

#[test]
#[ignore = "lab"]
fn only_documented_and_passed_variables_are_inherited() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        let mut env = job.exec(&format!("{ALLOW} --pass-env WANTED"), "env");
        let ran = env
            .envs([("WANTED", "yes"), ("GITHUB_TOKEN", "CANARY"), ("LC_TIME", "C"), ("NO_PROXY", "CANARY")])
            .run();
        let ran = ran.success().says("WANTED=yes").says("LC_TIME=C").never_says("CANARY");
        for name in ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"] {
            ran.clone().says(&format!("{name}=http://127.0.0.1:3128\n"));
        }
        assert_has(
            &job.records(json!({"stage": "sealed"}))[0],
            json!({"passed": ["WANTED"], "program": "sh"}),
        );

        let flags = format!("{ALLOW} --pass-env WANTED=a=CANARY --pass-env EMPTY=");
        job.exec(&flags, "env")
            .env("WANTED", "other")
            .run()
            .says("WANTED=a=CANARY\n")
            .says("EMPTY=\n")
            .never_says("warning");
        assert!(!log::text(&job.log_folder()).contains("CANARY"));
        job.inside(&format!("{ALLOW} --pass-env https_proxy=CANARY"), "true").exits(2).never_says("CANARY");
        job.inside(&format!("{ALLOW} --pass-env A*=CANARY"), "true").exits(2).never_says("CANARY");
    });
}
