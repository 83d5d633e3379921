//! `outgate fence`: leave a network namespace no way out but to the proxy.

use std::io;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::{Failure, Outcome};
use crate::sandbox::fence::{self, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// The proxy's IPv4 address. With a port, only that TCP port stays open
    #[arg(required = true, value_name = "ADDR[:PORT]")]
    exits: Vec<Exit>,
    /// Put this name server first in the container's /etc/resolv.conf. It must be an ADDR without a port
    #[arg(long, value_name = "ADDR")]
    dns: Option<Ipv4Addr>,
    /// Then wait for SIGTERM or SIGINT, so that containers can join this one's network
    #[arg(long)]
    hold: bool,
}

pub fn run(Args { exits, dns, hold }: Args) -> Outcome {
    if let Some(server) = dns
        && !exits.iter().any(|exit| exit.address == server && exit.port.is_none())
    {
        return Err(Failure::usage(format_args!(
            "--dns {server} would be fenced off; add {server} with no port"
        )));
    }
    fence::raise(&exits, dns).map_err(Failure::no)?;
    let exits: Vec<_> = exits.iter().map(Exit::to_string).collect();
    let announce = || info!("fenced: only {} can be reached", exits.join(", "));
    if hold {
        wait_for_signal(announce)
            .map_err(|error| Failure::no(format_args!("cannot handle signals: {error}")))?;
    } else {
        announce();
    }
    Ok(ExitCode::SUCCESS)
}

/// A container's first process ignores every signal that it has no handler for.
fn wait_for_signal(when_listening: impl FnOnce()) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        when_listening();
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}
