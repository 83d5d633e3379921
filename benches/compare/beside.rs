//! What runs beside the proxy in some workloads: its store, and the viewers of its console.

use std::io;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::io::AsyncWriteExt;

use crate::common::process::Family;
use crate::common::seal::Sealed;
use crate::common::wire;
use crate::proxies::{CONSOLE, PROCESS_RUN};
use crate::support::Postgres;
use crate::traffic::SECRET;

const VIEWERS: usize = 10;
/// What the page of one run fetches, and after how many milliseconds it does so again.
const PARTS: [(&str, u64); 4] =
    [("session", 1000), ("runs/RUN/state", 1000), ("runs/RUN/decisions", 400), ("runs/RUN/report", 2000)];

/// So far: the transactions that wrote, its CPU seconds, and the bytes of its log.
pub fn store_counters(store: &Postgres) -> io::Result<[f64; 3]> {
    let cpu = Family::of(store.pid())?.cpu_seconds()?;
    let row =
        store.sql("select pg_snapshot_xmax(pg_current_snapshot()), pg_total_relation_size('outgate.log')");
    let (commits, bytes) = row.trim().split_once('|').ok_or_else(|| io::Error::other("no counters"))?;
    Ok([commits.parse().map_err(io::Error::other)?, cpu, bytes.parse().map_err(io::Error::other)?])
}

/// Ends only if a request fails.
pub async fn view(sealed: Sealed) -> io::Result<()> {
    let poll = async |(part, every): (&str, u64)| -> io::Result<()> {
        let (mut stream, path) = (wire::connect(sealed, CONSOLE).await?, part.replace("RUN", PROCESS_RUN));
        loop {
            let mut reply = Vec::new();
            stream.write_all(format!("GET /parts/{path} HTTP/1.1\r\nHost: {CONSOLE}\r\nAuthorization: Bearer {SECRET}\r\n\r\n").as_bytes()).await?;
            let head_len = wire::expect_head(&mut stream, &mut reply, 200).await?;
            wire::read_body(&mut stream, &mut reply, head_len).await?;
            tokio::time::sleep(Duration::from_millis(every)).await;
        }
    };
    try_join_all(PARTS.repeat(VIEWERS).into_iter().map(poll)).await.map(drop)
}
