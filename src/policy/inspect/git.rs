//! Which repositories may be fetched and pushed, and which branches may not.

use std::sync::Arc;

use super::pattern::{PathPattern, glob};
use super::spec::{GitSpec, Problems, Sourced};
use crate::wire::git::{Access, Endpoint, Service};
use crate::wire::path::Path;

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
    source: Arc<str>,
    pattern: PathPattern,
}

#[derive(Clone, Debug)]
pub(super) struct BranchRule {
    pub text: String,
    source: Arc<str>,
    /// For the full name of a ref, in lower case.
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
    fn parse(line: &Sourced) -> Result<Self, String> {
        let text = line.text.trim().trim_matches('/').to_ascii_lowercase();
        let text = text.strip_suffix(".git").unwrap_or(&text);
        if text.is_empty() || text.contains([':', '?']) || text.contains("//") {
            return Err("write the repository's path alone, such as acme/app or 'acme/*'".into());
        }
        let pattern = PathPattern::parse(&format!("/{text}")).map_err(|error| error.to_string())?;
        Ok(Self { text: text.to_owned(), source: line.source.clone(), pattern })
    }
}

impl BranchRule {
    /// A pattern that no ref can match would protect nothing, silently.
    fn parse(line: &Sourced) -> Result<Self, String> {
        let text = line.text.trim();
        let is_foreign = |character: char| character.is_control() || " ~^:?[\\".contains(character);
        if text.contains(is_foreign) || text.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
            return Err(format!(
                "{text:?} can match no branch; write a name such as main, or a pattern such as 'release/*'"
            ));
        }
        let prefix = if text.starts_with("refs/") { "" } else { "refs/heads/" };
        let pattern = format!("{prefix}{}", text.to_lowercase());
        Ok(Self { text: text.to_owned(), source: line.source.clone(), pattern })
    }
}
