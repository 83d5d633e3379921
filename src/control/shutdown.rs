//! Draining, and ending every chain.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::controller::Controller;
use crate::audit::{self, LogUnavailable, Totals, Why};
use crate::proxy::DrainState;
use crate::store::fleet::CHANGE_TIME;
use crate::wire::Reason;

/// How long connections get to write their records once a shutdown has cut them.
const CUT_TIME: Duration = Duration::from_millis(500);

impl Controller {
    /// Lets requests under way finish, and takes no new run or policy.
    pub fn drain(&self) {
        *self.drain.lock() = DrainState::Draining;
        self.sweep_all();
    }

    /// Returns once no connection is left.
    pub async fn drained(&self) {
        while self.proxy.connections() > 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Cuts every connection, ends every chain, and gives the totals of the process's own run. Live runs stay in the
    /// store, and go on at the next start.
    pub async fn shut_down(&self, why: Why) -> Result<Totals, LogUnavailable> {
        let proxy = &self.proxy;
        let reason = if why == Why::Shutdown { Reason::Shutdown } else { Reason::RunEnded };
        *self.drain.lock() = DrainState::CutAll(reason);
        self.sweep_all();
        let _after_commands = self.commands.write().await;
        // Each chain waits for its own open requests in any case.
        let _ = timeout(CUT_TIME, self.drained()).await;
        proxy.runs.live().iter().for_each(|run| self.end_if_tripped(run));
        let _ = timeout(CHANGE_TIME, self.store_unsaved()).await;
        for command in self.unsaved.list().iter().filter_map(|(_, withdrawal)| withdrawal.command()) {
            tracing::error!(
                "`{command}` was never stored, and ends with this process; give that command again"
            );
        }
        self.finish_runs().await;
        proxy.runs.flush();
        // The flush at the end reports what could not be written here.
        join_all(proxy.runs.live().iter().map(|run| run.end_chain(Why::Shutdown))).await;
        proxy.clients.flush(&proxy.process.chain, audit::now());
        let totals = proxy.process.end_chain(why).await?;
        proxy.journal.flush().await?;
        if let Err(error) = proxy.runs.store.end_process().await {
            tracing::warn!("the store was not told of this shutdown, and takes it for a crash: {error}");
        }
        Ok(totals)
    }
}
