//! The text of a first policy.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::discover::Registry;
use crate::report::Suggestion;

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
    # Built-in lists, such as [github, anthropic]. `outgate presets` names them all.
    presets: []

    # Your own hosts, on ports 80 and 443 unless a rule names one: api.example.com, '*.example.com',
    # git.example.com:8443, or for SSH and databases {host: git.example.com, ports: [22], raw: true}.
";

const INSPECT: &str = "
    # Hosts that may be used for one job and nothing else. outgate opens their TLS, and `exec` has the sandbox trust it.
    # For example: {host: api.anthropic.com, profile: anthropic, strict: true}
";

const TAIL: &str = "
    # A host here is refused whatever allows it.
    deny: []

    # An allowed host can take data as well as give it. A budget bounds how much can leave in one run.
    # limits: {upload: 50MiB}

    # What the flags of `exec` would say. With `home: project`, caches and installed tools last from run to run.
    # sandbox: {home: project, hide: [.env], pass_env: [CI]}

  # Another environment, which `exec` chooses in these folders:
  # shop: {projects: [~/work/shop], presets: [github], sandbox: {publish: [3000]}}
";

/// `registries` is `None` if they were not looked for.
pub fn policy(registries: Option<&[Registry]>, now: Timestamp) -> String {
    let (hint, registries) = match registries {
        None => ("    # `outgate init --registries` finds those of your npm, pip, cargo and apt.\n", &[][..]),
        Some(registries) => ("", registries),
    };
    let (allowed, inspected) = rules(registries);
    let list = |key, items: String| {
        if items.is_empty() { format!("    {key}: []\n") } else { format!("    {key}:\n{items}") }
    };
    [
        HEAD,
        hint,
        &list("allow", allowed),
        INSPECT,
        &list("inspect", inspected),
        &exceptions(registries, now),
        TAIL,
    ]
    .concat()
}

/// The items of `allow` and of `inspect`. An entry has one profile, so a host that several managers use is only allowed.
fn rules(registries: &[Registry]) -> (String, String) {
    let mut seen = HashSet::new();
    let mut allowed = String::new();
    let mut inspected = String::new();
    for Registry { manager, profile, base, finished, rules, .. } in registries {
        let doubt = if *finished { "" } else { ", which did not get its package and may need more" };
        for Suggestion { rule, host, .. } in rules.iter().filter(|suggestion| seen.insert(&suggestion.rule)) {
            if registries
                .iter()
                .flat_map(|registry| &registry.rules)
                .filter(|other| other.host == *host)
                .count()
                > 1
            {
                allowed += &format!("      - {:34}  # {manager} and others{doubt}\n", format!("'{rule}'"));
            } else {
                let base = base
                    .as_ref()
                    .map(|base| format!(", base: '{}'", base.replace('\'', "''")))
                    .unwrap_or_default();
                inspected += &format!(
                    "      - {{host: '{rule}', profile: {profile}{base}, strict: true}}  # {manager}{doubt}\n"
                );
            }
        }
    }
    (allowed, inspected)
}

/// Writes the exceptions as comments, since only the operator may open an inside address.
fn exceptions(registries: &[Registry], now: Timestamp) -> String {
    let mut seen = HashSet::new();
    let mut text = String::new();
    let expires = Offset::UTC.to_datetime(now + YEAR).date();
    for Registry { manager, inside, .. } in registries {
        for group in inside.iter().filter(|group| seen.insert(group.target())) {
            let host = group.destination.to_string();
            // An address that was asked for as such is its own.
            let addresses =
                if group.addresses.is_empty() { host.clone() } else { group.addresses.text("', '") };
            text += &format!(
                "    #  - {{host: '{host}', ports: [{}], addresses: ['{addresses}'],\n    \
                 #     owner: YOUR-NAME, reason: the registry of {manager}, expires: {expires}}}\n",
                group.ports.text(", ")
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
