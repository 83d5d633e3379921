//! A replica's connections. Each kind of work has its own, so that a statement which waits for a lock holds up no
//! other kind. A connection is made when it is first needed, and again after any failure.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::config::TargetSessionAttrs;

use super::connection::{Connector, Parameters, Session};
use super::error::{self, PostgresError};
use super::schema;
use crate::config::store::StoreSettings;
use crate::store::fleet::PATIENCE;
use crate::store::fleet::database::{DatabaseError, Result};

/// The leases rely on this isolation level. Promise 3, that traffic is recorded first, relies on a commit reaching
/// the disk. Planning a statement costs more than running it, so each is planned once. That plan must use the indexes
/// even if the tables are still small, and a scan that cannot be avoided then looks dear enough to be compiled.
const SETTINGS: &str = "set default_transaction_isolation = 'read committed';
    set plan_cache_mode = force_generic_plan; set enable_seqscan = off; set jit = off;
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

pub struct Postgres {
    pub(super) connector: Connector,
    lanes: [Slot; 5],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Heartbeat,
    Following,
    /// The log and the leases, which traffic waits for.
    Traffic,
    Changes,
    Chores,
}

#[derive(Default)]
struct Slot {
    session: Mutex<Option<Arc<Session>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Postgres {
    /// Checks that the server suits a replica, and makes or migrates the schema.
    pub async fn open(mut settings: StoreSettings) -> std::result::Result<Self, PostgresError> {
        for host in &mut settings.hosts {
            host.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        let connector = Connector::new(settings)?;
        schema::migrate(&connector).await?;
        Ok(Self { connector, lanes: Default::default() })
    }

    pub(super) async fn query(
        &self,
        lane: Lane,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>> {
        self.query_within(PATIENCE, lane, sql, parameters).await
    }

    pub(super) async fn query_within(
        &self,
        time: Duration,
        lane: Lane,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>> {
        let unsent = |error: PostgresError| DatabaseError::Refused(error.to_string());
        let connecting = timeout(PATIENCE, self.session(lane)).await;
        let session = connecting.unwrap_or(Err(PostgresError::Silent)).map_err(unsent)?;
        let asking = async {
            let prepared = session.within(PATIENCE, session.prepare(sql)).await;
            let statement =
                prepared.ok_or(PostgresError::Silent).and_then(|prepared| Ok(prepared?)).map_err(unsent)?;
            let answer = session.within(time, session.client.query(&statement, parameters)).await;
            answer.ok_or_else(DatabaseError::silent)?.map_err(error::outcome_of)
        };
        asking.await.inspect_err(|error| self.drop_after(error, lane, &session))
    }

    /// The server may have gone, or have become a standby. The idle connections would each take as long again to
    /// find that out, so they go with those that are always in use.
    fn drop_after(&self, error: &DatabaseError, lane: Lane, session: &Arc<Session>) {
        if matches!(error, DatabaseError::Late | DatabaseError::Fenced) {
            return;
        }
        let was_current =
            self.lanes[lane as usize].session.lock().take_if(|held| Arc::ptr_eq(held, session)).is_some();
        session.abort();
        if was_current
            && matches!(lane, Lane::Heartbeat | Lane::Following)
            && !matches!(error, DatabaseError::Rewound)
        {
            self.lanes
                .iter()
                .filter_map(|slot| slot.session.lock().take())
                .for_each(|session| session.abort());
        }
    }

    async fn session(&self, lane: Lane) -> std::result::Result<Arc<Session>, PostgresError> {
        let slot = &self.lanes[lane as usize];
        let _connecting = slot.connecting.lock().await;
        if let Some(session) = slot.session.lock().as_ref().filter(|session| !session.client.is_closed()) {
            return Ok(session.clone());
        }
        let session = self.connector.connect().await?;
        let listen = if lane == Lane::Following { "; listen outgate" } else { "" };
        session.client.batch_execute(&format!("{SETTINGS}{listen}")).await?;
        Ok(slot.session.lock().insert(session.into()).clone())
    }
}
