//! `outgate keygen`.

use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Outcome {
    Err(Failure::usage("`keygen` is not built yet"))
}
