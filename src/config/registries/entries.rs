//! From registries to the `inspect` entries that open them for downloads.

use url::Url;

use super::document::{Kind, Registry};
use super::login::{Logins, is_within};
use crate::wire::Target;

#[derive(PartialEq)]
pub struct Entry {
    pub target: Target,
    pub base: String,
    pub has_login: bool,
}

/// `registries` are all of one kind.
pub fn plan(registries: &[Registry], logins: &Logins) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for registry in registries.iter().filter(|registry| registry.index || registry.preset == Kind::Apt) {
        let Some(target) = registry.target() else { continue };
        let base = base_of(registry);
        // A login may be good for a whole forge, so it is used only below the registry's own path.
        let has_login = logins
            .find(&target, &base)
            .is_some_and(|login| !base.is_empty() || is_for_root(registry, &login.path));
        add(&mut entries, Entry { target, base, has_login });
    }
    // GitLab lists a group's packages at one path, and serves them from others, each with a login of its own.
    for login in logins.all.iter().filter(|login| !login.path.is_empty()) {
        let mut own = entries.iter().filter(|entry| entry.target == login.target).peekable();
        let is_apart = |entry: &Entry| {
            !entry.has_login || !is_within(&entry.base, &login.path) && !is_within(&login.path, &entry.base)
        };
        if own.peek().is_some() && own.all(is_apart) {
            add(
                &mut entries,
                Entry { target: login.target.clone(), base: login.path.clone(), has_login: true },
            );
        }
    }
    // A lockfile names files anywhere on the host. Where there is a login, its entry follows the registry's own links.
    for target in registries.iter().filter_map(Registry::target) {
        if !entries.iter().any(|entry| entry.target == target && entry.has_login) {
            add(&mut entries, Entry { target, base: String::new(), has_login: false });
        }
    }
    let is_shared = |target: &Target| {
        registries.iter().any(|each| is_shared_storage(&each.url) && each.target().as_ref() == Some(target))
    };
    entries.retain(|entry| !(entry.base.is_empty() && is_shared(&entry.target)));
    entries
}

/// Anyone can have a bucket on such a host, and read in its access log what was asked of it.
pub fn is_shared_storage(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let is_s3 = host.ends_with(".amazonaws.com") && (host.starts_with("s3.") || host.starts_with("s3-"));
    is_s3
        || matches!(
            host,
            "storage.googleapis.com" | "commondatastorage.googleapis.com" | "storage.cloud.google.com"
        )
}

pub fn indexes(registries: &[Registry]) -> Vec<Url> {
    registries.iter().filter(|registry| registry.index).map(|registry| registry.url.clone()).collect()
}

impl Entry {
    /// A host on a usual port is opened on both, since a mirror may redirect from one to the other.
    pub fn rule(&self) -> String {
        match self.target.port {
            80 | 443 => self.target.host.to_string(),
            _ => self.target.to_string(),
        }
    }
}

fn add(entries: &mut Vec<Entry>, new: Entry) {
    match entries.iter_mut().find(|entry| entry.rule() == new.rule() && entry.base == new.base) {
        Some(same) if new.has_login => *same = new,
        Some(_) => {}
        None => entries.push(new),
    }
}

fn is_for_root(registry: &Registry, login_path: &str) -> bool {
    is_within(registry.url.path(), login_path)
}

/// Mirrors keep their files beside the index, and not below it.
fn base_of(registry: &Registry) -> String {
    let path = registry.url.path().trim_end_matches('/');
    let index_folder = match registry.preset {
        Kind::Pypi => "/simple",
        Kind::Cargo => "/index",
        Kind::Npm | Kind::Apt => "",
    };
    path.strip_suffix(index_folder).unwrap_or(path).into()
}
