//! A policy as the log records it.

use serde_json::value::RawValue;

use crate::audit::record::NewPolicy;
use crate::audit::sha256_hex;
use crate::config::Config;

const NAME_LEN: usize = 12;

pub struct InForce {
    /// The start of the JSON's SHA-256. Each decision repeats it.
    pub name: String,
    pub json: Box<RawValue>,
}

impl InForce {
    /// The whole policy, or the global keys with one environment.
    pub fn of(config: &Config, environment: Option<&str>) -> Self {
        let json = config.in_force(environment);
        let mut name = sha256_hex(json.get().as_bytes());
        name.truncate(NAME_LEN);
        Self { name, json }
    }

    pub fn record(&self) -> NewPolicy<'_> {
        NewPolicy { policy: &self.name, in_force: &self.json, tokenless: false }
    }
}
