//! A tunnel, without its sockets. It takes the request path's steps with the replica's own log, term and leases.
//! In place of the sweep, it looks at its run before each transfer.

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use outgate::audit::record::{Decision, Grounds, Transfer};
use outgate::audit::{self, Event};
use outgate::net::Direction;
use outgate::state::{Identity, Run};
use outgate::store::{Budget, Budgets, Counter, Credentials};
use outgate::wire::{Host, Reason, Verdict};
use tokio::time::{sleep, timeout};

use crate::checks;
use crate::history::{self, Shared};
use crate::node::{BUDGET, ENVIRONMENT, Node};

const PIECE: usize = 1500;
const PAUSE: Duration = Duration::from_millis(400);

pub struct Tunnel {
    pub node: Arc<Node>,
    pub history: Shared,
    pub credentials: Credentials,
    pub pieces: usize,
    /// Only a grant allows its host.
    pub needs_grant: bool,
    pub number: u16,
}

impl Tunnel {
    pub async fn run(self) {
        let proxy = &self.node.controller.proxy;
        let client = SocketAddr::from((Ipv4Addr::LOCALHOST, 1));
        let Ok(Identity::Run(run)) = proxy.runs.identify(Some(&self.credentials), client.ip()) else {
            return;
        };
        if !self.is_allowed(&run) {
            return;
        }
        if proxy.journal.is_failing() {
            return run.account.suppress(Reason::LogUnavailable, None);
        }
        let host: Host = "ok.example.test".parse().unwrap();
        let name = self.node.replica.name();
        let Ok((id, receipt)) = run.chain.decide(&Decision {
            env: Some(ENVIRONMENT),
            phase: None,
            client,
            method: None,
            host: Some(&host),
            port: Some(self.number),
            verdict: Verdict::Allow,
            reason: Reason::Allowed,
            grounds: Grounds::default(),
            policy: "",
        }) else {
            return;
        };
        let bytes_up = if run.chain.commit(receipt).await.is_ok() { self.send(&run, &name).await } else { 0 };
        let close = Transfer {
            id,
            host: &host,
            port: self.number,
            bytes_up,
            bytes_down: 0,
            packages: None,
            duration_ms: Some(0),
            reason: Some(Reason::Closed),
            limit: None,
            offered: None,
            scrubbed: false,
        };
        run.chain.append(Event::Close(&close)).unwrap();
    }

    async fn send(&self, run: &Run, replica: &str) -> u64 {
        let budgets = Budgets(vec![Budget { counter: Counter::Up, bytes: BUDGET }]);
        let mut sent = 0;
        for _ in 0..self.pieces {
            let transfer = poll_fn(|cx| {
                if !self.is_allowed(run) || !run.chain.may_carry() || *self.node.replica.name() != *replica {
                    return Poll::Ready(Err(Reason::Closed));
                }
                run.account.quota.spend(cx.waker(), &budgets, Direction::Up, PIECE, &mut |bytes| {
                    checks::bytes_leave(
                        &mut self.history.lock(),
                        run.id().as_str(),
                        self.number,
                        self.needs_grant,
                        bytes as u64,
                    );
                    Poll::Ready(Ok(bytes))
                })
            });
            match timeout(PAUSE, transfer).await {
                Ok(Ok(bytes)) => sent += bytes as u64,
                Ok(Err(Reason::OverLimit(_))) => {
                    self.history.lock().meet(history::BUDGET_SPENT);
                    break;
                }
                Ok(Err(_)) => break,
                Err(_) => continue,
            }
            sleep(PAUSE).await;
        }
        sent
    }

    fn is_allowed(&self, run: &Run) -> bool {
        run.is_live(audit::now())
            && !self.node.controller.proxy.runs.is_suspended(ENVIRONMENT)
            && (!self.needs_grant || run.with_grants(|grants| !grants.is_empty()))
    }
}
