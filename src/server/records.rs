//! One run's records, live or ended, as the API and the console hand them out.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::{Bytes, Frame};
use serde::Serialize;
use tokio::task::spawn_blocking;

use super::http::{Response, respond};
use super::logs::Logs;
use crate::audit::Journal;
use crate::audit::read::{Signatures, is_open};
use crate::report::export::Format;
use crate::report::summary::{Summary, Tally};
use crate::wire::RunId;

const PIECE: u64 = 256 << 10;

#[derive(Serialize)]
pub(super) struct RunSummary {
    run: RunId,
    /// This is the `why` of its end, and is `None` while its log is open.
    ended: Option<String>,
    #[serde(flatten)]
    summary: Summary,
}

pub(super) fn signatures_of(journal: &Journal) -> Signatures {
    journal.public_key().map_or(Signatures::AsNamed, |key| Signatures::Require(vec![key]))
}

pub(super) async fn summary(logs: Arc<Logs>, run: RunId) -> io::Result<RunSummary> {
    spawn_blocking(move || {
        let mut tally = Tally::default();
        let mut ended = None;
        let reading = logs.read_run(&run, Signatures::Ignore, &mut |entry| {
            tally.add(entry);
            if entry.ends_its_run() {
                ended = entry.fields().text("why");
            }
            Ok(())
        });
        let is_open = is_open(&reading.map_err(io::Error::other)?.chains);
        // A started run goes on after a restart of its proxy.
        ended.take_if(|why| is_open || why == "shutdown");
        Ok(RunSummary { run, ended, summary: tally.finish() })
    })
    .await?
}

/// The export is written whole before its first byte is sent, so that a failure cannot look like its end.
pub(super) async fn export(
    logs: Arc<Logs>,
    signatures: Signatures,
    run: RunId,
    format: Format,
) -> io::Result<Response> {
    let written = spawn_blocking(move || {
        let mut file = tempfile::tempfile()?;
        format.write(&mut file, |visit| logs.read_run(&run, signatures, visit).map_err(io::Error::other))?;
        file.rewind().map(|()| file)
    });
    let pieces = stream::try_unfold(written.await??, async |file| {
        let read = move || {
            let mut piece = Vec::new();
            (&file).take(PIECE).read_to_end(&mut piece)?;
            Ok((!piece.is_empty()).then(|| (Frame::data(Bytes::from(piece)), file)))
        };
        spawn_blocking(read).await?
    });
    // An export is never sent as HTML, since it would then run in the console's origin.
    Ok(respond(StatusCode::OK, "application/octet-stream", "").map(|_| StreamBody::new(pieces).boxed()))
}
