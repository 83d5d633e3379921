//! Where the console listens, and who may use it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ConsoleSettings {
    pub listen: SocketAddr,
    pub tls: Option<ConsoleTls>,
    pub tokens: Vec<NamedToken>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ConsoleTls {
    /// Another program ends TLS before it.
    Front,
    #[serde(untagged)]
    Own { cert: PathBuf, key: PathBuf },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NamedToken {
    pub name: String,
    pub role: Role,
    #[serde(skip)]
    pub sha256: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// May read, and give any command
    Operator,
    /// May only read
    Auditor,
}

impl ConsoleSettings {
    /// Lists who may use it, in an order that does not depend on the policy's.
    pub fn access(&self) -> String {
        let line = |NamedToken { name, role, sha256 }: &NamedToken| format!("{name} {role:?} {sha256}\n");
        self.tokens.iter().map(line).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether only this machine can reach it, and with nothing in between.
    pub fn is_local(&self) -> bool {
        self.listen.ip().to_canonical().is_loopback() && self.tls != Some(ConsoleTls::Front)
    }
}

pub fn token_name(text: &str) -> Result<String, String> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    match plain && (1..=64).contains(&text.len()) {
        true => Ok(text.into()),
        false => Err("cannot name a token; use up to 64 letters, digits, `-`, `_`, `.` and `@`".into()),
    }
}
