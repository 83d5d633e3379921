//! A policy as the log records it.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::audit::record::NewPolicy;
use crate::audit::sha256_hex;
use crate::config::Config;

const NAME_LEN: usize = 12;

pub struct InForce {
    /// The start of the JSON's SHA-256. Each decision repeats it.
    pub name: String,
    pub json: Arc<RawValue>,
}

impl InForce {
    /// Describes the whole policy or, if an environment is named, the global keys and that environment.
    pub fn of(config: &Config, environment: Option<&str>) -> Self {
        let json = config.in_force(environment);
        Self { name: Self::name_of(json.get()), json: json.into() }
    }

    pub fn name_of(json: &str) -> String {
        format!("{:.NAME_LEN$}", sha256_hex(json.as_bytes()))
    }

    pub fn record(&self) -> NewPolicy<'_> {
        NewPolicy { policy: &self.name, in_force: &self.json, rules: None, tokenless: false }
    }
}
