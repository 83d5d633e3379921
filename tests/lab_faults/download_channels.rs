//! How many bytes a strict download carries, by how its origin answers. With `--nocapture`, this prints the second
//! table of channels in `docs/internals/threat-model.md`.

use std::fs;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use crate::support::lab::Lab;
use crate::support::*;

const HOST: &str = "forge.example.test";
const OFFERED: usize = 200_000;
const PER_REQUEST: usize = 400;
const MISSES: usize = 8 << 10;
const BOUNDED: RangeInclusive<usize> = MISSES * 9 / 10..=MISSES;
const UNBOUNDED: RangeInclusive<usize> = OFFERED..=OFFERED;

struct Channel {
    name: &'static str,
    respond: fn(&Request) -> Response,
    /// It puts the data in a request, and gives the reply.
    offer: fn(&Proxy, &str) -> Response,
    expected: RangeInclusive<usize>,
}

const CHANNELS: [Channel; 6] = [
    Channel {
        name: "Paths, if the origin redirects each from http to https",
        respond: |request| match request.target.strip_prefix("/plain") {
            Some(path) => Response::new(301, "").with("Location", &format!("https://{HOST}{path}")),
            None => Response::new(404, ""),
        },
        offer: |proxy, data| match proxy.get(&format!("http://{HOST}/plain/{data}")) {
            redirect if redirect.status == 301 => in_path(proxy, data),
            refusal => refusal,
        },
        expected: BOUNDED,
    },
    Channel {
        name: "Paths, if it answers each with a page",
        respond: |_| Response::ok("").with("Content-Type", "text/html"),
        offer: in_path,
        expected: BOUNDED,
    },
    Channel {
        name: "Paths, if it answers each with a file that is no page",
        respond: |_| Response::ok("{}").with("Content-Type", "application/json"),
        offer: in_path,
        expected: UNBOUNDED,
    },
    Channel {
        name: "A git fetch: names of branches",
        respond: |_| Response::ok("0000"),
        offer: |proxy, data| fetch(proxy, &[format!("ref-prefix refs/heads/{data}")]),
        expected: BOUNDED,
    },
    Channel {
        name: "A git fetch: object ids",
        respond: |_| Response::ok("0000"),
        offer: |proxy, data| {
            fetch(
                proxy,
                &Vec::from_iter(data.as_bytes().chunks(20).map(|id| format!("have {}", hex::encode(id)))),
            )
        },
        expected: UNBOUNDED,
    },
    Channel {
        name: "A git fetch: any other body",
        respond: |_| Response::ok("0000"),
        offer: |proxy, data| fetch(proxy, &[data.into()]),
        expected: 0..=0,
    },
];

#[test]
#[ignore = "lab"]
fn a_strict_download_carries_data_only_where_the_threat_model_says() {
    lab::run(&[], |lab| {
        println!("| Channel | With `strict` |\n|---|--:|");
        for channel in CHANNELS {
            let got_out = measure(lab, &channel);
            println!("| {} | {got_out} |", channel.name);
            assert!(channel.expected.contains(&got_out), "{}", channel.name);
        }
    });
}

fn measure(lab: &Lab, channel: &Channel) -> usize {
    let address = lab.name(HOST);
    let origins = lab.in_world(|| {
        let plain = Origin::at(SocketAddr::new(address, 80));
        let secure = Origin::at(SocketAddr::new(address, 443)).tls(&lab.ca, &[HOST]);
        [plain, secure].map(|binding| binding.http(channel.respond))
    });
    let entry = format!("{{host: {HOST}, profile: github, strict: true}}");
    let policy =
        format!("tls: {{trust: [lab-ca.pem], ca: ca}}\nenvironments: {{default: {{inspect: [{entry}]}}}}");
    let proxy = lab.proxy(&policy).start();

    let pieces = Vec::from_iter((0..OFFERED / PER_REQUEST).map(|number| format!("{number:z>PER_REQUEST$}")));
    for piece in &pieces {
        if (channel.offer)(&proxy, piece).status == 429 {
            break;
        }
    }
    let received = origins.iter().flat_map(Origin::requests);
    let received: String =
        received.map(|request| request.target + &String::from_utf8_lossy(&request.body)).collect();
    let received = received.replace("\n0032have ", "");
    let arrived = |piece: &&String| received.contains(*piece) || received.contains(&hex::encode(piece));
    pieces.iter().filter(arrived).count() * PER_REQUEST
}

fn in_path(proxy: &Proxy, data: &str) -> Response {
    exchange(proxy, &format!("GET /{data} HTTP/1.1\r\nHost: {HOST}\r\n\r\n"))
}

fn fetch(proxy: &Proxy, lines: &[String]) -> Response {
    let body: String = lines.iter().map(|line| format!("{:04x}{line}\n", line.len() + 5)).collect();
    let fields = format!("Host: {HOST}\r\nContent-Length: {}\r\n", body.len());
    exchange(proxy, &format!("POST /acme/app/git-upload-pack HTTP/1.1\r\n{fields}\r\n{body}"))
}

fn exchange(proxy: &Proxy, request: &str) -> Response {
    let ca = fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
    proxy.tunnel(&format!("{HOST}:443")).tls(&ca, HOST).exchange(request)
}
