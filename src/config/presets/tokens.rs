//! The forges' tokens that `--pass-env` names. Beside a preset they are brokered, and stay out of the sandbox.

use std::env;
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::policy::inspect::{CredentialSpec, HeldSecret, SecretPlace, Source};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forge {
    GitHub,
    GitLab,
}

/// A forge's clients prefer the first of its variables.
const VARIABLES: [(&str, Forge); 3] =
    [("GH_TOKEN", Forge::GitHub), ("GITHUB_TOKEN", Forge::GitHub), ("GITLAB_TOKEN", Forge::GitLab)];

#[derive(Clone, Debug)]
pub struct Token {
    pub variable: &'static str,
    pub forge: Forge,
    source: Source,
}

/// How a host takes its forge's token.
#[derive(Clone, Copy)]
pub enum TokenForm {
    Bearer(Forge),
    Basic(Forge),
}

/// Each of `passed` is `NAME` or `NAME=VALUE`, and a later one wins.
pub fn among(passed: &[String]) -> Vec<Token> {
    let token = |(variable, forge): (&'static str, Forge)| {
        let last = passed.iter().rfind(|each| each.split('=').next() == Some(variable))?;
        let value =
            last.split_once('=').map(|(_, value)| value.to_owned()).or_else(|| env::var(variable).ok());
        let text = Arc::new(Zeroizing::new(value.filter(|value| !value.trim().is_empty())?));
        let source =
            Source::Held(HeldSecret { place: SecretPlace::Passed(variable.into()), text: Some(text) });
        Some(Token { variable, forge, source })
    };
    VARIABLES.into_iter().filter_map(token).collect()
}

impl TokenForm {
    pub fn forge(self) -> Forge {
        let (Self::Bearer(forge) | Self::Basic(forge)) = self;
        forge
    }

    pub fn credential(self, tokens: &[Token]) -> Option<CredentialSpec> {
        let token = tokens.iter().find(|token| token.forge == self.forge())?;
        let (value, basic) = match self {
            Self::Bearer(_) => (Some("Bearer {secret}".into()), None),
            Self::Basic(Forge::GitHub) => (None, Some("x-access-token".into())),
            Self::Basic(Forge::GitLab) => (None, Some("oauth2".into())),
        };
        Some(CredentialSpec { value, basic, from: Some(token.source.clone()), ..CredentialSpec::default() })
    }
}
