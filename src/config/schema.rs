//! The keys that each part of a policy file takes, and what to say about any other.

use super::diagnostic::closest;

/// A mapping with fixed keys.
pub struct Section {
    /// This completes the words "a key …" in a message.
    pub place: &'static str,
    pub keys: &'static [&'static str],
}

pub const TOP: Section = Section {
    place: "at the top level",
    keys: &[
        "version",
        "listen",
        "transparent",
        "advertise",
        "metrics",
        "control",
        "console",
        "store",
        "proxy_protocol",
        "kubernetes",
        "log",
        "dns",
        "tls",
        "parent",
        "timeouts",
        "block",
        "environments",
    ],
};
pub const TRANSPARENT: Section =
    Section { place: "under `transparent`", keys: &["address", "ports", "dns_port"] };
pub const CONSOLE: Section = Section { place: "under `console`", keys: &["listen", "tls", "tokens"] };
pub const CONSOLE_TLS: Section = Section { place: "under the console's `tls`", keys: &["cert", "key"] };
pub const TOKEN: Section = Section { place: "in a token of the console", keys: &["name", "role", "sha256"] };
pub const STORE: Section = Section { place: "under `store`", keys: &["url", "password"] };
pub const PROXY_PROTOCOL: Section = Section { place: "under `proxy_protocol`", keys: &["from"] };
pub const KUBERNETES: Section = Section {
    place: "under the top-level `kubernetes`",
    keys: &["listen", "audience", "api", "ca", "token"],
};
pub const PODS: Section =
    Section { place: "under an environment's `kubernetes`", keys: &["service_accounts", "ttl"] };
pub const LOG: Section =
    Section { place: "under `log`", keys: &["dir", "stdout", "key", "sync", "segment", "retain"] };
pub const DNS: Section = Section { place: "under `dns`", keys: &["servers", "hosts", "timeout"] };
pub const TLS: Section = Section { place: "under `tls`", keys: &["trust", "ca"] };
pub const PARENT: Section =
    Section { place: "under `parent`", keys: &["url", "user", "password", "bypass", "resolve", "by_name"] };
pub const PARENT_RULE: Section = Section { place: "in a rule under `parent`", keys: &["host", "ports"] };
pub const PASSWORD: Section = Section { place: "under `password`", keys: &["env", "file"] };
pub const TIMEOUTS: Section =
    Section { place: "under `timeouts`", keys: &["head", "connect", "drain", "drain_idle"] };
pub const ENVIRONMENT: Section = Section {
    place: "in an environment",
    keys: &[
        "clients",
        "listen",
        "mode",
        "ask",
        "grants",
        "ceiling",
        "stop_on",
        "presets",
        "allowlists",
        "allow",
        "deny",
        "background",
        "ports",
        "exceptions",
        "limits",
        "inspect",
        "packages",
        "kubernetes",
        "projects",
        "sandbox",
    ],
};
pub const SANDBOX: Section = Section {
    place: "under an environment's `sandbox`",
    keys: &["home", "read", "write", "hide", "pass_env", "publish", "host_ports", "agent", "image"],
};
pub const ASK: Section = Section { place: "under an environment's `ask`", keys: &["timeout", "notify"] };
pub const STOP_ON: Section = Section {
    place: "under an environment's `stop_on`",
    keys: &["hosts", "rules", "reasons", "refusals", "notify"],
};
pub const LIMITS: Section = Section {
    place: "under an environment's `limits`",
    keys: &[
        "connections",
        "requests_per_second",
        "idle",
        "log",
        "upload",
        "upload_per_host",
        "download",
        "misses",
    ],
};
pub const RULE: Section = Section { place: "in a rule under `allow`", keys: &["host", "ports", "raw"] };
pub const DENIAL: Section = Section { place: "in a rule under `deny`", keys: &["host", "ports"] };
pub const EXCEPTION: Section =
    Section { place: "in an exception", keys: &["host", "addresses", "ports", "owner", "reason", "expires"] };
pub const INSPECT: Section = Section {
    place: "in an `inspect` entry",
    keys: &[
        "host",
        "ports",
        "profile",
        "base",
        "strict",
        "allow_features",
        "requests",
        "deny",
        "background",
        "git",
        "graphql",
        "credential",
        "packages",
    ],
};
pub const PACKAGES: Section =
    Section { place: "under `packages`", keys: &["min_age", "before", "deny", "except", "record", "index"] };
pub const GRAPHQL: Section = Section { place: "under `graphql`", keys: &["mutations", "path"] };
pub const GIT: Section = Section { place: "under `git`", keys: &["fetch", "push", "protect", "lfs", "deny"] };
pub const CREDENTIAL: Section = Section {
    place: "under `credential`",
    keys: &["header", "value", "basic", "from", "variable", "stand_in", "timeout"],
};
pub const SOURCE: Section = Section { place: "under `from`", keys: &["env", "file", "command", "settings"] };

const ALL: &[&Section] = &[
    &TOP,
    &TRANSPARENT,
    &ENVIRONMENT,
    &LIMITS,
    &LOG,
    &DNS,
    &TLS,
    &PARENT,
    &TIMEOUTS,
    &RULE,
    &EXCEPTION,
    &INSPECT,
    &GIT,
    &GRAPHQL,
    &CREDENTIAL,
    &SOURCE,
    &ASK,
    &CONSOLE,
    &KUBERNETES,
    &PODS,
    &SANDBOX,
    &PACKAGES,
    &STOP_ON,
];

impl Section {
    /// The key that `written` spells, in any case.
    pub fn key(&self, written: &str) -> Option<&'static str> {
        self.keys.iter().copied().find(|key| key.eq_ignore_ascii_case(written))
    }

    /// `shown` is `written` as a message may show it.
    pub fn unknown(&self, written: &str, shown: &str) -> String {
        let elsewhere = ALL.iter().find(|section| section.key(written).is_some());
        let near = closest(written, self.keys.iter().copied());
        let fix = match (written.split_once(':'), near, elsewhere) {
            (Some((key, _)), ..) if self.key(key).is_some() => format!("put a space after `{key}:`"),
            (_, Some(key), None) => format!("did you mean `{key}`?"),
            (_, Some(key), Some(section)) => {
                format!("did you mean `{key}`? Otherwise it belongs {}", section.place)
            }
            (_, None, Some(section)) => format!("it belongs {}", section.place),
            (_, None, None) => format!("the keys here are {}", self.keys.join(", ")),
        };
        format!("unknown key {shown} {}; {fix}", self.place)
    }
}
