//! The parts of the user's home that the programs on `PATH` need.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use super::layout::View;
use super::paths::{entries, resolve};

/// What programs load from beside their `bin` or `shims`. The rest of that folder may be a project, or hold a login.
const BESIDE_PROGRAMS: [&str; 10] =
    ["bin", "shims", "lib", "lib64", "libexec", "include", "share", "versions", "version", "installs"];

/// A folder with one of these is a toolchain and nothing else: a venv, conda, Go, a JDK, Maven, Gradle, pyenv.
const MARKERS: [&str; 7] =
    ["pyvenv.cfg", "conda-meta", "go.env", "jmods", "bin/m2.conf", "init.d", "pyenv.d"];

/// The layers that show them, read-only, with the symbolic links that lead there.
pub fn inside(home: &Path, program: Option<&Path>) -> BTreeMap<PathBuf, View> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let mut pending: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    pending.extend(["VIRTUAL_ENV", "JAVA_HOME"].into_iter().filter_map(variable));
    pending.push(variable("RUSTUP_HOME").unwrap_or_else(|| home.join(".rustup")));
    pending.extend(program.and_then(|program| std::path::absolute(program).ok()));

    let (mut layers, mut seen) = (BTreeMap::new(), BTreeSet::new());
    while let Some(path) = pending.pop() {
        let Some(found) = resolve(&path).ok().filter(|found| path.is_absolute() && found.exists) else {
            continue;
        };
        for link in found.links.iter().filter(|link| link.path.starts_with(home)) {
            layers.extend(link.path.read_link().map(|target| (link.path.clone(), View::Link(target.into()))));
        }
        let real = found.real;
        if !real.starts_with(home) || real == home || !seen.insert(real.clone()) {
            continue;
        }
        pending.extend(needed_by(&real, home));
        layers.insert(real, View::ReadOnly);
    }
    layers
}

fn needed_by(real: &Path, home: &Path) -> Vec<PathBuf> {
    let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
    let holds_programs = |path: &Path| is_named(path, &["bin", "sbin", "shims", ".bin"]);
    let mut needed = Vec::new();
    // A script in a package loads that package's neighbours.
    needed
        .extend(real.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(PathBuf::from));
    let Some(parent) = real.parent() else { return needed };
    if real.is_file() && holds_programs(parent) {
        needed.push(parent.into());
    }
    if holds_programs(real) {
        needed.extend(entries(real).filter(|entry| entry.is_symlink()));
        if parent == home.join(".local") {
            // Its `share` holds the data of every application.
            needed.push(parent.join("lib"));
        } else if MARKERS.iter().any(|marker| parent.join(marker).exists()) {
            needed.push(parent.into());
        } else if parent != home {
            needed.extend(BESIDE_PROGRAMS.map(|name| parent.join(name)));
        }
    }
    needed
}
