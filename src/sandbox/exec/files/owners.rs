//! The sandbox knows only the user's own id, so every other owner appears there as `nobody`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::{Layout, View};
use super::paths::entries;

const SSH_FOLDER: &str = "/etc/ssh";
const SSH_SETTINGS: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];

/// ssh gives up on an included file that belongs to neither root nor the user, so each gets a copy of the user's.
pub fn copy_ssh_includes(layout: &mut Layout) {
    let mut pending: Vec<_> = SSH_SETTINGS.iter().flat_map(|file| includes(&read(Path::new(file)))).collect();
    let mut seen = BTreeSet::new();
    while let Some(file) = pending.pop() {
        let Ok(real) = file.canonicalize() else { continue };
        if real.is_file() && *layout.view(&real) == View::ReadOnly && seen.insert(real.clone()) {
            let text = read(&real);
            pending.extend(includes(&text));
            layout.layers.insert(real, View::Hidden(text));
        }
    }
}

/// Root has no capabilities in the sandbox, and so none of its usual power over other users' files.
pub fn warn_of_foreign_folder(folder: &Path) {
    let Ok(found) = folder.metadata() else { return };
    let is_open = found.mode() & 0o002 != 0 || found.gid() == 0 && found.mode() & 0o020 != 0;
    if rustix::process::geteuid().is_root() && found.uid() != 0 && !is_open {
        tracing::warn!(
            "the command cannot write to {folder:?}, which belongs to user {}, because root has no special powers \
             in the sandbox; run outgate as that user, or use --image",
            found.uid()
        );
    }
}

/// A pattern stands for every file in its folder.
fn includes(settings: &str) -> Vec<PathBuf> {
    let lines = settings.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let words = lines
        .filter(|(key, _)| key.eq_ignore_ascii_case("include"))
        .flat_map(|(_, value)| value.split_whitespace());
    let expand = |word: &str| {
        let path = Path::new(SSH_FOLDER).join(word.trim_matches('"'));
        match path.parent() {
            Some(folder) if word.contains(['*', '?', '[']) => entries(folder).collect(),
            _ => vec![path],
        }
    };
    words.flat_map(expand).collect()
}

fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
