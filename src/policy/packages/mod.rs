//! Which packages may come in from a registry. See `docs/reference/packages.md`.

mod ecosystem;
mod naming;
mod pattern;
mod rules;
mod sifting;

pub use ecosystem::{Ecosystem, Package};
pub use naming::{PackageFile, Subject, has_package_ending};
pub use pattern::PackagePattern;
pub use rules::{CutOff, Date, PackageRules, Terms};
pub use sifting::{Contents, DatedFile, Sifted};
