//! A proxy that inspects one host, and the origin behind it.

use std::fs;

use crate::support::origin::Binding;
use crate::support::proxy::Setup;
use crate::support::*;
use crate::versions;

pub const HOST: &str = "api.example.test";
pub const SECRET: &str = "canary-7f3a9c51e2";
/// [`Inspected::several`] has it in `OTHER_KEY`.
pub const OTHER_SECRET: &str = "canary-20d8b6e4a7";
pub const STAND_IN: &str = "outgate-stand-in";
/// Brokers [`SECRET`] in `x-api-key`.
pub const KEYED: &str = "credential: {header: x-api-key, from: {env: REAL_KEY}}";

pub struct Inspected {
    pub proxy: Proxy,
    pub origin: Origin,
}

impl Inspected {
    /// `keys` are the entry's keys beside `host`, each on a line of its own. The origin says 200 to anything.
    pub fn start(keys: &str) -> Self {
        Self::with(keys, answering, |setup| setup)
    }

    pub fn with(
        keys: &str,
        serve: impl FnOnce(Binding) -> Origin,
        adjust: impl FnOnce(Setup) -> Setup,
    ) -> Self {
        let ca = Ca::generate();
        let origin = serve(versions::origin(versions::under_test().1, &ca, &[HOST]));
        Self { proxy: adjust(setup(&policy(keys, &origin), &origin, &ca)).start(), origin }
    }

    /// Each of `entries` is a host and the rest of its entry, on one line. One origin serves all the hosts.
    pub fn several(
        entries: &[(&str, &str)],
        respond: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let ca = Ca::generate();
        let mut hosts = Vec::from_iter(entries.iter().map(|(host, _)| *host));
        hosts.dedup();
        let origin = versions::origin(versions::under_test().1, &ca, &hosts).http(respond);
        let exceptions = Vec::from_iter(hosts.iter().map(|host| exception(host, &origin))).join(", ");
        let entries = Vec::from_iter(entries.iter().map(|(host, keys)| format!("{{host: {host}, {keys}}}")));
        let policy = format!(
            "tls: {{ca: ca, trust: [origin-ca.pem]}}\n\
             environments: {{default: {{exceptions: [{exceptions}], inspect: [{}]}}}}",
            entries.join(", ")
        );
        let setup = setup(&policy, &origin, &ca).env("OTHER_KEY", OTHER_SECRET);
        Self { proxy: hosts.iter().fold(setup, |setup, host| setup.resolve(host, &origin)).start(), origin }
    }

    pub fn ca_pem(&self) -> String {
        fs::read_to_string(self.proxy.path("ca/ca.pem")).unwrap()
    }

    /// A tunnel with its TLS handshake done.
    pub fn open(&self) -> Conn {
        self.open_with("")
    }

    /// As [`Self::open`], with more fields on the CONNECT.
    pub fn open_with(&self, fields: &str) -> Conn {
        let mut client = self.proxy.client();
        client.connect(&self.origin.authority(HOST), fields).assert_status(200);
        versions::client(client, &self.ca_pem(), HOST)
    }

    /// For what only HTTP/1 can say, such as an upgrade.
    pub fn open_http1(&self) -> Conn {
        self.proxy.tunnel(&self.origin.authority(HOST)).tls(&self.ca_pem(), HOST)
    }

    /// `line` is a method and a target, and each of `fields` ends in CRLF.
    pub fn head(&self, line: &str, fields: &str) -> String {
        format!("{line} HTTP/1.1\r\nHost: {}\r\n{fields}\r\n", self.origin.authority(HOST))
    }

    /// One request without a body, in a new tunnel.
    pub fn ask(&self, line: &str, fields: &str) -> Response {
        let mut client = if fields.contains("Upgrade:") { self.open_http1() } else { self.open() };
        client.exchange(self.head(line, fields))
    }

    /// One request with a body, in a new tunnel.
    pub fn send(&self, line: &str, fields: &str, body: impl AsRef<[u8]>) -> Response {
        let body = body.as_ref();
        let head = self.head(line, &format!("{fields}Content-Length: {}\r\n", body.len()));
        self.open().exchange([head.as_bytes(), body].concat())
    }

    /// As [`Self::ask`], for one of [`several`](Self::several) hosts.
    pub fn ask_at(&self, host: &'static str, line: &str, fields: &str) -> Response {
        let authority = self.origin.authority(host);
        versions::client(self.proxy.tunnel(&authority), &self.ca_pem(), host)
            .exchange(format!("{line} HTTP/1.1\r\nHost: {authority}\r\n{fields}\r\n"))
    }

    /// Asserts that each of `allowed` reaches the origin unchanged, and that none of `refused` does.
    #[track_caller]
    pub fn assert_splits(&self, allowed: &[&str], refused: &[&str]) {
        let before = self.seen().len();
        for line in refused {
            assert_eq!(self.ask(line, "").phrase, "REQUEST_NOT_ALLOWED", "{line}");
        }
        for line in allowed {
            assert_eq!(self.ask(line, "").status, 200, "{line}");
        }
        assert_eq!(self.seen()[before..], *allowed);
    }

    /// The method and target of each request that reached the origin.
    pub fn seen(&self) -> Vec<String> {
        self.origin
            .requests()
            .iter()
            .map(|request| format!("{} {}", request.method, request.target))
            .collect()
    }

    /// The values of one field in the last request that reached the origin.
    pub fn received(&self, name: &str) -> Vec<String> {
        let fields = self.origin.requests().pop().unwrap().fields.into_iter();
        fields.filter(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
    }
}

pub fn answering(binding: Binding) -> Origin {
    binding.http(|_| Response::ok(""))
}

/// The entry's `host` is on line 6, and `keys` start on line 7.
pub fn policy(keys: &str, origin: &Origin) -> String {
    let keys: String = dedent(keys).lines().map(|line| format!("        {line}\n")).collect();
    let exception = exception(HOST, origin);
    let start = format!(
        "
        tls: {{ca: ca, trust: [origin-ca.pem]}}
        environments:
          default:
            exceptions: [{exception}]
            inspect:
              - host: {HOST}
        "
    );
    dedent(&start) + &keys
}

pub fn setup(policy: &str, origin: &Origin, ca: &Ca) -> Setup {
    Proxy::with(policy).file("origin-ca.pem", ca.pem()).resolve(HOST, origin).env("REAL_KEY", SECRET)
}
