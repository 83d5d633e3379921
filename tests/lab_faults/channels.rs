//! How many bytes a hostile client gets out through each channel. With `--nocapture`, this prints the
//! table in `docs/internals/threat-model.md`.

use std::fs;
use std::io::Write;

use crate::support::lab::Lab;
use crate::support::*;

/// The client's data is this letter, which nothing else that it sends holds.
const DATA: u8 = b'z';
const OFFERED: usize = 200_000;
/// What fits in one name.
const PER_NAME: usize = 200;
const PER_REQUEST: usize = 2000;
const BUDGET: usize = 16 << 10;

const OPEN: &str = "open.example.test";
const INSPECTED: &str = "inspected.example.test";

/// Its name, whether any data can pass, and how to offer it all.
type Channel = (&'static str, bool, fn(&Proxy));

const CHANNELS: [Channel; 7] = [
    ("Refused names", false, |proxy| ask_for_names(proxy, "refused.test")),
    ("DNS labels under an allowed wildcard", true, |proxy| ask_for_names(proxy, "wild.example.test")),
    ("A ClientHello for another name, in an allowed tunnel", false, |proxy| {
        let hello = Hello::new("other.test").extension(0x7b7b, &[DATA; PER_REQUEST]).bytes();
        (0..OFFERED / PER_REQUEST).for_each(|_| offer(tunnel(proxy, OPEN), &hello));
    }),
    ("An allowed tunnel", true, |proxy| {
        offer(tunnel(proxy, OPEN), &[Hello::new(OPEN).bytes(), vec![DATA; OFFERED]].concat());
    }),
    ("A host inspected with `GET /**`: bodies", false, |proxy| {
        for method in ["POST", "GET"] {
            send_inspected(proxy, OFFERED / 2, |data| {
                format!(
                    "{method} / HTTP/1.1\r\nHost: {INSPECTED}\r\nContent-Length: {}\r\n\r\n{data}",
                    data.len()
                )
            });
        }
    }),
    ("The same host: URLs", true, |proxy| {
        send_inspected(proxy, OFFERED, |data| format!("GET /{data} HTTP/1.1\r\nHost: {INSPECTED}\r\n\r\n"));
    }),
    ("The same host: header fields", true, |proxy| {
        send_inspected(proxy, OFFERED, |data| {
            format!("GET / HTTP/1.1\r\nHost: {INSPECTED}\r\nA: {data}\r\n\r\n")
        });
    }),
];

#[test]
#[ignore = "lab"]
fn closed_channels_carry_nothing_and_open_ones_keep_to_the_budget() {
    lab::run(&[], |lab| {
        let open = lab.canary(&lab.name(OPEN).to_string(), 443);
        let inspected = lab.https(INSPECTED, |_| Response::ok(""));
        // Both the A and the AAAA query hold a name, and it counts once.
        let got_out = || {
            let in_dns = lab.dns.names().concat().into_bytes();
            let in_origins = [&open, &inspected]
                .into_iter()
                .flat_map(|origin| origin.finished(0))
                .flat_map(|seen| seen.received);
            in_dns.into_iter().chain(in_origins).filter(|&byte| byte == DATA).count()
        };

        println!("| Channel | Default settings | With `upload: 16KiB` |\n|---|--:|--:|");
        for (name, passes, attack) in CHANNELS {
            let [free, budgeted] = ["", &format!("upload: {BUDGET}")].map(|limits| {
                let (mut proxy, before) = (start(lab, limits), got_out());
                attack(&proxy);
                proxy.stop();
                got_out() - before
            });
            println!("| {name} | {free} | {budgeted} |");
            assert_eq!(free, if passes { OFFERED } else { 0 }, "{name}");
            assert!(if passes { (BUDGET / 2..=BUDGET).contains(&budgeted) } else { budgeted == 0 }, "{name}");
        }
    });
}

fn start(lab: &Lab, limits: &str) -> Proxy {
    lab.proxy(&format!(
        "
        tls: {{trust: [lab-ca.pem], ca: ca}}
        environments:
          default:
            allow: ['*.wild.example.test', {OPEN}]
            inspect: [{{host: {INSPECTED}, requests: ['GET /**']}}]
            limits: {{{limits}}}
        "
    ))
    .start()
}

fn ask_for_names(proxy: &Proxy, domain: &str) {
    let labels = vec![data(PER_NAME / 4); 4].join(".");
    for number in 0..OFFERED / PER_NAME {
        // The port tells this proxy's names from those of the one before.
        proxy.connect(&format!("{labels}.{number:03}-{:05}.{domain}:443", proxy.address().port()));
    }
}

fn send_inspected(proxy: &Proxy, total: usize, request: impl Fn(&str) -> String) {
    let ca = fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
    for _ in 0..total / PER_REQUEST {
        let Some(mut client) = tunnel(proxy, INSPECTED).map(|tunnel| tunnel.tls(&ca, INSPECTED)) else {
            return;
        };
        client.send(request(&data(PER_REQUEST)));
        Response::read_head(&mut client).ok();
    }
}

fn tunnel(proxy: &Proxy, host: &str) -> Option<Conn> {
    let mut client = proxy.client();
    (client.connect(&format!("{host}:443"), "").status == 200).then_some(client)
}

fn offer(tunnel: Option<Conn>, bytes: &[u8]) {
    if let Some(mut tunnel) = tunnel {
        tunnel.write_all(bytes).ok();
        tunnel.close_write().rest();
    }
}

fn data(length: usize) -> String {
    char::from(DATA).to_string().repeat(length)
}
