//! An entry's `deny` and `git.deny`. What allows must hold for every reading of a path, and these hold for any.

use std::sync::Arc;

use super::git::RepositoryRule;
use super::request::{Request, RequestRule};
use super::spec::{Problems, Spec};
use crate::policy::Denial;
use crate::wire::path::{self, Path, Segment};

/// On GitHub, its Enterprise Server, GitLab, Gitea and the Hugging Face Hub, a repository's path follows one of these.
const BEFORE_A_REPOSITORY: [&str; 16] = [
    "",
    "repos",
    "raw",
    "media",
    "codeload",
    "_codeload",
    "lfs",
    "networks",
    "datasets",
    "spaces",
    "api/v1/repos",
    "api/v3/repos",
    "api/v4/projects",
    "api/models",
    "api/datasets",
    "api/spaces",
];
/// What follows one of these may be about any repository.
const WITHOUT_A_NAME: [&str; 9] = [
    "graphql",
    "search",
    "repositories",
    "api/graphql",
    "api/v1/repositories",
    "api/v3/repositories",
    "api/v3/search",
    "api/v4/search",
    "api/v4/groups",
];
/// GitLab takes a project's number here, in place of its path.
const BEFORE_A_NUMBER: [&str; 2] = ["api/v4/projects", "projects"];

#[derive(Clone, Debug, Default)]
pub(super) struct Forbidden {
    pub requests: Vec<RequestRule>,
    pub repositories: Vec<RepositoryRule>,
}

impl Forbidden {
    pub fn new(spec: &Spec, problems: &mut Problems) -> Self {
        Self {
            requests: problems.parse_each("deny", &spec.deny, RequestRule::parse),
            repositories: problems.parse_each("git.deny", &spec.git_deny, RepositoryRule::parse),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.repositories.is_empty()
    }

    /// Gives the text and the place of each rule.
    pub fn rules(&self) -> impl Iterator<Item = (&str, &Arc<str>)> {
        let requests = self.requests.iter().map(|rule| (&*rule.text, &rule.source));
        requests.chain(self.repositories.iter().map(|rule| (&*rule.text, &rule.source)))
    }

    /// Takes over the repositories of `other`, and its requests too if those are for the same host.
    pub fn add(&mut self, other: &Self, is_same_host: bool) {
        let known: Vec<String> = self.rules().map(|(text, _)| text.into()).collect();
        let requests = other.requests.iter().filter(|rule| is_same_host && !known.contains(&rule.text));
        self.requests.extend(requests.cloned());
        self.repositories
            .extend(other.repositories.iter().filter(|rule| !known.contains(&rule.text)).cloned());
    }

    /// A forge may be served under `base`.
    pub fn check(&self, request: &Request<'_>, base: &str) -> Result<(), Denial> {
        if self.is_empty() {
            return Ok(());
        }
        let folders = folders(path::split(request.target).0).ok_or_else(unreadable_path)?;
        let own = in_base(&folders, base);
        if let Some(denial) = self.matching(request.method, &folders, own).into_iter().next() {
            return Err(denial);
        }
        let after = |start| after(start, own);
        let mut numbers = BEFORE_A_NUMBER.into_iter().filter_map(|start| after(start)?.first());
        let is_nameless = numbers.any(|own| stem(own).iter().all(u8::is_ascii_digit))
            || WITHOUT_A_NAME.into_iter().any(|start| after(start).is_some());
        if is_nameless && !self.repositories.is_empty() {
            return Err(Denial::request(
                "Some repositories are denied, so a request must have its repository's name in its path. \
                 GraphQL, searches and numbers are closed.",
            ));
        }
        Ok(())
    }

    /// Gives one for each rule that matches.
    pub fn denials(&self, request: &Request<'_>, base: &str) -> Vec<Denial> {
        let Some(folders) = folders(path::split(request.target).0) else { return Vec::new() };
        self.matching(request.method, &folders, in_base(&folders, base))
    }

    /// `own` is the part of `folders` below the entry's base.
    fn matching(&self, method: &str, folders: &[Vec<u8>], own: &[Vec<u8>]) -> Vec<Denial> {
        let method = method.to_ascii_uppercase();
        let paths: Vec<_> = BEFORE_A_REPOSITORY.into_iter().filter_map(|start| after(start, own)).collect();
        let requests = self.requests.iter().filter(|rule| rule.may_match(&method, folders));
        let repositories =
            self.repositories.iter().filter(|rule| paths.iter().any(|path| rule.may_begin(path)));
        requests
            .map(|rule| denial("The operator has denied this request.", &rule.text, &rule.source))
            .chain(
                repositories
                    .map(|rule| denial("The operator has denied this repository.", &rule.text, &rule.source)),
            )
            .collect()
    }
}

fn in_base<'a>(path: &'a [Vec<u8>], base: &str) -> &'a [Vec<u8>] {
    folders(base).and_then(|base| path.strip_prefix(&base[..])).unwrap_or(path)
}

/// Gives the rest of a path that begins with `start`.
fn after<'a>(start: &str, path: &'a [Vec<u8>]) -> Option<&'a [Vec<u8>]> {
    let mut steps = start.split('/').filter(|step| !step.is_empty());
    steps.try_fold(path, |rest, step| {
        Some(rest.split_first().filter(|(own, _)| stem(own) == step.as_bytes())?.1)
    })
}

/// Reads a path as the most eager server would, in lower case.
pub(super) fn folders(path: &str) -> Option<Vec<Vec<u8>>> {
    let path = Path::parse(path).ok()?;
    let pieces = path.segments().iter().flat_map(Segment::pieces);
    Some(pieces.filter(|piece| !piece.is_empty()).map(<[u8]>::to_ascii_lowercase).collect())
}

pub(super) fn unreadable_path() -> Denial {
    Denial::request("The path has a dot segment, or an encoding that servers read differently.")
}

/// Rails reads `name.json` as `name` with a format.
fn stem(folder: &[u8]) -> &[u8] {
    folder.split(|&byte| byte == b'.').next().unwrap_or_default()
}

fn denial(detail: &'static str, text: &str, source: &Arc<str>) -> Denial {
    Denial { pattern: Some(text.into()), ..Denial::request(detail).by_rule(source) }
}
