//! The command line: one module a command.

mod ask;
mod check;
mod completions;
mod connect;
mod console;
mod control_args;
mod diagnostics;
mod env;
mod exec;
mod explain;
mod fence;
mod grant;
#[cfg(target_os = "linux")]
mod homes;
mod import;
mod init;
mod join;
mod keygen;
mod log;
mod output;
mod policy_args;
mod presets;
mod probe;
mod proxy_args;
mod registries;
mod reload;
mod replicas;
#[cfg(target_os = "linux")]
mod review;
mod run;
mod run_rules;
mod serve;
mod token;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::Level;

use output::{Failure, Outcome};

/// An egress-enforcing forward proxy: the only way out of a sandbox that runs untrusted code.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Exit status: 0 for yes, 1 for no, 2 for bad usage or policy."
)]
enum Command {
    /// Run the proxy. SIGHUP reloads the policy; SIGTERM drains and ends the log
    Serve(serve::Args),
    /// Run one command in an isolated, proven and recorded sandbox
    Exec(Box<exec::Args>),
    /// Show the changes that `exec` held back because they could run by themselves, to accept or drop
    #[cfg(target_os = "linux")]
    Review(review::Args),
    /// List or remove the homes that `exec` keeps for projects
    #[cfg(target_os = "linux")]
    Homes(homes::Args),
    /// Write a first policy file
    Init(init::Args),
    /// Find the hosts of your npm, pip, cargo and apt, which the presets of those names allow
    Registries(registries::Args),
    /// Validate a policy, and show what each environment exposes
    Check(check::Args),
    /// Give the verdict, reason and rule that a host would get
    Explain(explain::Args),
    /// List the built-in allow-lists, or print one
    Presets(presets::Args),
    /// Turn another proxy's configuration into a policy file
    Import(import::Args),
    /// Start, stop, move and list the runs of a running proxy
    Run(run::Args),
    /// Let one run reach one more host, list such grants, or take one back
    Grant(grant::Args),
    /// Answer the questions of runs in ask mode, one key for each
    Ask(ask::Args),
    /// Show logs in a web page
    Console(console::Args),
    /// Make a named token for the console
    Token(token::Args),
    /// Suspend or resume an environment of a running proxy
    Env(env::Args),
    /// Have a running proxy load its policy again, and say how that went
    Reload(reload::Args),
    /// List the replicas of a fleet. Exits 1 if their policies differ
    Replicas(control_args::ControlArgs),
    /// Close a sandbox's network namespace to everything but the proxy
    Fence(fence::Args),
    /// Prove the boundary from inside a sandbox
    Probe(probe::Args),
    /// Join standard input and output to a host through the proxy, as a ProxyCommand for ssh
    Connect(connect::Args),
    /// Read, export and verify logs
    #[command(subcommand)]
    Log(log::Command),
    /// Write an Ed25519 key for signing logs
    Keygen(keygen::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write a man page for each command
    Man(completions::ManArgs),
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    match &command {
        Command::Serve(_) => {}
        Command::Exec(args) if args.quiet => diagnostics::print_directly(Level::ERROR),
        _ => diagnostics::print_directly(Level::INFO),
    }
    let outcome = match command {
        Command::Serve(args) => serve::run(args),
        Command::Exec(args) => exec::run(*args),
        #[cfg(target_os = "linux")]
        Command::Homes(args) => homes::run(args),
        #[cfg(target_os = "linux")]
        Command::Review(args) => review::run(args),
        Command::Init(args) => init::run(args),
        Command::Registries(args) => registries::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Presets(args) => presets::run(args),
        Command::Import(args) => import::run(args),
        Command::Run(args) => run::run(args),
        Command::Grant(args) => grant::run(args),
        Command::Ask(args) => ask::run(args),
        Command::Console(args) => console::run(args),
        Command::Token(args) => token::run(args),
        Command::Env(args) => env::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Replicas(args) => replicas::run(&args),
        Command::Fence(args) => fence::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Connect(args) => connect::run(args),
        Command::Log(command) => log::run(command),
        Command::Keygen(args) => keygen::run(args),
        Command::Completions(args) => completions::run(args, Command::command()),
        Command::Man(args) => completions::write_man_pages(args, Command::command()),
    };
    outcome.unwrap_or_else(Failure::report)
}
