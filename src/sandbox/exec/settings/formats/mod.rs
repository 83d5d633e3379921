//! The syntaxes of settings files. Each is read, sifted and written anew, so no comment or stray line passes.

pub mod ini;
pub mod npmrc;
pub mod properties;
pub mod tree;
pub mod xml;
pub mod yarnrc;

use super::sieve::Sieve;

pub trait Format: Default {
    /// What passes the sieve, or nothing if the text is not valid.
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self>;
    /// Adds the settings of a file that wins over this one.
    fn merge(&mut self, later: Self);
    fn text(&self) -> String;
}
