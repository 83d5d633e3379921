//! `outgate log`.

use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Outcome {
    Err(Failure::usage("`log` is not built yet"))
}
