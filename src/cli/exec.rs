//! `outgate exec`.

use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Outcome {
    Err(Failure::usage("`exec` is not built yet"))
}
