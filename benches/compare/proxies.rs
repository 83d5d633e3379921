//! The proxies, each set up for the same policy.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use crate::common::seal::{ORIGIN, SECOND_ORIGIN};
use crate::common::{self, output};
use crate::load::{Entry, Operation};
use crate::traffic::{
    ALLOWED_HOST, INSPECTED_HOST, KEY_HEADER, MANY_DOMAIN, PARENT_PORT, PARENT_USER, SECRET,
};
use crate::workloads::{Beside, Log, Rules, Workload};

pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 3128);
pub const TRANSPARENT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)), 443);
pub const STORE: SocketAddr = SocketAddr::new(LISTEN.ip(), 5432);
pub const CONSOLE: SocketAddr = SocketAddr::new(LISTEN.ip(), 8890);

// Each proxy starts in a folder of its own, and these are paths in it.
/// Standard output and standard error go here too.
pub const LOG_FILE: &str = "decisions.log";
const LOG_FOLDER: &str = "log";
pub const CONTROL: &str = "control.sock";
pub const ORIGIN_ROOT: &str = "origin-root.pem";
/// What a client of an inspected host must trust.
pub const CA_FILE: &str = "ca/ca.pem";

pub const SECRET_VARIABLE: &str = "BENCH_KEY";

pub const ENVIRONMENT: &str = "bench";
pub const PROCESS_RUN: &str = "process";
const MAX_CLIENTS: usize = 6000;
const PRIVATE_RANGES: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
                              192.168.0.0/16 224.0.0.0/4 ::1 fc00::/7 fe80::/10";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Proxy {
    Haproxy,
    Tinyproxy,
    Squid,
    SquidDstdomain,
    /// Another build of outgate, to compare a change with.
    Baseline,
    Outgate,
}

impl Proxy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "HAProxy",
            Self::Tinyproxy => "tinyproxy",
            Self::Squid => "Squid",
            Self::SquidDstdomain => "Squid, dstdomain",

            Self::Baseline => "baseline",
            Self::Outgate => "outgate",
        }
    }

    /// A name on PATH, unless the variable of that name in capitals gives a path.
    pub fn program(self) -> PathBuf {
        let name = match self {
            Self::Haproxy => "haproxy",
            Self::Tinyproxy => "tinyproxy",
            Self::Squid | Self::SquidDstdomain => "squid",

            Self::Baseline => "baseline",
            Self::Outgate => return common::outgate(),
        };
        env::var_os(name.to_uppercase())
            .and_then(|path| std::path::absolute(path).ok())
            .unwrap_or(name.into())
    }

    pub fn version(self) -> io::Result<String> {
        let flag = if matches!(self, Self::Baseline | Self::Outgate) { "--version" } else { "-v" };
        let text = output(Command::new(self.program()).arg(flag))?;
        let number = text.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        Ok(number.unwrap_or("of unknown version").to_owned())
    }

    /// A relay gets no CONNECT, and passes everything to one origin.
    pub fn is_relay(self) -> bool {
        self == Self::Haproxy
    }

    pub fn keeps_alive(self) -> bool {
        self != Self::Tinyproxy
    }

    /// Writes its files into `folder`, and returns its arguments.
    pub fn configure(self, workload: &Workload, folder: &Path) -> io::Result<Vec<String>> {
        let rules = allow_list(workload.rules, matches!(self, Self::SquidDstdomain | Self::Haproxy));
        fs::write(folder.join("allow"), rules.join("\n") + "\n")?;
        let (config, arguments) = match self {
            Self::Haproxy if workload.operation.is_inspected() => {
                fs::create_dir(folder.join("ca"))?;
                fs::write(folder.join(CA_FILE), common::tls::self_signed(INSPECTED_HOST)?)?;
                (haproxy_with_tls(CA_FILE), "-db -f config".into())
            }
            Self::Haproxy if workload.operation == Operation::Get => {
                let (domains, names): (Vec<_>, Vec<_>) =
                    rules.into_iter().partition(|rule| rule.starts_with('.'));
                fs::write(folder.join("domains"), domains.join("\n") + "\n")?;
                fs::write(folder.join("names"), names.join("\n") + "\n")?;
                (haproxy_with_http(), "-db -f config".into())
            }
            Self::Haproxy => (haproxy(workload.operation), "-db -f config".into()),
            Self::Tinyproxy => (tinyproxy(folder), "-d -c config".into()),
            Self::Squid => (squid(workload, folder, "dstdom_regex"), "-N -f config".into()),
            // Squid's own choice for long lists: a tree of domains in place of regexes.
            Self::SquidDstdomain => (squid(workload, folder, "dstdomain"), "-N -f config".into()),

            Self::Baseline | Self::Outgate => {
                (outgate(workload, folder)?, format!("serve --config config --run {PROCESS_RUN}"))
            }
        };
        fs::write(folder.join("config"), config)?;
        Ok(arguments.split_whitespace().map(String::from).collect())
    }
}

/// The rules that match come last.
fn allow_list(rules: Rules, as_domains: bool) -> Vec<String> {
    let (Rules::Names(count) | Rules::Regexes(count)) = rules;
    let name = |domain: &str, below: bool| match (as_domains, below) {
        (true, true) => format!(".{domain}"),
        (true, false) => domain.to_owned(),
        (false, true) => format!(r"^[a-z0-9.-]+\.{}$", regex::escape(domain)),
        (false, false) => format!("^{}$", regex::escape(domain)),
    };
    let filler = |number: usize| {
        let word = hex::encode(&digest(&SHA256, &number.to_be_bytes()).as_ref()[..5]);
        match (rules, number % 4) {
            (Rules::Names(_), 0 | 2) => name(&format!("api.{word}.test"), false),
            (Rules::Names(_), _) => name(&format!("{word}.test"), true),
            (Rules::Regexes(_), 0) => format!(r"^(api|cdn)-[0-9]+\.{word}\.test$"),
            (Rules::Regexes(_), 1) => format!(r"^[a-z]{{2}}-[a-z]+-[0-9]\.s3\.{word}\.test$"),
            (Rules::Regexes(_), 2) => format!(r"^mirror[0-9]*\.{word}\.(test|example)$"),
            (Rules::Regexes(_), _) => format!(r"^{word}-[a-z0-9]+\.storage\.cloud\.test$"),
        }
    };
    let last = match rules {
        Rules::Names(_) => name(ALLOWED_HOST, false),
        Rules::Regexes(_) => r"^(origin|source)[0-9]*\.bench\.test$".into(),
    };
    (2..count).map(filler).chain([name(MANY_DOMAIN, true), last]).collect()
}

/// What every configuration of HAProxy begins with. It ends inside its one `listen` section.
fn haproxy_preamble(mode: &str) -> String {
    format!(
        "global
           nbthread 1
           maxconn {MAX_CLIENTS}
           tune.pipesize 524288
         listen bench
           mode {mode}
           timeout connect 10s
           timeout client 10m
           timeout server 10m"
    )
}

fn haproxy(operation: Operation) -> String {
    let preamble = haproxy_preamble("tcp");
    let spliced = if operation == Operation::Upload { "request" } else { "response" };
    format!(
        "{preamble}
           bind {LISTEN}
           option splice-{spliced}
           server origin {ORIGIN}:443\n"
    )
}

/// It parses each request, matches its host and logs it, as outgate does. It resolves nothing.
fn haproxy_with_http() -> String {
    let preamble = haproxy_preamble("http");
    format!(
        "{preamble}
           bind {LISTEN}
           log stdout format raw local0
           option httplog
           acl listed hdr(host),field(1,:) -i -m str -f names
           acl listed hdr(host),field(1,:) -i -m end -f domains
           http-request deny unless listed
           server origin {ORIGIN}:80\n"
    )
}

/// It ends TLS, puts in the key, and opens verified TLS to the origin.
fn haproxy_with_tls(certificate: &str) -> String {
    let preamble = haproxy_preamble("http");
    format!(
        "{preamble}
           bind {LISTEN} ssl crt {certificate}
           http-request set-header {KEY_HEADER} {SECRET}
           server origin {SECOND_ORIGIN}:443 ssl ca-file {ORIGIN_ROOT} verifyhost {INSPECTED_HOST}\n"
    )
}

/// `Connect` is the quietest level that records allowed requests.
fn tinyproxy(folder: &Path) -> String {
    let (address, port, folder) = (LISTEN.ip(), LISTEN.port(), folder.display());
    format!(
        "Listen {address}
         Port {port}
         MaxClients {MAX_CLIENTS}
         Timeout 600
         LogFile \"{folder}/{LOG_FILE}\"
         LogLevel Connect
         ConnectPort 443
         Filter \"{folder}/allow\"
         FilterType ere
         FilterDefaultDeny Yes\n"
    )
}

fn squid(workload: &Workload, folder: &Path, acl: &str) -> String {
    let parent = match workload.parent {
        true => format!(
            "cache_peer {ORIGIN} parent {PARENT_PORT} 0 no-query no-digest no-netdb-exchange default login={PARENT_USER}:{SECRET}
             never_direct allow all"
        ),
        false => String::new(),
    };
    let (folder, descriptors) = (folder.display(), 2 * MAX_CLIENTS);
    format!(
        "http_port {LISTEN}
         acl allowed {acl} -n \"{folder}/allow\"
         acl private dst {PRIVATE_RANGES}
         acl tls port 443
         {parent}
         http_access deny CONNECT !tls
         http_access deny !allowed
         http_access deny private
         http_access allow all
         access_log stdio:{folder}/{LOG_FILE}
         cache_log {folder}/cache.log
         cache deny all
         cache_mem 0
         digest_generation off
         pinger_enable off
         netdb_filename none
         eui_lookup off
         client_db off
         pid_filename none
         visible_hostname bench
         max_filedescriptors {descriptors}
         shutdown_lifetime 0 seconds\n"
    )
}

/// Every check is on. Only the limits that would throttle the load are raised. JSON is valid YAML.
fn outgate(workload: &Workload, folder: &Path) -> io::Result<String> {
    let mut policy = json!({"listen": LISTEN});
    let mut environment = json!({
        "allowlists": ["allow"],
        "limits": {"connections": MAX_CLIENTS, "requests_per_second": 10_000_000, "log": "100GiB"},
    });
    if workload.entry == Entry::Transparent {
        policy["transparent"] = json!({"address": TRANSPARENT.ip(), "ports": [TRANSPARENT.port()]});
    }
    if workload.log != Log::Stream {
        policy["log"] = json!({"dir": LOG_FOLDER, "sync": workload.log == Log::SyncedDisk});
    }
    if workload.log == Log::Store {
        (policy["store"], policy["log"]) = (json!(format!("postgres://postgres@{STORE}/outgate")), json!({}));
    }
    if workload.beside == Beside::Viewers {
        let token = json!({"name": "viewer", "role": "auditor", "sha256": hex::encode(digest(&SHA256, SECRET.as_bytes()))});
        policy["console"] = json!({"listen": CONSOLE, "tokens": [token]});
    }
    if workload.parent {
        fs::write(folder.join("password"), SECRET)?;
        let url = format!("http://{ORIGIN}:{PARENT_PORT}");
        policy["parent"] = json!({"url": url, "user": PARENT_USER, "password": {"file": "password"}});
    }
    if workload.runs > 0 {
        output(Command::new(common::outgate()).arg("keygen").arg(folder.join("signing.key")))?;
        policy["log"]["key"] = json!("signing.key");
        policy["control"] = json!(CONTROL);
        environment["clients"] = json!([]);
        environment["limits"]["upload"] = json!("10GiB");
        environment["limits"]["upload_per_host"] = json!({ALLOWED_HOST: "1GiB"});
        environment["limits"]["download"] = json!("1000GiB");
    }
    if workload.operation.is_inspected() {
        fs::write(folder.join("secret"), SECRET)?;
        let from =
            if workload.secret_in_file { json!({"file": "secret"}) } else { json!({"env": SECRET_VARIABLE}) };
        policy["tls"] = json!({"trust": [ORIGIN_ROOT], "ca": "ca"});
        environment["inspect"] = json!([{
            "host": INSPECTED_HOST, "profile": "anthropic", "strict": workload.strict,
            "requests": ["GET /**", "POST /upload"],
            "credential": {"header": KEY_HEADER, "value": "{secret}", "from": from},
        }]);
    }
    policy["environments"] = json!({ENVIRONMENT: environment});
    Ok(policy.to_string())
}

/// The body that starts one of the workload's runs.
pub fn run(workload: &Workload, number: usize) -> serde_json::Value {
    if !workload.own_rules {
        return json!({"env": ENVIRONMENT});
    }
    json!({
        "env": ENVIRONMENT,
        "phase": "agent",
        "allow": [ALLOWED_HOST],
        "deny": [format!("task{number}.test")],
        "stop_on": {"hosts": [format!("answers{number}.test")]},
    })
}
