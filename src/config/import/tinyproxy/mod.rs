//! A tinyproxy configuration and its filter file as a policy.

mod clients;
mod directives;
mod filter;
mod upstream;

use self::directives::Settings;
use super::Input;
use super::draft::Import;
use super::findings::Findings;
use crate::config::{Errors, Place, text};

/// The path that the configuration's `Filter` directive gives, as written.
pub fn filter_path(configuration: &[u8]) -> Option<String> {
    let text = text::decode(configuration).ok()?;
    Settings::parse(&text, &mut Findings::new("tinyproxy", "")).filter
}

/// `filter` is the file that [`filter_path`] names, if there is one.
pub fn translate(configuration: Input, filter: Option<Input>) -> Result<Import, Errors> {
    let mut findings = Findings::new("tinyproxy", configuration.name);
    let Settings { filter: named, syntax, mut draft, mut environment } =
        match text::decode(configuration.bytes) {
            Ok(text) => Settings::parse(&text, &mut findings),
            Err(cause) => {
                findings.refuse(None, format_args!("cannot read it: {cause}"));
                return Err(findings.errors);
            }
        };
    match filter {
        Some(filter) if !findings.has_refused() => {
            findings.file = Place::whole(filter.name);
            environment.allow = filter::translate(filter.bytes, syntax, &mut findings);
        }
        None if named.is_some() => {
            findings.refuse(None, "the filter file is needed too; name it with --filter")
        }
        _ => {}
    }
    draft.environments.push(environment);
    draft.finish(findings)
}
