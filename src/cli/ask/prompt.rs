//! `outgate ask` alone: each question as it comes, and one key for its answer.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios};

use super::answer::{allow, check_list, deny, hints, outcome, target};
use crate::cli::control_args::{ControlArgs, warn_of_unconfirmed};
use crate::cli::{Failure, Outcome};
use crate::control::messages::{Allow, QuestionList, QuestionState};
use crate::server::api::client::Client;

const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// Keys from before a question was shown were not meant for it, and are dropped.
const SETTLE: Duration = Duration::from_millis(150);
const TTL: &str = "15m";
/// The keys `q`, Ctrl-C and Ctrl-D quit.
const QUIT: [u8; 3] = [b'q', 3, 4];

/// The terminal, set to give each key at once. Dropping it restores the modes.
struct Keyboard(Termios);

pub fn run(control: &ControlArgs, list: Option<&Path>) -> Outcome {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(
            "`outgate ask` needs a terminal; in a script, use `ask list --json`, `ask allow` and `ask deny`",
        ));
    }
    if let Some(list) = list {
        check_list(list)?;
    }
    let keyboard = Keyboard::take()?;
    let mut out = io::stdout();
    let keys = format!(
        "[y] yes  [o] once  [t] for {TTL}  {}[n] no  [l] later",
        if list.is_some() { "[s] yes, and save  " } else { "" }
    );
    writeln!(out, "Waiting for questions. q quits.")?;
    let mut shown = None::<String>;
    let mut put_off = HashSet::new();
    loop {
        let mut open = open_questions(control)?;
        put_off.retain(|id| open.iter().any(|(_, question)| question.id == *id));
        open.retain(|(_, question)| !put_off.contains(&question.id));
        if shown.take_if(|id| open.iter().all(|(_, question)| question.id != *id)).is_some() {
            writeln!(out, "  It was answered elsewhere, or its time ran out.")?;
        }
        let current = open.iter().find(|(_, question)| shown.as_ref().is_none_or(|id| question.id == *id));
        if let Some((_, question)) = current.filter(|_| shown.is_none()) {
            keyboard.settle()?;
            writeln!(out, "\n\x07{} asks for {}", question.run, target(question))?;
            let keys = if question.hints.downloads_only {
                format!("[d] downloads only  {keys}")
            } else {
                keys.clone()
            };
            hints(question).iter().chain([&keys]).try_for_each(|line| writeln!(out, "  {line}"))?;
            shown = Some(question.id.clone());
        }
        let (key, (proxy, QuestionState { id, hints, .. })) = match (keyboard.key()?, current) {
            (Some(key), _) if QUIT.contains(&key) => return Ok(ExitCode::SUCCESS),
            (Some(key), Some(current)) => (key, current),
            _ => continue,
        };
        let answered = match key {
            b'd' if hints.downloads_only => {
                allow(proxy, id, &Allow { downloads_only: true, ..Allow::default() }, None)
            }
            b'y' => allow(proxy, id, &Allow::default(), None),
            b'o' => allow(proxy, id, &Allow { once: true, ..Allow::default() }, None),
            b't' => allow(proxy, id, &Allow { ttl: Some(TTL.into()), ..Allow::default() }, None),
            b's' if list.is_some() => allow(proxy, id, &Allow::default(), list),
            b'n' => deny(proxy, id),
            b'l' => {
                put_off.extend(shown.take());
                continue;
            }
            _ => continue,
        };
        shown = None;
        match answered {
            Ok(answered) => {
                warn_of_unconfirmed(&answered);
                writeln!(out, "  {}", outcome(&answered.reply, key == b'o'))?;
            }
            Err(failure) => drop(failure.report()),
        }
    }
}

/// Lists the open questions, the oldest first.
fn open_questions(control: &ControlArgs) -> Result<Vec<(Client, QuestionState)>, Failure> {
    let mut open = Vec::new();
    for (proxy, list) in control.gather::<QuestionList>("/v1/questions")? {
        open.extend(list.requests.into_iter().map(|question| (proxy.clone(), question)));
    }
    open.sort_by_key(|(_, question)| question.asked);
    Ok(open)
}

impl Keyboard {
    fn take() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut modes = before.clone();
        // Ctrl-C comes as a key, so that the modes are restored after it too.
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        termios::tcsetattr(io::stdin(), OptionalActions::Flush, &modes)?;
        Ok(Self(before))
    }

    fn settle(&self) -> io::Result<()> {
        std::thread::sleep(SETTLE);
        Ok(termios::tcflush(io::stdin(), QueueSelector::IFlush)?)
    }

    /// Reads a key, or gives `None` if none comes soon. A terminal that has closed gives the key that quits.
    fn key(&self) -> io::Result<Option<u8>> {
        let stdin = io::stdin();
        let mut key = [QUIT[0]];
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&LOOK_EVERY))? == 0 {
            return Ok(None);
        }
        rustix::io::read(&stdin, &mut key)?;
        Ok(Some(key[0].to_ascii_lowercase()))
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
