//! The `POLICY` arguments that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use super::Failure;
use crate::config::agent::RECIPES;
use crate::config::ledger::Ledger;
use crate::config::registries::Lookup;
use crate::config::{self, Config, Overrides, Sources, folders, values};
use crate::policy::Resolve;
use crate::policy::packages::{CutOff, PackagePattern, PackageRules};

const HEADING: &str = "Policy";
const PACKAGES: &str = "Packages";

#[derive(clap::Args)]
pub struct PolicyArgs {
    /// The policy file. The flags below add to it
    #[arg(short, long, help_heading = HEADING, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Allow a name, '*.domain' or an anchored regex. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "RULE")]
    allow: Vec<String>,
    /// Allow any protocol to a host and port, as for SSH or a database. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "HOST:PORT")]
    allow_raw: Vec<String>,
    /// Allow the rules in a file, one a line. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    allowlist: Vec<PathBuf>,
    /// Allow a built-in list; `outgate presets` names them. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_delimiter = ',')]
    preset: Vec<String>,
    /// Add a coding agent's recipe: its API, its brokered key and, under `exec`, a home for each project
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_parser = RECIPES.map(|(name, _)| name))]
    agent: Option<String>,
    /// Let a request that only lacks a rule wait for your answer in `outgate ask`
    #[arg(long, help_heading = HEADING)]
    ask: bool,
    /// Reach origins through this proxy; `env` takes it from https_proxy and no_proxy
    #[arg(long, help_heading = HEADING, value_name = "URL|env")]
    parent: Option<String>,
    /// Who resolves names. With `parent`, the address guard is left to it [default: local]
    #[arg(long, help_heading = HEADING, value_name = "local|parent", value_parser = config::parent::resolve)]
    parent_resolve: Option<Resolve>,
    #[command(flatten)]
    packages: PackageArgs,
}

#[derive(clap::Args)]
struct PackageArgs {
    /// Withhold younger versions from npm, PyPI and Cargo; 0 for none [default for their presets: 1d]
    #[arg(long, help_heading = PACKAGES, value_name = "AGE", value_parser = values::min_age)]
    min_age: Option<Duration>,
    /// Withhold the versions that were published on this date or later
    #[arg(long, help_heading = PACKAGES, value_name = "DATE", value_parser = values::cut_off_date)]
    before: Option<Timestamp>,
    /// Let NAME or NAME@VERSION pass the cut-off. May be repeated
    #[arg(long, help_heading = PACKAGES, value_name = "PACKAGE")]
    allow_package: Vec<PackagePattern>,
    /// Refuse NAME or NAME@VERSION, where * stands for anything. May be repeated
    #[arg(long, help_heading = PACKAGES, value_name = "PACKAGE")]
    deny_package: Vec<PackagePattern>,
    /// Log the name and SHA-256 of each package that comes in
    #[arg(long, help_heading = PACKAGES)]
    record_packages: bool,
    /// Take the hosts of npm, pypi, cargo and apt from this output of `outgate registries --json` [env: OUTGATE_REGISTRIES]
    #[arg(long, help_heading = PACKAGES, value_name = "FILE")]
    registries: Option<PathBuf>,
}

impl PackageArgs {
    fn rules(&self) -> PackageRules {
        PackageRules {
            cut_off: CutOff::asked_for(self.min_age, self.before),
            deny: self.deny_package.clone(),
            except: self.allow_package.clone(),
            record: self.record_packages.then_some(true),
            indexes: Vec::new(),
        }
    }

    /// Compose passes a variable that is not set as an empty one.
    fn lookup(&self) -> Lookup {
        let in_variable = std::env::var_os("OUTGATE_REGISTRIES").filter(|path| !path.is_empty());
        self.registries.clone().or(in_variable.map(PathBuf::from)).map_or(Lookup::Saved, Lookup::File)
    }
}

impl PolicyArgs {
    /// Fails if no policy was given. `environment` is the command's `--env`, if it has one.
    pub fn sources(&self, environment: Option<&str>) -> Result<Sources, Failure> {
        let sources = self.sources_or_none(environment);
        if sources.config.is_none() && !sources.has_rules() && !self.ask {
            return Err(Failure::usage(
                "no policy was given; add --config FILE, or any of --allow RULE, --allowlist FILE, --preset NAME and --agent NAME. \
                 `outgate init` writes a first policy file",
            ));
        }
        Ok(sources)
    }

    /// Gives the sources for a command that is about the working folder. It takes the saved policy, if there
    /// is one, unless it is given a file, or rules without `--env`.
    pub fn sources_here(&self, environment: Option<&str>) -> Sources {
        let mut sources = self.sources_or_none(environment);
        sources.working_folder = std::env::current_dir().ok();
        if sources.config.is_none() && (environment.is_some() || !sources.has_rules()) {
            // A saved policy counts even if it cannot be read, so that it is reported and not passed over.
            sources.config = folders::saved_policy().filter(|path| path.symlink_metadata().is_ok());
        }
        sources
    }

    /// Works as [`Self::sources_here`] does, but fails if that finds no policy. The saved policy is always for `exec`.
    pub fn sources_or_saved(&self, environment: Option<&str>, is_exec: bool) -> Result<Sources, Failure> {
        let sources = self.sources_here(environment);
        let sources = if sources.config.is_some() { sources } else { self.sources(environment)? };
        Ok(Sources { is_exec: is_exec || sources.is_saved(), ..sources })
    }

    pub fn names_agent(&self) -> bool {
        self.agent.is_some()
    }

    fn sources_or_none(&self, environment: Option<&str>) -> Sources {
        Sources {
            config: self.config.clone(),
            allow: self.allow.clone(),
            allow_raw: self.allow_raw.clone(),
            allowlists: self.allowlist.clone(),
            presets: self.preset.clone(),
            agent: self.agent.clone(),
            environment: environment.map(String::from),
            working_folder: None,
            ledger: Ledger::find(None),
            registries: self.packages.lookup(),
            is_exec: false,
            overrides: Overrides {
                packages: self.packages.rules(),
                parent: self.parent.clone(),
                parent_resolve: self.parent_resolve,
                ask: self.ask,
                ..Overrides::default()
            },
        }
    }
}

/// Warns that a proxy variable is ignored. A command calls it before it dials origins.
pub fn warn_of_ignored_proxy(config: &Config) {
    if let (None, Some(name)) = (&config.policy.parent, config::parent::proxy_variable()) {
        tracing::warn!(
            "{name} is set but ignored, so origins are dialled directly; to go through that proxy, add --parent env"
        );
    }
}

/// Loads a policy. Its warnings are the caller's to print.
pub fn load(sources: &Sources) -> Result<Config, Failure> {
    config::load(sources).map_err(Failure::usage)
}
