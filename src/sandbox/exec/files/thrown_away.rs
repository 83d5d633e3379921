//! What looks like work among the files of a private home, which is about to be thrown away.

use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::paths::{entries, is_program};
use super::toolchains::INSTALL_FOLDERS;

/// Tools keep caches here, as they do in hidden folders.
const CACHES: [&str; 2] = ["go", "node_modules"];

/// The paths that the command knew them by. `stored` is where the host has the home that was at `home`.
pub fn work_in_home(layout: &Layout, home: &Path, stored: &Path) -> Vec<PathBuf> {
    let is_new = |name: &Path| {
        let path = home.join(name);
        !layout.layers.range(path.clone()..).next().is_some_and(|(layer, _)| layer.starts_with(&path))
    };
    let inside = |name: &Path| {
        let folder = stored.join(name);
        let names = entries(&folder).filter_map(|entry| Some(entry.strip_prefix(stored).ok()?.to_owned()));
        names.filter(move |_| !folder.is_symlink())
    };

    let programs = INSTALL_FOLDERS.iter().flat_map(|folder| inside(Path::new(folder)));
    let is_installed = |name: &PathBuf| stored.join(name).is_symlink() || is_program(&stored.join(name));
    let mut work: Vec<_> = programs.filter(|name| is_new(name)).filter(is_installed).collect();
    let user_site = inside(Path::new(".local/lib")).filter(|name| is_new(name));
    work.extend(user_site);

    // outgate itself made the folders on the way to what it shows.
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for name in inside(&folder) {
            let last = name.file_name().unwrap_or_default().to_string_lossy();
            if last.starts_with('.') || CACHES.contains(&&*last) || last == "bin" {
                continue;
            }
            if is_new(&name) {
                work.push(name);
            } else if !layout.layers.contains_key(&home.join(&name)) {
                pending.push(name);
            }
        }
    }
    work.sort();
    work.into_iter().map(|name| home.join(name)).collect()
}
