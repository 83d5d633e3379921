//! `outgate connect`: a ProxyCommand for ssh.

use std::io::{self, BufRead, Read, Write};
use std::net::Shutdown;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use super::output::{Failure, Outcome};
use super::proxy_args::ProxyArgs;
use crate::sandbox::proxy_client::ConnectReply;
use crate::wire::http::ResponseHead;
use crate::wire::{SSH_REFUSAL_BANNER, Target, text};

const MAX_EXPLANATION: u64 = 4096;
/// How long a refused ssh may take to hang up.
const MAX_HANG_UP: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The host: %h in a ProxyCommand
    host: String,
    /// The port: %p in a ProxyCommand
    port: u16,
    #[command(flatten)]
    proxy: ProxyArgs,
}

pub fn run(Args { host, port, proxy }: Args) -> Outcome {
    let target = Target::from_parts(&host, port).map_err(Failure::usage)?;
    let broken = |error| Failure::no(format_args!("no tunnel to {target}: {error}"));
    let (mut tunnel, reply) = proxy.url()?.connect(&target.to_string(), None).map_err(broken)?;
    if !(200..300).contains(&reply.status) {
        return Err(refusal(&target, &reply, tunnel));
    }
    let mut up = tunnel.get_ref().try_clone().map_err(broken)?;
    let (tell_ended, input_ended) = mpsc::channel();
    std::thread::spawn(move || {
        // If this side fails, the other one learns of it and says so.
        let _ = pass_on(&mut io::stdin().lock(), &mut up).and_then(|()| up.shutdown(Shutdown::Write));
        let _ = tell_ended.send(());
    });
    // Without a `raw` rule, the proxy refuses only after it has seen the first bytes.
    if let Ok(Some((head, len))) = ResponseHead::parse(tunnel.fill_buf().map_err(broken)?)
        && head.headers.all("proxy-status").any(|value| value.starts_with(b"outgate;"))
    {
        tunnel.consume(len);
        return Err(refusal(&target, &ConnectReply::of(&head), tunnel));
    }
    let is_refused = tunnel.buffer().starts_with(SSH_REFUSAL_BANNER);
    pass_on(&mut tunnel, &mut io::stdout().lock()).map_err(broken)?;
    if is_refused {
        // ssh sends its key exchange before it reads the reason. With nobody to take that, it says "Broken pipe".
        let _ = input_ended.recv_timeout(MAX_HANG_UP);
    }
    Ok(ExitCode::SUCCESS)
}

/// Each piece is flushed, since standard output would hold it back until a line ends.
fn pass_on(from: &mut impl BufRead, to: &mut impl Write) -> io::Result<()> {
    loop {
        let piece = from.fill_buf()?;
        if piece.is_empty() {
            return Ok(());
        }
        to.write_all(piece).and_then(|()| to.flush())?;
        let len = piece.len();
        from.consume(len);
    }
}

/// outgate sends its explanation in one piece with the head, so nothing more is waited for.
fn refusal(target: &Target, reply: &ConnectReply, rest: io::BufReader<impl Read>) -> Failure {
    let explanation = rest.buffer().take(MAX_EXPLANATION).lines().map_while(Result::ok);
    // Its first line only repeats the target and the code.
    let advice = explanation
        .skip(1)
        .filter(|_| reply.reason.is_some())
        .map(|line| format!("\n{}", text::printable(&line)));
    Failure::no(format_args!("the proxy refused {target}: {reply}{}", advice.collect::<String>()))
}
