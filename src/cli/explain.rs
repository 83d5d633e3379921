//! `outgate explain`.

use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Outcome {
    Err(Failure::usage("`explain` is not built yet"))
}
