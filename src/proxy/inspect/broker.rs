//! Getting a credential's secret from its source.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::mint::{Mint, Order, Program};
use super::secret::{Secret, Unavailable};
use super::secret_file::SecretFile;
use crate::config::Config;
use crate::policy::inspect::{Credential, Source};
use crate::wire::{Reason, RunId};

/// A client can make a source fail as often as it likes, but not fill standard error.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Broker {
    /// These never change while a policy is in force.
    fixed: HashMap<Source, Secret>,
    /// Outlives a reload, so that one does not mint every token again.
    mint: Arc<Mint>,
    /// The policy file's folder, where commands run.
    folder: PathBuf,
    files: HashMap<PathBuf, SecretFile>,
    warned: Mutex<HashMap<Source, Instant>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{entry}: no secret from {from}: {why}")]
pub struct NoSecret {
    entry: Arc<str>,
    from: Source,
    why: Unavailable,
}

impl Broker {
    /// Tries each variable and file now, so that a mistake shows at start and not in mid-run. The saved set-up
    /// serves every command, and most of them need no credential, so there a missing one is only a warning.
    pub fn load(config: &Config, previous: Option<&Self>) -> Result<Self, NoSecret> {
        let mut fixed = HashMap::new();
        let mut files = HashMap::new();
        for environment in &config.policy.environments {
            for inspection in environment.entries() {
                let Some(Credential { from, .. }) = &inspection.credential else { continue };
                let keep = |secret| drop(fixed.insert(from.clone(), secret));
                let tried = match from {
                    Source::Env(name) => Secret::from_variable(name).map(keep),
                    Source::Held(held) => Secret::from_held(held).map(keep),
                    Source::File(path) => {
                        files.insert(path.clone(), SecretFile::default());
                        Secret::from_file(path).map(drop)
                    }
                    Source::Command(_) => Ok(()),
                };
                let Err(why) = tried else { continue };
                let missing = NoSecret { entry: inspection.rule.source.clone(), from: from.clone(), why };
                // `exec` has told the user of an agent's missing key already.
                let is_agents = missing.entry.starts_with("agent:")
                    && config.setups.values().any(|setup| setup.agent.is_some());
                if !config.is_saved && !is_agents && !inspection.is_preset {
                    return Err(missing);
                }
                if !is_agents
                    && (inspection.is_preset || config.selected.as_deref() == Some(&environment.name))
                {
                    tracing::warn!("{missing}; requests to {} will be refused", inspection.rule.pattern);
                }
            }
        }
        Ok(Self {
            fixed,
            files,
            mint: previous.map_or_else(|| Arc::new(Mint::new()), |previous| previous.mint.clone()),
            folder: config.files.first().and_then(|file| file.parent()).unwrap_or(Path::new("/")).to_owned(),
            warned: Mutex::default(),
        })
    }

    /// Why a source failed is for the operator, on standard error, and not for the client.
    pub async fn secret<'a>(
        &self,
        credential: &Credential,
        order: impl FnOnce() -> Order<'a>,
    ) -> Result<Secret, Reason> {
        let Credential { from, timeout: patience, .. } = credential;
        let secret = match from {
            Source::Env(_) | Source::Held(_) => self.fixed.get(from).cloned().ok_or(Unavailable::Unset),
            Source::File(path) => match self.files.get(path) {
                Some(file) if let Some(secret) = file.unchanged(path) => Ok(secret),
                Some(file) => {
                    Box::pin(timeout(*patience, file.read(path))).await.unwrap_or(Err(Unavailable::TimedOut))
                }
                None => Err(Unavailable::Unset),
            },
            Source::Command(words) => {
                let program = Program { words, folder: &self.folder, timeout: *patience };
                Box::pin(self.mint.token(&program, order())).await
            }
        };
        secret.map_err(|why| match why {
            Unavailable::Denied(reason) => reason,
            why => {
                self.warn(from, &why);
                Reason::CredentialUnavailable
            }
        })
    }

    pub fn forget(&self, run: &RunId) {
        self.mint.forget(run);
    }

    fn warn(&self, from: &Source, why: &Unavailable) {
        let mut warned = self.warned.lock();
        if warned.get(from).is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            warned.insert(from.clone(), Instant::now());
            tracing::warn!("no secret from {from}: {why}");
        }
    }
}
