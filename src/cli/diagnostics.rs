//! outgate's own messages, on standard error. They are not the log.

use std::fmt;
use std::io;

use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// How many messages wait for a stalled reader. Later ones are dropped.
const MAX_QUEUED: usize = 1024;

/// Formats a diagnostic as `outgate: warning: text`.
struct Plain;

/// Prints those of `least` importance and above.
pub fn print_directly(least: Level) {
    install(io::stderr, least);
}

/// Prints diagnostics from a thread, since the proxy's workers must not wait on standard error. Dropping the
/// guard flushes them.
pub fn print_in_background() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED).finish(io::stderr());
    install(writer, Level::INFO);
    // A panic's message can quote what a client sent.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!("a task panicked at {place}, which is a fault in outgate; the rest goes on");
    }));
    guard
}

fn install(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static, least: Level) {
    // Libraries' messages quote names and frames, so only ours pass.
    let ours = filter_fn(move |event| event.target().starts_with("outgate") && *event.level() <= least);
    let printer =
        tracing_subscriber::fmt::layer().event_format(Plain).with_writer(writer).log_internal_errors(false);
    tracing_subscriber::registry().with(ours.with_max_level_hint(least)).with(printer).init();
}

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        out.write_str(match *event.metadata().level() {
            Level::ERROR => "outgate: error: ",
            Level::WARN => "outgate: warning: ",
            _ => "outgate: ",
        })?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
