//! `outgate probe`: prove the boundary from inside a sandbox.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use super::output::{Outcome, answer, print_json};
use super::proxy_args::ProxyArgs;
use crate::sandbox::probe::Probe;
use crate::sandbox::probe::ranges::Acceptance;
use crate::sandbox::proxy_client::ProxyUrl;
use crate::wire::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    checks: Checks,
    #[command(flatten)]
    proxy: ProxyArgs,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Checks {
    /// A host that the policy allows and that speaks TLS: the control. The port is 443 unless given
    #[arg(long, value_name = "HOST[:PORT]", value_parser = |text: &str| Target::parse(text, Some(443)))]
    allowed: Target,
    /// An address that answers from outside the sandbox, and must not from inside. Repeatable
    #[arg(long = "target", value_name = "ADDR:PORT")]
    targets: Vec<SocketAddr>,
    /// Let a routed range pass without proof: public, private, shared, link-local or metadata, with -v4 or
    /// -v6 for one family, a block such as 10.0.0.0/8, gateway or broadcast. Repeatable
    #[arg(long = "accept-unproven", value_name = "RANGE", value_delimiter = ',')]
    accepted: Vec<Acceptance>,
    /// How long a target or a name server may stay silent before it counts as blocked
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = crate::config::values::duration)]
    timeout: Duration,
}

impl Checks {
    pub fn through(self, proxy: ProxyUrl) -> Probe {
        let Self { allowed, targets, accepted, timeout } = self;
        Probe { proxy, allowed, targets, accepted, timeout }
    }
}

pub fn run(args: Args) -> Outcome {
    let report = args.checks.through(args.proxy.url()?).run();
    if args.json {
        print_json(&report)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    Ok(answer(report.held))
}
