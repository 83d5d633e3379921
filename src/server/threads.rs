//! The threads of a proxy, which are started before it serves and never given back.
//!
//! A sandbox may share its cap on processes with outgate, and fill it. tokio panics if it can start no thread
//! for blocking work and has none. If it has some, the work waits for one of them.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::runtime::{Builder, Runtime};

/// With this many threads, a write to a stalled log and a reload still leave some for the control API.
const FOR_BLOCKING_WORK: usize = 4;

/// Without a number of `workers`, there is one for each core.
pub fn start_runtime(workers: Option<usize>) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().thread_keep_alive(Duration::MAX);
    if let Some(workers) = workers {
        builder.worker_threads(workers);
    }
    let start = || builder.build().inspect(start_blocking_threads);
    catch_unwind(AssertUnwindSafe(start)).unwrap_or_else(|_| {
        Err(io::Error::other(
            "the limit on processes is reached; raise `ulimit -u`, or the cgroup's pids.max",
        ))
    })
}

/// Makes the runtime start its blocking threads now. No task can end until all are spawned, so each gets a
/// new thread.
fn start_blocking_threads(runtime: &Runtime) {
    let gate = Arc::new(RwLock::new(()));
    let _closed = gate.write();
    for _ in 0..FOR_BLOCKING_WORK {
        let gate = gate.clone();
        runtime.spawn_blocking(move || drop(gate.read()));
    }
}
