//! Patterns that can match something, but look as if their writer meant something else.
//!
//! Real paths and branches have such names too, so these are warnings and the policy still loads.

use super::spec::{Problem, Sourced, Spec};
use crate::policy::Rule;

impl Spec {
    /// `host` is the entry's own.
    pub fn doubts(&self, host: &Rule) -> Vec<Problem> {
        let mut doubts = each("requests", self.requests.as_deref().unwrap_or_default(), about_request);
        doubts.extend(each("background", &self.background, about_request));
        if let Some(git) = &self.git {
            doubts.extend(each("git.fetch", &git.fetch, |text| about_repository(text, host)));
            doubts.extend(each("git.push", &git.push, |text| about_repository(text, host)));
            doubts.extend(each("git.protect", &git.protect, about_branch));
        }
        let endpoint = self.graphql.as_ref().and_then(|graphql| graphql.path.as_deref());
        if let Some(message) = endpoint.and_then(about_endpoint) {
            doubts.push(Problem { key: "graphql.path", index: None, message });
        }
        doubts
    }
}

fn each(key: &'static str, lines: &[Sourced], doubt: impl Fn(&str) -> Option<String>) -> Vec<Problem> {
    let problem = |(index, line): (usize, &Sourced)| {
        Some(Problem { key, index: Some(index), message: doubt(line.text.trim())? })
    };
    lines.iter().enumerate().filter_map(problem).collect()
}

fn about_request(rule: &str) -> Option<String> {
    let (_, path) = rule.rsplit_once(char::is_whitespace)?;
    if path.contains(",/") {
        return Some("this is one path; write each pattern as an item of its own, or %2C for a comma".into());
    }
    about_path(path)
}

fn about_path(pattern: &str) -> Option<String> {
    let mark = other_syntax(pattern)?;
    let code = u32::from(mark);
    Some(format!(
        "'{mark}' matches only itself here; use '*' for any part of a segment, or write %{code:02X} if you \
         mean the character"
    ))
}

fn about_repository(pattern: &str, host: &Rule) -> Option<String> {
    if pattern.contains(',') {
        return Some(
            "this is one name; write each repository as an item of its own, such as [acme/app, acme/lib]"
                .into(),
        );
    }
    if pattern.trim_end_matches('/').ends_with("/info/refs") {
        return Some(
            "git adds /info/refs itself; write the repository's path alone, such as acme/app".into(),
        );
    }
    // A name without a dot, such as `git`, is as likely to be a folder on the host.
    let (owner, _) = pattern.trim_start_matches('/').split_once('/').unwrap_or_default();
    if owner.contains('.') && owner.eq_ignore_ascii_case(&host.pattern.to_string()) {
        return Some(format!(
            "{owner} is read as an owner, since the entry's `host` names the host; write the repository's \
             path alone, such as acme/app"
        ));
    }
    about_path(pattern)
}

fn about_branch(pattern: &str) -> Option<String> {
    if pattern == "HEAD" {
        return Some(
            "this protects a branch called HEAD, and not the default branch; name that one, such as main, or \
             write refs/heads/HEAD"
                .into(),
        );
    }
    let mark = pattern.chars().find(|&character| ",{}|$".contains(character))?;
    Some(format!(
        "'{mark}' matches only itself here; write each branch as an item of its own, with '*' for any text"
    ))
}

fn about_endpoint(path: &str) -> Option<String> {
    let is_odd = |character: &char| !character.is_ascii() || ",{}^|".contains(*character);
    let mark = other_syntax(path).or_else(|| path.chars().find(is_odd))?;
    Some(format!(
        "'{mark}' matches only itself here, and any other path is left to `requests`; write the endpoint's \
         path as a client sends it, such as /v1/graphql"
    ))
}

/// A character that its writer may have taken from a regex, a shell or a router, as in `/v[0-9]`, `/a$` and
/// `/users/:id`.
fn other_syntax(pattern: &str) -> Option<char> {
    if pattern.ends_with('$') {
        Some('$')
    } else if pattern.contains("/:") {
        Some(':')
    } else {
        pattern.chars().find(|&character| "[]<>\\".contains(character))
    }
}
