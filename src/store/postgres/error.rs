//! Why PostgreSQL could not be used. No variant quotes a password.

use std::error::Error;

use tokio_postgres::error::{Severity, SqlState};

use crate::policy::inspect::Source;
use crate::store::error::DatabaseError;
use crate::wire::text::printable;

/// The schema's functions raise these.
const REWOUND: &str = "OG001";
const FENCED: &str = "OG002";

const POOLER: &str = "a pooler in transaction mode stands before the store, and outgate needs sessions of its own; \
                      connect to PostgreSQL directly, or set the pooler to session mode";

#[derive(Debug, thiserror::Error)]
pub enum PostgresError {
    #[error("the store failed: {}", describe(.0))]
    Postgres(#[from] tokio_postgres::Error),
    #[error("the store did not answer in time")]
    Silent,
    #[error("{POOLER}")]
    Pooler,
    #[error("the store runs PostgreSQL {0}, and outgate needs 13 or later")]
    TooOld(String),
    #[error("no password for the store from {0}: {1}")]
    Password(Source, std::io::Error),
    #[error("the store's `{0}`: {1}")]
    Tls(&'static str, String),
    #[error("this database has no outgate schema; check its name, or start `outgate serve` on it")]
    NoSchema,
    #[error("the store's schema has version {0}, which this outgate cannot use; use a newer one")]
    Newer(i32),
    #[error("the store holds a row that this outgate cannot read: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Tells what became of a statement that was sent. Only an error of the statement itself shows that it had no effect.
pub(super) fn outcome_of(error: tokio_postgres::Error) -> DatabaseError {
    let refusal = error.as_db_error().filter(|refusal| refusal.parsed_severity() == Some(Severity::Error));
    match refusal.map(|refusal| refusal.code()) {
        Some(code) if code.code() == REWOUND => DatabaseError::Rewound,
        Some(code) if code.code() == FENCED => DatabaseError::Fenced,
        Some(&SqlState::LOCK_NOT_AVAILABLE) => DatabaseError::Late,
        Some(_) => DatabaseError::Refused(PostgresError::from(error).to_string()),
        None => DatabaseError::Unanswered(PostgresError::from(error).to_string()),
    }
}

/// Gives the cause of an error, with advice. tokio-postgres's own message is only a heading, such as "db
/// error".
fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(&(SqlState::DUPLICATE_PSTATEMENT | SqlState::UNDEFINED_PSTATEMENT)) = error.code() {
        return POOLER.into();
    }
    let cause = match error.as_db_error() {
        Some(refusal) => refusal.message().to_owned(),
        None => error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
    };
    let advice = match &cause {
        cause if cause.contains("client certificate") => {
            "; name one with `sslcert=FILE&sslkey=FILE` in the URL"
        }
        cause if cause.contains("not valid for name") => {
            "; connect by a name that it has, or check only its issuer with `sslmode=verify-ca&sslrootcert=FILE`"
        }
        cause if cause.contains("certificate") => "; name its root with `?sslrootcert=FILE` in the URL",
        cause if cause.contains("support TLS") => "; turn it on there, or add `?sslmode=disable` to the URL",
        cause if cause.contains("password") => "; give it under `store.password`, or in PGPASSWORD",
        cause if cause.contains("does not allow writes") => {
            "; it is a standby, so name the primary in the URL too"
        }
        _ => "",
    };
    format!("{}{advice}", printable(&cause))
}
