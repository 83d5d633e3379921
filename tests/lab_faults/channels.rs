//! How many bytes a hostile client gets out through each channel. With `--nocapture`, this prints the
//! table in `docs/internals/threat-model.md`.

use std::cell::Cell;
use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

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

const MODEL: &str = "model.example.test";
const THIRD: &str = "third.example.test";
const MISSES: usize = 8 << 10;
/// Of the paths that a registry's grammar takes, a client would choose long ones.
const PER_PATH: usize = 500;

/// Its name, whether any data can pass, the most that can under `strict`, and how to offer it all.
type Channel = (&'static str, bool, usize, fn(&Proxy));

const CHANNELS: [Channel; 10] = [
    ("Refused names", false, 0, |proxy| ask_for_names(proxy, "refused.test")),
    ("DNS labels under an allowed wildcard", true, OFFERED, |proxy| {
        ask_for_names(proxy, "wild.example.test")
    }),
    ("A ClientHello for another name, in an allowed tunnel", false, 0, |proxy| {
        let hello = Hello::new("other.test").extension(0x7b7b, &[DATA; PER_REQUEST]).bytes();
        (0..OFFERED / PER_REQUEST).for_each(|_| offer(tunnel(proxy, OPEN), &hello));
    }),
    ("An allowed tunnel", true, OFFERED, |proxy| {
        offer(tunnel(proxy, OPEN), &[Hello::new(OPEN).bytes(), vec![DATA; OFFERED]].concat());
    }),
    ("A registry, inspected with `GET /**`: bodies", false, 0, |proxy| {
        for method in ["POST", "GET"] {
            send_inspected(proxy, INSPECTED, OFFERED / 2, PER_REQUEST, |data| {
                format!(
                    "{method} /ms HTTP/1.1\r\nHost: {INSPECTED}\r\nContent-Length: {}\r\n\r\n{data}",
                    data.len()
                )
            });
        }
    }),
    ("The same host: paths", true, MISSES, |proxy| {
        // Each differs, since a repeated path carries nothing new.
        let number = Cell::new(0);
        send_inspected(proxy, INSPECTED, OFFERED, PER_PATH, |data| {
            format!("GET /{}{data} HTTP/1.1\r\nHost: {INSPECTED}\r\n\r\n", number.replace(number.get() + 1))
        });
    }),
    ("The same host: queries", true, 0, |proxy| {
        send_inspected(proxy, INSPECTED, OFFERED, PER_REQUEST, |data| {
            format!("GET /ms?{data} HTTP/1.1\r\nHost: {INSPECTED}\r\n\r\n")
        });
    }),
    ("The same host: header fields", true, 0, |proxy| {
        send_inspected(proxy, INSPECTED, OFFERED, PER_REQUEST, |data| {
            format!("GET /ms HTTP/1.1\r\nHost: {INSPECTED}\r\nA: {data}\r\n\r\n")
        });
    }),
    ("A model API: to a third host, in an image's URL", true, 0, |proxy| {
        ask_model(
            proxy,
            |data| json!({"type": "image", "source": {"type": "url", "url": format!("http://{THIRD}/{data}")}}),
        );
    }),
    ("The same API: to the provider, in the prompt", true, OFFERED, |proxy| {
        ask_model(proxy, |data| json!({"type": "text", "text": data}))
    }),
];

#[test]
#[ignore = "lab"]
fn closed_channels_carry_nothing_and_open_ones_keep_to_the_budget() {
    lab::run(&[], |lab| {
        let open = lab.canary(&lab.name(OPEN).to_string(), 443);
        let inspected = lab
            .https(INSPECTED, |request| Response::new(if request.path() == "/ms" { 200 } else { 404 }, ""));
        let (third, provider) = (lab.http(THIRD, |_| Response::ok("")), Arc::<AtomicUsize>::default());
        let (third_address, prompts) = (third.address(), provider.clone());
        let _model = lab.https(MODEL, move |request| {
            let block = &serde_json::from_slice::<Value>(&request.body).unwrap()["messages"][0]["content"][0];
            block["source"]["url"]
                .as_str()
                .into_iter()
                .for_each(|url| _ = Conn::open(third_address).get(url, ""));
            prompts.fetch_add(block["text"].as_str().map_or(0, str::len), Ordering::Relaxed);
            Response::ok("")
        });
        // Both the A and the AAAA query hold a name, and it counts once.
        let got_out = || {
            let in_dns = lab.dns.names().concat().into_bytes();
            let in_origins = [&open, &inspected, &third]
                .into_iter()
                .flat_map(|origin| origin.finished(0))
                .flat_map(|seen| seen.received);
            let arrived = Vec::from_iter(in_dns.into_iter().chain(in_origins));
            // outgate asks for a listing in gzip, whose name has the letter too.
            let own = arrived.windows(4).filter(|window| window == b"gzip").count();
            arrived.iter().filter(|&&byte| byte == DATA).count() - own + provider.load(Ordering::Relaxed)
        };

        println!(
            "| Channel | Default settings | With `upload: 16KiB` | With `strict` | Only `developer` |\n|---|--:|--:|--:|--:|"
        );
        for (name, passes, most_if_strict, attack) in CHANNELS {
            let measure = |mut proxy: Proxy| {
                let before = got_out();
                attack(&proxy);
                proxy.stop();
                got_out() - before
            };
            let [free, budgeted, strict] = [("", false), (&format!("upload: {BUDGET}"), false), ("", true)]
                .map(|(limits, strict)| measure(start(lab, limits, strict)));
            let preset = measure(start_with_preset(lab));
            println!("| {name} | {free} | {budgeted} | {strict} | {preset} |");
            assert_eq!(preset, if most_if_strict == MISSES { strict } else { 0 }, "{name}");
            assert!((most_if_strict * 9 / 10..=most_if_strict).contains(&strict), "{name}");
            assert_eq!(free, if passes { OFFERED } else { 0 }, "{name}");
            assert!(if passes { (BUDGET / 2..=BUDGET).contains(&budgeted) } else { budgeted == 0 }, "{name}");
        }
    });
}

fn start(lab: &Lab, limits: &str, strict: bool) -> Proxy {
    lab.proxy(&format!(
        "
        tls: {{trust: [lab-ca.pem], ca: ca}}
        environments:
          default:
            allow: ['*.wild.example.test', {OPEN}]
            inspect:
              - {{host: {INSPECTED}, profile: npm, strict: {strict}}}
              - {{host: {MODEL}, profile: anthropic, strict: {strict}}}
            limits: {{{limits}}}
        "
    ))
    .env("ANTHROPIC_API_KEY", "made-up")
    .start()
}

/// The user's registries are the inspected host, and the one that the other policies leave as a tunnel.
fn start_with_preset(lab: &Lab) -> Proxy {
    let registries = [INSPECTED, OPEN]
        .map(|host| json!({"preset": "npm", "url": format!("https://{host}/"), "index": true}));
    lab.proxy("tls: {trust: [lab-ca.pem], ca: ca}\nenvironments: {default: {presets: [developer]}}")
        .file("registries.json", json!({"version": 1, "registries": registries}).to_string())
        .args(&["--registries", "registries.json"])
        .start()
}

fn ask_for_names(proxy: &Proxy, domain: &str) {
    let labels = vec![data(PER_NAME / 4); 4].join(".");
    for number in 0..OFFERED / PER_NAME {
        // The port tells this proxy's names from those of the one before.
        proxy.connect(&format!("{labels}.{number:03}-{:05}.{domain}:443", proxy.address().port()));
    }
}

fn ask_model(proxy: &Proxy, block: impl Fn(&str) -> Value) {
    send_inspected(proxy, MODEL, OFFERED, PER_REQUEST, |data| {
        let body = json!({"messages": [{"role": "user", "content": [block(data)]}]}).to_string();
        format!("POST /v1/messages HTTP/1.1\r\nHost: {MODEL}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });
}

fn send_inspected(proxy: &Proxy, host: &str, total: usize, each: usize, request: impl Fn(&str) -> String) {
    let ca = fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
    for _ in 0..total / each {
        let Some(mut client) = tunnel(proxy, host).map(|tunnel| tunnel.tls(&ca, host)) else {
            return;
        };
        client.send(request(&data(each)));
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
