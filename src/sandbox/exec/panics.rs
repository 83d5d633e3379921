//! A panic anywhere in outgate fails the run.
//!
//! `serve` goes on after one, for the sake of its other clients. Here there are none, and the task that died may
//! be the one that writes the log, cuts connections or hears `run stop`.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::time::Duration;

use super::error::Error;

/// How long the end of a run is waited for after a panic, which may have left it waiting for ever.
const PATIENCE: Duration = Duration::from_secs(5);

/// Where the first panic was. Its message is left out, since it can quote what the command sent.
static FIRST: OnceLock<String> = OnceLock::new();

/// Notes the panics of every thread from now on, and makes an error of one in `run` itself.
pub fn contain<T>(run: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    panic::set_hook(Box::new(|panic| {
        FIRST.get_or_init(|| panic.location().map(ToString::to_string).unwrap_or_default());
    }));
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(failure()))
}

pub fn check() -> Result<(), Error> {
    if FIRST.get().is_some() { Err(failure()) } else { Ok(()) }
}

/// Gives up on `work` some time after a panic.
pub async fn unless_stuck<T>(work: impl Future<Output = T>) -> Result<T, Error> {
    let mut work = std::pin::pin!(work);
    loop {
        let health = check();
        match tokio::time::timeout(PATIENCE, &mut work).await {
            Ok(done) => return Ok(done),
            Err(_) => health?,
        }
    }
}

fn failure() -> Error {
    let place = FIRST.get().map_or("an unknown place", String::as_str);
    Error::Unavailable(format!(
        "the run was ended because a task of outgate's panicked at {place}; this is a fault in outgate, so please report it"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_any_task_is_a_failure_that_quotes_nothing() {
        let usual_hook = panic::take_hook();
        let runtime = crate::server::start_runtime(Some(1)).unwrap();
        let in_a_task = contain(|| {
            let _ = runtime.block_on(runtime.spawn(async { panic!("secret") }));
            check()
        });
        let in_the_run = contain::<()>(|| panic!("secret"));
        panic::set_hook(usual_hook);

        for error in [in_a_task, in_the_run] {
            let text = error.unwrap_err().to_string();
            assert!(text.contains("panicked at src/") && !text.contains("secret"), "{text}");
        }
        assert!(runtime.block_on(unless_stuck(std::future::pending::<()>())).is_err());
    }
}
