//! `outgate token`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;

use super::Outcome;
use super::output::print_json;
use crate::config::console::{Role, token_name};
use crate::store::Token;

#[derive(clap::Args)]
pub struct Args {
    /// Whose it is. The log has each action under this name
    #[arg(value_parser = token_name)]
    name: String,
    /// What its holder may do
    #[arg(long, value_enum, default_value = "auditor")]
    role: Role,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { name, role, json }: Args) -> Outcome {
    let token = Token::generate();
    let sha256 = token.hash();
    let token = token.reveal();
    if json {
        print_json(&json!({"name": name, "role": role, "token": token, "sha256": sha256}))?;
    } else {
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "token: {token}\n\nIt is shown only now. Add this under `console.tokens` in the policy, and reload:\n"
        )?;
        writeln!(
            out,
            "  - {{name: '{name}', role: {}, sha256: {}}}",
            json!(role).as_str().unwrap_or_default(),
            sha256.as_str()
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
