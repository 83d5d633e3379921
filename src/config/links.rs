//! Following the symbolic links of a path, step by step.

use std::io;
use std::path::{Component, Path, PathBuf};

/// The kernel has the same limit.
pub(super) const MAX_LINKS: usize = 40;

/// A path with its symbolic links resolved.
pub struct Resolved {
    pub real: PathBuf,
    /// Every folder and link on the way. Replacing any of them would change where the path leads.
    pub steps: Vec<PathBuf>,
    pub links: Vec<Link>,
    pub exists: bool,
}

/// A symbolic link on the way.
pub struct Link {
    pub path: PathBuf,
    /// What was left of the path after it.
    pub rest: PathBuf,
}

/// Follows the links in the absolute `path`, as far as it exists.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let mut real = PathBuf::new();
    let mut steps = Vec::new();
    let mut links = Vec::new();
    let mut rest = path.to_owned();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else {
            return Ok(Resolved { real, steps, links, exists: true });
        };
        let mut after = components.as_path().to_owned();
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => {
                real.push(component);
                let Ok(found) = real.symlink_metadata() else {
                    return Ok(Resolved { real, steps, links, exists: false });
                };
                steps.push(real.clone());
                if found.is_symlink() {
                    links.push(Link { path: real.clone(), rest: after.clone() });
                    if links.len() > MAX_LINKS {
                        return Err(io::Error::from_raw_os_error(libc::ELOOP));
                    }
                    after = real.read_link()?.join(after);
                    real.pop();
                }
            }
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_folder_and_link_on_the_way_is_a_step() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(root.join("a/policy"), "").unwrap();
        std::os::unix::fs::symlink("a/b", root.join("link")).unwrap();
        let resolved = resolve(&root.join("link/../policy")).unwrap();
        assert_eq!((&resolved.real, resolved.exists), (&root.join("a/policy"), true));
        assert!(resolved.steps.ends_with(&["link", "a", "a/b", "a/policy"].map(|name| root.join(name))));
        assert!(!resolve(&root.join("link/none/more")).unwrap().exists);
    }
}
