//! What the head alone decides.

use async_trait::async_trait;

use super::case::{Case, Finding, RequestJudge};
use crate::policy::Denial;
use crate::policy::inspect::Ruling;
use crate::wire::http::Headers;

pub struct Head;

#[async_trait]
impl RequestJudge for Head {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        limit_upgrade(&mut case.head.headers, matches!(case.ruling, Ruling::Allowed { websocket: true, .. }));
        if let Ruling::Allowed { rule, only_reads, .. } = *case.ruling {
            case.finding = Some(Finding { rule: rule.clone(), repository: None, writes: !only_reads });
        }
        Ok(())
    }
}

/// What follows an upgrade is not judged, so the origin is offered an allowed WebSocket and nothing else.
fn limit_upgrade(headers: &mut Headers, websocket: bool) {
    if !headers.contains("upgrade") {
        return;
    }
    headers.remove("upgrade");
    if websocket {
        headers.push("Upgrade", b"websocket");
    } else {
        headers.remove("connection");
    }
}
