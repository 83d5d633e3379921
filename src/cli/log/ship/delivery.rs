//! Getting a batch to the collector, and finding the records in it that the collector will not take.

use serde_json::Value;

use super::collector::{Answer, Collector};
use crate::report::otlp;

/// A record as the collector takes it, and as the log has it.
pub struct Record {
    pub otlp: Value,
    pub line: String,
}

#[derive(Default)]
pub struct Delivery<'a> {
    pub taken: usize,
    /// These include every record that was not taken. A collector that drops some of a request does not say which.
    pub suspects: Vec<&'a Record>,
    /// This is what the collector last said of them.
    pub cause: String,
}

/// A request that is refused is halved, until each record that causes that stands alone.
pub fn deliver<'a>(collector: &Collector, batch: &'a [Record]) -> Result<Delivery<'a>, String> {
    let mut delivery = Delivery::default();
    let mut parts = vec![batch];
    while let Some(part) = parts.pop() {
        let records: Vec<_> = part.iter().map(|record| &record.otlp).collect();
        let (dropped, cause) = match collector.send(&otlp::request(&records))? {
            Answer::Taken => {
                delivery.taken += part.len();
                continue;
            }
            Answer::Refused(_) if part.len() > 1 => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
                continue;
            }
            Answer::Refused(cause) => (1, cause),
            Answer::Dropped(dropped, cause) => (dropped, cause),
        };
        delivery.taken += part.len().saturating_sub(dropped);
        delivery.suspects.extend(part);
        delivery.cause = cause;
    }
    Ok(delivery)
}
