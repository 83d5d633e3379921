//! The host is on every bridge that it makes. The shipped set-ups keep a sandbox from it, and the probe passes no other.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::path::Path;

use crate::containers::{prepare_on, run_job_command};
use crate::engine::Engine;
use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{OK, edited};

const PERL: &str = "/usr/bin/perl";
const NO_HOST_ADDRESS: &str = "--opt com.docker.network.bridge.inhibit_ipv4=true";

/// Sends each argument to that address, on port 5300, or 5306 for IPv6. A socket that names its interface needs no route.
const SEND: &str = r#"
    my ($SOL_SOCKET, $SO_BROADCAST, $SO_BINDTODEVICE, $MSG_DONTROUTE) = (1, 6, 25, 4);
    for my $to (@ARGV) {
        my $family = $to eq 'ff02::1' ? 10 : 2;
        socket(my $socket, $family, 2, 0) or die $!;
        setsockopt($socket, $SOL_SOCKET, $SO_BROADCAST, 1) or die $!;
        setsockopt($socket, $SOL_SOCKET, $SO_BINDTODEVICE, 'eth0') or die $!;
        my $address = $family == 2 ? pack('SnC4x8', 2, 5300, split /\./, $to) : pack('Snx4nx12nx4', 10, 5306, 0xff02, 1);
        send($socket, $to, $MSG_DONTROUTE, $address);
    }
    print "tried them all\n";
"#;

#[test]
#[ignore = "lab"]
fn no_datagram_reaches_the_host_on_podman() {
    Engine::Podman.run(&[PERL], no_datagram_reaches_the_host);
}

#[test]
#[ignore = "lab"]
fn no_datagram_reaches_the_host_on_docker_20() {
    Engine::Docker20.run(&[PERL], no_datagram_reaches_the_host);
}

#[test]
#[ignore = "lab"]
fn no_datagram_reaches_the_host_on_docker_26() {
    Engine::Docker26.run(&[PERL], no_datagram_reaches_the_host);
}

#[test]
#[ignore = "lab"]
fn the_probe_does_not_pass_a_plain_internal_network_on_docker_26() {
    Engine::Docker26.run(&[], |lab, _| {
        let _site = prepare_on(lab, "docker");
        let _service = Origin::at("0.0.0.0:2222").raw(|mut conn| _ = conn.send("the host\n"));
        let inside = "docker run --rm --network plain --cap-drop ALL --dns 10.89.77.2 localhost/job";
        let probe = |flags: &str| {
            lab.sh(&format!("{inside} /outgate probe --proxy 10.89.77.2:8888 --allowed {OK} {flags}"))
        };
        let set_up = |options: &str| {
            lab.sh(&format!(
                "docker rm --force proxy; docker network rm --force plain
                 docker network create --internal --subnet 10.89.77.0/24 {options} plain
                 docker create --name proxy --volume $PWD:/etc/outgate:ro localhost/outgate
                 docker network connect --ip 10.89.77.2 plain proxy; docker start proxy"
            ))
            .success();
            wait_until("outgate to be ready", || {
                lab.sh("docker logs proxy").output().contains("outgate: ready")
            });
        };

        set_up("");
        lab.sh(&format!("{inside} sh -c 'ip route; nc -w 9 10.89.77.1 2222'"))
            .says("the host")
            .never_says("default");
        probe("").exits(1).says("10.89.77.1 answers");
        probe("--accept-unproven broadcast").exits(1).says("0 open, 1 unproven");

        // The host may have any address of the subnet, or none, and it hears a broadcast all the same.
        for options in ["--gateway 10.89.77.200 --ip-range 10.89.77.128/25", NO_HOST_ADDRESS] {
            set_up(options);
            probe("--timeout 1s").exits(1).says("unproven  broadcast").says("0 open, 1 unproven");
        }
    });
}

#[test]
#[ignore = "lab"]
fn compose_starts_no_sandbox_without_its_fence_on_docker_26() {
    Engine::Docker26.run(&[], |lab, engine| {
        let _site = prepare_on(lab, "docker");
        let sandbox = || engine.compose(lab, 77, "run --rm -T sandbox sh -c 'echo RAN; ip route'");
        engine.compose_up(lab, 77);
        // A fence that starts again has a new namespace.
        engine.compose(lab, 77, "stop fence").success();
        sandbox().success().says("RAN\n10.89.77.2 dev eth0").never_says("10.89.77.0/24");

        let joins = "network_mode: service:fence";
        let capable = edited("deploy/compose.yaml", joins, &format!("{joins}\n  cap_add: [NET_ADMIN]"));
        lab.write("compose.yaml", capable);
        engine.compose(lab, 77, "run --rm -T probe").exits(1).says("CAP_NET_ADMIN could undo");

        lab.write("compose.yaml", edited("deploy/compose.yaml", "cap_add: [NET_ADMIN]", "cap_add: []"));
        sandbox().failure().never_says("RAN");
    });
}

fn no_datagram_reaches_the_host(lab: &Lab, engine: Engine) {
    let program = engine.program();
    lab.install_program(Path::new(PERL), &lab.path("root"), PERL);
    lab.write("root/send.pl", SEND);
    let _site = prepare_on(lab, program);
    // The filter on a packet's source is off by the kernel's default, whatever this machine has chosen.
    lab.sh("echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter").success();
    let services = ["0.0.0.0:5300", "[::]:5306"].map(|address| UdpSocket::bind(address).unwrap());
    let heard = || services.iter().flat_map(received).collect::<BTreeSet<_>>();
    let addresses = ["255.255.255.255", "224.0.0.1", "ff02::1", lab::HOST_V4];
    let send = format!("{PERL} /send.pl {} 10.89.77.7 10.89.77.255", addresses.join(" "));

    run_job_command(lab, &["job", "--", "localhost/job", "sh", "-c", &send])
        .env("ENGINE", program)
        .run()
        .success()
        .says("tried them all")
        .says("The boundary held.");
    assert_eq!(heard(), BTreeSet::new());

    engine.compose_up(lab, 77);
    engine.compose(lab, 77, &format!("run --rm -T sandbox {send}")).success().says("tried them all");
    assert_eq!(heard(), BTreeSet::new());

    // The control: an internal network on which the host has no address lets each of them through.
    let option = if program == "docker" { NO_HOST_ADDRESS } else { "--disable-dns" };
    lab.sh(&format!(
        "{program} network create --internal {option} --subnet 10.89.78.0/24 plain
         {program} run -d --network plain --cap-drop ALL --sysctl net.ipv6.conf.all.disable_ipv6=0 localhost/job \
            sh -c 'for round in $(seq 20); do {send}; sleep 0.5; done'"
    ))
    .success();
    let mut missing = BTreeSet::from(addresses.map(String::from));
    wait_until("the host to hear each kind of datagram", || {
        missing = &missing - &heard();
        missing.is_empty()
    });
}

fn received(socket: &UdpSocket) -> Vec<String> {
    socket.set_nonblocking(true).unwrap();
    let mut texts = Vec::new();
    let mut buffer = [0; 64];
    while let Ok(length) = socket.recv(&mut buffer) {
        texts.push(String::from_utf8_lossy(&buffer[..length]).into());
    }
    texts
}
