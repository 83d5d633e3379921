//! Who gave a command.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The user at the other end of the control socket, or the name of a console's token. Records have it as `by`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Actor(Arc<str>);

impl Actor {
    pub fn named(name: &str) -> Self {
        Self(name.into())
    }

    pub fn of_user(uid: u32) -> Self {
        let user = uzers::get_user_by_uid(uid);
        Self::named(&user.map_or_else(|| format!("uid {uid}"), |user| user.name().to_string_lossy().into()))
    }

    /// Stands for outgate itself, when it acts on the clock, a signal or a changed file. The name is empty,
    /// so no user can pass for it.
    pub fn outgate() -> Self {
        Self::named("")
    }

    pub fn is_outgate(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
