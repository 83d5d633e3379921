//! `outgate env`.

use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Outcome {
    Err(Failure::usage("`env` is not built yet"))
}
