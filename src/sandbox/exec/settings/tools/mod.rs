//! Where each tool finds its settings, and which of them mean what.

mod bun;
mod cargo;
mod conda;
pub mod git;
mod go;
mod gradle;
mod maven;
mod npm;
mod pip;
mod poetry;
mod roots;
mod ruby;
mod uv;
mod yarn;

use super::carrier::Carrier;

pub const ALL: [fn(&mut Carrier<'_>); 14] = [
    git::carry,
    npm::carry,
    yarn::carry,
    bun::carry,
    pip::carry,
    uv::carry,
    poetry::carry,
    conda::carry,
    cargo::carry,
    go::carry,
    maven::carry,
    gradle::carry,
    ruby::carry,
    roots::carry,
];
