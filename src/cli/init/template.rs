//! The text of a first policy.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::config::registries::login::Logins;
use crate::config::registries::settings::Settings;
use crate::config::registries::{Finding, Inside, entries};

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

const HEAD: &str = "\
# Which hosts a sandbox may reach. Everything else is refused.
#   outgate check              shows what this leaves open
#   outgate exec -- COMMAND    runs a command under it
# Add --config FILE to those unless this is ~/.config/outgate/policy.yaml.
version: 1

# If this machine reaches the internet only through another proxy:
# parent: {url: http://proxy.corp.example:3128}

environments:
  default:
    # Built-in lists, such as [github, npm, anthropic]. `outgate presets` names them all.
    presets: []

    # Your own hosts, on ports 80 and 443 unless a rule names one: api.example.com, '*.example.com',
    # git.example.com:8443, or for SSH and databases {host: git.example.com, ports: [22], raw: true}.
";

const INSPECT: &str = "
    # Hosts that may be used for one job and nothing else. outgate opens their TLS, and `exec` has the sandbox trust it.
    # For example: {host: api.anthropic.com, profile: anthropic, strict: true}
";

const TAIL: &str = "
    # The log names each package that comes in. None is younger than a day, where its registry gives dates.
    packages: {record: true, min_age: default}

    # A host here is refused whatever allows it.
    deny: []

    # An allowed host can take data as well as give it. A budget bounds how much can leave in one run.
    # limits: {upload: 50MiB}

    # What the flags of `exec` would say. With `home: project`, caches and installed tools last from run to run.
    # sandbox: {home: project, hide: [.env], pass_env: [CI]}

  # Another environment, which `exec` chooses in these folders:
  # shop: {projects: [~/work/shop], presets: [github], sandbox: {publish: [3000]}}
";

/// `found` is `None` if the registries were not looked for.
pub fn policy(found: Option<&[(Finding, Settings)]>, now: Timestamp) -> String {
    let found = found.unwrap_or_default();
    let inspected: String = found.iter().map(|(finding, settings)| inspected(finding, settings)).collect();
    let inspect = match inspected.is_empty() {
        true => "    # `outgate init --registries` writes entries for your npm, pip, cargo and apt.\n    inspect: []\n".into(),
        false => format!("    inspect:\n{inspected}"),
    };
    [HEAD, "    allow: []\n", INSPECT, &inspect, &exceptions(found, now), TAIL].concat()
}

fn inspected(Finding { kind, registries, gap, .. }: &Finding, settings: &Settings) -> String {
    let manager = kind.manager();
    let doubt = if gap.is_some() { ", which did not get its package and may need more" } else { "" };
    let indexes: Vec<_> = entries::indexes(registries).iter().map(|url| quoted(url.as_str())).collect();
    let mut text = String::new();
    for entry in entries::plan(registries, &Logins::of(settings)) {
        let keys = [
            Some(format!("host: {}, profile: {kind}", quoted(&entry.rule()))),
            (!entry.base.is_empty()).then(|| format!("base: {}", quoted(&entry.base))),
            Some("strict: true".into()),
            entry.has_login.then(|| format!("credential: {{from: {{settings: {manager}}}}}")),
            (!indexes.is_empty()).then(|| format!("packages: {{index: [{}]}}", indexes.join(", "))),
        ];
        text += &format!(
            "      - {{{}}}  # {manager}{doubt}\n",
            Vec::from_iter(keys.into_iter().flatten()).join(", ")
        );
    }
    text
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Writes the exceptions as comments, since only the operator may open an inside address.
fn exceptions(found: &[(Finding, Settings)], now: Timestamp) -> String {
    let mut seen = HashSet::new();
    let mut text = String::new();
    let expires = Offset::UTC.to_datetime(now + YEAR).date();
    for (Finding { kind, inside, .. }, _) in found {
        for Inside { target, address } in inside.iter().filter(|inside| seen.insert(&inside.target)) {
            text += &format!(
                "    #  - {{host: '{}', ports: [{}], addresses: ['{address}'],\n    \
                 #     owner: YOUR-NAME, reason: the registry of {}, expires: {expires}}}\n",
                target.host,
                target.port,
                kind.manager()
            );
        }
    }
    if text.is_empty() {
        return text;
    }
    format!(
        "\n    # These are inside addresses, which stay closed until you take the `#` off the lines below.\n    #exceptions:\n{text}"
    )
}
