//! The `POLICY` arguments that several commands share.

use std::path::PathBuf;

use super::Failure;
use crate::config::{self, Config, Overrides, Sources};

const HEADING: &str = "Policy";

#[derive(clap::Args)]
pub struct PolicyArgs {
    /// The policy file
    #[arg(short, long, help_heading = HEADING, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Allow a name, '*.domain' or an anchored regex. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "RULE")]
    allow: Vec<String>,
    /// Allow the rules in a file, one a line. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    allowlist: Vec<PathBuf>,
    /// Allow a built-in list; `outgate presets` names them. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_delimiter = ',')]
    preset: Vec<String>,
}

impl PolicyArgs {
    /// Fails if no policy was given.
    pub fn sources(&self) -> Result<Sources, Failure> {
        if self.config.is_none()
            && self.allow.is_empty()
            && self.allowlist.is_empty()
            && self.preset.is_empty()
        {
            return Err(Failure::usage(
                "no policy was given; add --config FILE, or any of --allow RULE, --allowlist FILE and --preset NAME",
            ));
        }
        Ok(self.sources_or_none())
    }

    /// For a command that can do without any rule.
    pub fn sources_or_none(&self) -> Sources {
        Sources {
            config: self.config.clone(),
            allow: self.allow.clone(),
            allowlists: self.allowlist.clone(),
            presets: self.preset.clone(),
            overrides: Overrides::default(),
        }
    }
}

/// Loads a policy. Its warnings are the caller's to print.
pub fn load(sources: &Sources) -> Result<Config, Failure> {
    config::load(sources).map_err(Failure::usage)
}
