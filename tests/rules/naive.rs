//! What a rule means, worked out from its text the slow and obvious way. The fuzz targets use it too.

use outgate::policy::Pattern;
use outgate::wire::Name;

/// The matcher for `text`, which loaded as `pattern`.
pub fn matcher(text: &str, pattern: &Pattern) -> Box<dyn Fn(&Name) -> bool> {
    if matches!(pattern, Pattern::Regex(_)) {
        let regex = unchecked_regex(text.trim());
        return Box::new(move |name| regex.is_match(name.as_str().as_bytes()));
    }
    let text = pattern.to_string();
    Box::new(move |name| match (text.strip_prefix('*'), text.starts_with('.')) {
        (Some(suffix), _) => name.as_str().ends_with(suffix),
        (None, true) => format!(".{name}").ends_with(&text),
        (None, false) => name.as_str() == text,
    })
}

/// A regex as tinyproxy would run it, whether or not it is anchored.
pub fn unchecked_regex(text: &str) -> regex::bytes::Regex {
    let regex = regex::bytes::RegexBuilder::new(text).case_insensitive(true).unicode(false).build();
    regex.expect("a regex that was parsed compiles")
}
