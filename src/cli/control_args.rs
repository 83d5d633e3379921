//! What `outgate run`, `env` and `reload` share: the socket, and `--json`.

use std::io::{self, Write};
use std::path::PathBuf;

use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::output::{answer, print_json};
use super::{Failure, Outcome};
use crate::server::api::client::{self, CallError};

pub const NO_BODY: Option<&()> = None;

#[derive(clap::Args)]
pub struct ControlArgs {
    /// The proxy's control socket
    #[arg(long, global = true, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl ControlArgs {
    pub fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, Failure> {
        let socket = self.control.as_deref();
        let socket = socket
            .ok_or_else(|| Failure::usage("add --control PATH, the socket that `outgate serve` was given"))?;
        client::call(socket, method, path, body).map_err(|error| match error {
            CallError::Refused(StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE, _) => {
                Failure::usage(error)
            }
            _ => Failure::no(error),
        })
    }

    /// Prints `value` as JSON, or else as `text` words it.
    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Outcome {
        if self.json {
            print_json(value)?;
        } else {
            writeln!(io::stdout(), "{}", text(value))?;
        }
        Ok(answer(true))
    }
}
