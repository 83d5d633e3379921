//! Building a policy's connector, with the login to its parent proxy.

use zeroize::Zeroizing;

use super::inspect::{Secret, Unavailable, basic};
use crate::config::Config;
use crate::net::{Connector, ResolverError, Trust, TrustError};
use crate::policy::Login;
use crate::policy::inspect::Source;

#[derive(Debug, thiserror::Error)]
pub enum ConnectorError {
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Resolver(#[from] ResolverError),
    #[error("parent.password: no password from {0}: {1}")]
    Password(Source, Unavailable),
}

/// Reads the password now, so that a mistake shows at the start and not in mid-run.
pub fn load_connector(config: &Config) -> Result<Connector, ConnectorError> {
    let login = config.policy.parent.as_ref().and_then(|parent| parent.login.as_ref());
    let authorization = login.map(authorization).transpose()?;
    Ok(Connector::new(config, Trust::load(&config.tls.trust)?, authorization)?)
}

fn authorization(Login { user, source, from_url }: &Login) -> Result<Zeroizing<String>, ConnectorError> {
    let password = match (from_url, source) {
        (Some(password), _) => return Ok(basic(user, password)),
        (None, Source::Env(name)) => Secret::from_variable(name),
        (None, Source::File(path)) => Secret::from_file(path),
        (None, Source::Command(_) | Source::Held(_)) => Err(Unavailable::Unset),
    };
    Ok(password.map_err(|why| ConnectorError::Password(source.clone(), why))?.as_password_of(user))
}
