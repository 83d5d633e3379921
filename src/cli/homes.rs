//! `outgate homes`: the homes that `--home project` and `--agent` keep.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::output::print_json;
use super::{Failure, Outcome};
use crate::report::format;
use crate::sandbox::exec::ProjectHome;
use crate::wire::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, with their projects and sizes
    List,
    /// Remove every home of a project, with all that it holds
    Remove {
        /// The project's folder, or the folder of one home
        #[arg(value_name = "PATH")]
        path: PathBuf,
    },
}

#[derive(Serialize)]
struct Row {
    project: Option<String>,
    agent: Option<String>,
    bytes: u64,
    path: String,
}

pub fn run(args: Args) -> Outcome {
    let rows = match &args.action {
        None | Some(Action::List) => ProjectHome::all().iter().map(Row::of).collect(),
        Some(Action::Remove { path }) => remove(path)?,
    };
    let mut out = io::stdout();
    match args.action {
        _ if args.json => print_json(&json!({"homes": rows}))?,
        Some(Action::Remove { .. }) => {
            rows.iter().try_for_each(|row| writeln!(out, "removed {}", printable(&row.path)))?;
        }
        _ if rows.is_empty() => {
            writeln!(out, "no home is kept; `exec --home project` and `exec --agent` make one")?
        }
        _ => {
            let table = format::table(["PROJECT", "AGENT", "SIZE", "HOME"], rows.iter().map(Row::cells));
            writeln!(out, "{}", table.trim_end())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn remove(path: &Path) -> Result<Vec<Row>, Failure> {
    // The project itself may be gone.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(Failure::usage)?;
    let mut rows = Vec::new();
    for home in ProjectHome::all() {
        if home.is_for(&path) || home.path.canonicalize().is_ok_and(|real| real == path) {
            rows.push(Row::of(&home));
            home.remove()
                .map_err(|error| Failure::no(format_args!("{:?} was not removed: {error}", home.path)))?;
        }
    }
    if rows.is_empty() {
        return Err(Failure::no(format_args!("no home is kept for {path:?}; `outgate homes` lists them")));
    }
    Ok(rows)
}

impl Row {
    fn of(home: &ProjectHome) -> Self {
        Self {
            project: home.project().map(|project| project.display().to_string()),
            agent: home.agent(),
            bytes: home.bytes(),
            path: home.path.display().to_string(),
        }
    }

    fn cells(&self) -> [String; 4] {
        let or_dash = |text: &Option<String>| printable(text.as_deref().unwrap_or("-")).into_owned();
        [
            or_dash(&self.project),
            or_dash(&self.agent),
            format::bytes(self.bytes),
            printable(&self.path).into(),
        ]
    }
}
