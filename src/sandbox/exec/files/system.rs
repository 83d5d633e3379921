//! The system's own folders, which every command sees.

use std::path::Path;

use super::layout::{Layout, View};

/// Programs, libraries and settings, and what package managers and font libraries have recorded of them.
const SHOWN: &str = "\
    /bin /sbin /lib /lib32 /lib64 /libx32 /usr /etc /sys \
    /nix/store /nix/var/nix/profiles /run/current-system /run/opengl-driver /gnu/store /snap /var/lib/snapd/snap \
    /var/lib/dpkg /var/lib/apt/lists /var/lib/rpm /var/lib/pacman /var/lib/alternatives /var/lib/ca-certificates \
    /var/lib/gems /var/lib/ghc /var/lib/texmf /var/cache/fontconfig /var/cache/man";

/// People keep projects here, although these lie below `/usr`.
const SOURCES: [&str; 2] = ["/usr/src", "/usr/local/src"];

impl Layout {
    /// Leaves out whatever the user has named.
    pub(super) fn add_system(&mut self) {
        self.layers.entry("/".into()).or_insert(View::NOTHING);
        self.layers.insert("/dev".into(), View::NOTHING);
        self.layers.insert("/proc".into(), View::Processes);
        self.layers.insert("/sys".into(), View::ReadOnly);
        for folder in SHOWN.split_whitespace() {
            self.show(Path::new(folder));
        }
        for folder in SOURCES.map(Path::new) {
            if folder.is_dir() && !folder.is_symlink() && !self.is_named(folder) {
                self.layers.insert(folder.into(), View::NOTHING);
            }
        }
    }
}
