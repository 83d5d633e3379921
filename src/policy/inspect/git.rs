//! Which repositories may be fetched and pushed, and which branches may not.

use std::sync::Arc;

use super::pattern::{PathPattern, example_of};
use super::spec::{GitSpec, Problems, Sourced};
use crate::policy::wildcard::glob;
use crate::wire::git::{self, Access, Endpoint, Service};
use crate::wire::path::Path;

/// GitLab nests groups 20 deep, and the project comes after them.
const MAX_DEPTH: usize = 22;

#[derive(Clone, Debug)]
pub struct GitRules {
    pub lfs: bool,
    pub(super) fetch: Vec<RepositoryRule>,
    pub(super) push: Vec<RepositoryRule>,
    pub(super) protect: Vec<BranchRule>,
}

#[derive(Clone, Debug)]
pub(super) struct RepositoryRule {
    pub text: String,
    pub source: Arc<str>,
    pattern: PathPattern,
}

#[derive(Clone, Debug)]
pub(super) struct BranchRule {
    pub text: String,
    source: Arc<str>,
    /// It is in lower case, and is matched against the full name of a ref.
    pattern: String,
}

impl GitRules {
    pub(super) fn new(spec: &GitSpec, problems: &mut Problems) -> Self {
        Self {
            lfs: spec.lfs.unwrap_or(true),
            fetch: problems.parse_each("git.fetch", &spec.fetch, RepositoryRule::parse),
            push: problems.parse_each("git.push", &spec.push, RepositoryRule::parse),
            protect: problems.parse_each("git.protect", &spec.protect, BranchRule::parse),
        }
    }

    /// The rule that gives this access to a repository, named as `wire::git::Endpoint` names it.
    pub fn allowing(&self, repository: &str, access: Access) -> Option<&Arc<str>> {
        let rules = match access {
            Access::Fetch => &self.fetch,
            Access::Push => &self.push,
        };
        let path = format!("/{repository}");
        let path = Path::parse(&path).ok()?;
        rules.iter().find(|rule| rule.pattern.matches(&path)).map(|rule| &rule.source)
    }

    pub fn protects_any(&self) -> bool {
        !self.protect.is_empty()
    }

    /// The rule that protects a ref. Case is ignored, since the origin's file system may ignore it.
    pub fn protecting(&self, name: &[u8]) -> Option<&Arc<str>> {
        let name = String::from_utf8_lossy(name).to_lowercase();
        let rule = self.protect.iter().find(|rule| glob(rule.pattern.as_bytes(), name.as_bytes()));
        rule.map(|rule| &rule.source)
    }

    /// Whether these rules allow every request to `endpoint` that the `earlier` ones, or none, let through.
    pub(super) fn upholds(&self, earlier: Option<&Self>, endpoint: &Endpoint) -> bool {
        let gives = |rules: &Self, access| rules.allowing(&endpoint.repository, access).is_some();
        let keeps = |access| gives(self, access) || earlier.is_some_and(|earlier| !gives(earlier, access));
        let was_checked = |rule: &BranchRule| {
            earlier.is_some_and(|earlier| earlier.protect.iter().any(|old| old.pattern == rule.pattern))
        };
        match endpoint.service {
            Service::Discovery(access) => gives(self, access),
            Service::UploadPack | Service::UploadArchive => gives(self, Access::Fetch),
            Service::ReceivePack => gives(self, Access::Push) && self.protect.iter().all(was_checked),
            Service::Lfs(access) => self.lfs && gives(self, access),
            Service::LfsBatch => self.lfs && keeps(Access::Fetch) && keeps(Access::Push),
        }
    }
}

impl RepositoryRule {
    /// Whether a path may begin with a repository that matches, or with its wiki.
    pub fn may_begin(&self, folders: &[Vec<u8>]) -> bool {
        (1..=folders.len().min(MAX_DEPTH)).any(|length| {
            let mut start = folders[..length].to_vec();
            let mut is_match = self.pattern.may_match(&start);
            for ending in [".json", ".git", ".wiki"] {
                if let Some(name) = start[length - 1].strip_suffix(ending.as_bytes()) {
                    start[length - 1] = name.to_vec();
                    is_match |= self.pattern.may_match(&start);
                }
            }
            is_match
        })
    }

    /// Beside a wider pattern, one that matches nothing would look like an exception and be none.
    pub fn parse(line: &Sourced) -> Result<Self, String> {
        const PATH_ALONE: &str = "write the repository's path alone, such as acme/app or 'acme/*'";
        let text = line.text.trim().trim_matches('/').to_ascii_lowercase();
        let text = text.strip_suffix(".git").unwrap_or(&text);
        if is_negated(text) {
            return Err(format!(
                "{text:?} matches no repository, since '!' excludes nothing here; remove it, and list only \
                 the owners or repositories to allow, such as 'acme/*'"
            ));
        }
        if text.is_empty() || text.contains([':', '?']) || text.contains("//") {
            return Err(PATH_ALONE.into());
        }
        let pattern = PathPattern::parse(&format!("/{text}")).map_err(|error| error.to_string())?;
        if !matches_its_example(&pattern, text) {
            return Err(format!("{text:?} can match no repository; {PATH_ALONE}"));
        }
        Ok(Self { text: text.to_owned(), source: line.source.clone(), pattern })
    }
}

impl BranchRule {
    /// A pattern that no ref can match would protect nothing, silently.
    fn parse(line: &Sourced) -> Result<Self, String> {
        let text = line.text.trim();
        if is_negated(text) {
            return Err(format!(
                "{text:?} protects no branch, since '!' excludes nothing here; remove it, and list only the \
                 branches to protect, such as main or 'release/*'"
            ));
        }
        let prefix = if text.starts_with("refs/") { "" } else { "refs/heads/" };
        let pattern = format!("{prefix}{}", text.to_lowercase());
        if !can_match_a_ref(&pattern) {
            return Err(format!(
                "{text:?} can match no branch; write a name such as main, or a pattern such as 'release/*' \
                 or 'refs/tags/*'"
            ));
        }
        Ok(Self { text: text.to_owned(), source: line.source.clone(), pattern })
    }
}

/// Whether the pattern would be a negation in a `.gitignore` or a CI system's filter.
fn is_negated(pattern: &str) -> bool {
    pattern.split('/').any(|part| part.starts_with('!'))
}

/// Whether the pattern would allow a fetch of one of the plainest repositories that it describes.
fn matches_its_example(pattern: &PathPattern, text: &str) -> bool {
    let allows = |repository: &str| {
        let request = format!("/{repository}.git/git-upload-pack");
        let Ok(request) = Path::parse(&request) else { return false };
        let Ok(Some(endpoint)) = Endpoint::recognise("POST", &request, "") else { return false };
        Path::parse(&format!("/{}", endpoint.repository)).is_ok_and(|path| pattern.matches(&path))
    };
    // `**` may also stand for no segment at all.
    allows(&example_of(text)) || allows(&example_of(&text.replace("/**", "")))
}

/// outgate passes on a few names that git-check-ref-format(1) forbids, and no server has such a ref.
fn can_match_a_ref(pattern: &str) -> bool {
    let name = example_of(pattern);
    git::is_ref(name.as_bytes())
        && !name.contains("..")
        && !name.split('/').any(|part| part.ends_with(".lock"))
        && !matches!(&*name, "refs/heads" | "refs/tags")
}
