//! `outgate probe`: prove the boundary from inside a sandbox.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use super::output::{answer, print_json};
use super::{Failure, Outcome};
use crate::sandbox::probe::Probe;
use crate::sandbox::probe::ranges::Acceptance;
use crate::wire::Target;

const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];

#[derive(clap::Args)]
pub struct Args {
    /// A host that the policy allows and that speaks TLS: the control. The port is 443 unless given
    #[arg(long, value_name = "HOST[:PORT]", value_parser = |text: &str| Target::parse(text, Some(443)))]
    allowed: Target,
    /// The proxy [default: $https_proxy or $http_proxy, in either case]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// An address that answers from outside the sandbox, and must not from inside. Repeatable
    #[arg(long = "target", value_name = "ADDR:PORT")]
    targets: Vec<SocketAddr>,
    /// Let a routed range pass without proof: public, private, shared, link-local or metadata, with -v4 or
    /// -v6 for one family, a block such as 10.0.0.0/8, or gateway. Repeatable
    #[arg(long = "accept-unproven", value_name = "RANGE", value_delimiter = ',')]
    accepted: Vec<Acceptance>,
    /// How long a target or a name server may stay silent before it counts as blocked
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = crate::config::values::duration)]
    timeout: Duration,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let from_variables =
        || PROXY_VARIABLES.iter().filter_map(|name| std::env::var(name).ok()).find(|url| !url.is_empty());
    let url = (args.proxy.or_else(from_variables))
        .ok_or_else(|| Failure::usage("no proxy is known: give --proxy URL, or set https_proxy"))?;
    // Parsed here and not by clap, whose error would repeat the URL and the token in it.
    let proxy = url.parse().map_err(Failure::usage)?;
    let probe = Probe {
        proxy,
        allowed: args.allowed,
        targets: args.targets,
        accepted: args.accepted,
        timeout: args.timeout,
    };

    let report = probe.run();
    if args.json {
        print_json(&report)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    Ok(answer(report.held))
}
