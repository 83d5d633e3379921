//! The way to the run's log for the tasks that serve the network.

use std::sync::Arc;

use crate::audit::{Action, Chain, Event, LogUnavailable};

#[derive(Clone)]
pub struct Recorder(pub Arc<Chain>);

impl Recorder {
    /// Returns once the record is stored.
    pub async fn write(&self, action: Action<'_>) -> Result<(), LogUnavailable> {
        self.0.commit(self.0.append(Event::Control(&action)).map_err(|_| LogUnavailable)?).await
    }
}
