//! What the programs on `PATH` need, beside the system's own folders.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::paths::{entries, is_program};
use crate::config::ledger::Ledger;
use crate::config::links::resolve;

/// What programs load from beside their `bin` or `shims`. The rest of that folder may be a project, or hold a login.
const BESIDE_PROGRAMS: [&str; 11] = [
    "bin", "shims", "lib", "lib64", "libexec", "include", "share", "versions", "version", "installs",
    "plugins",
];

/// A folder with one of these is a toolchain and nothing else: a venv, conda, Go, a JDK, Maven, Gradle, pyenv,
/// Homebrew or CUDA.
const MARKERS: [&str; 9] = [
    "pyvenv.cfg",
    "conda-meta",
    "go.env",
    "lib/jrt-fs.jar",
    "bin/m2.conf",
    "init.d",
    "pyenv.d",
    "Cellar",
    "nvvm",
];

/// Variables that name a whole toolchain.
const VARIABLES: [&str; 2] = ["VIRTUAL_ENV", "JAVA_HOME"];

/// Installers put programs here, below the home. The command gets each program and not the folder, so that it can
/// install more.
pub const INSTALL_FOLDERS: [&str; 7] =
    [".local/bin", ".cargo/bin", "go/bin", "bin", ".bun/bin", ".deno/bin", ".dotnet/tools"];

/// The usual names of a project's virtual environment.
const VENVS: [&str; 3] = [".venv", "venv", "env"];

impl Layout {
    /// Shows the user's toolchains read-only. `folder` is the working folder, and `program` is the command's.
    pub fn add_toolchains(&mut self, home: &Path, folder: &Path, program: Option<&Path>, ledger: &Ledger) {
        let variable = |name: &str| env::var_os(name).map(PathBuf::from);
        let data = variable("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share"));
        let mut pending: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        pending.extend(VARIABLES.into_iter().filter_map(variable));
        pending.push(variable("RUSTUP_HOME").unwrap_or_else(|| home.join(".rustup")));
        pending.push(variable("UV_PYTHON_INSTALL_DIR").unwrap_or_else(|| data.join("uv/python")));
        pending.extend(program.map(|program| folder.join(program)));
        let venvs = VENVS.iter().map(|name| folder.join(name)).chain(variable("VIRTUAL_ENV"));
        pending.extend(venvs.map(|venv| venv.join("bin/python")));

        let mut seen = BTreeSet::new();
        while let Some(path) = pending.pop() {
            let Some(found) = resolve(&path).ok().filter(|found| path.is_absolute() && found.exists) else {
                continue;
            };
            let real = &found.real;
            // The project, or an earlier command, chose where such a link leads.
            let is_planted =
                found.links.iter().any(|link| link.path.starts_with(folder) || self.is_writable(&link.path));
            let is_planted = is_planted
                || !found.links.is_empty()
                    && !self.is_in_sight(real)
                    && ledger.maker_of_link(&path).is_some();
            if is_planted && !is_python(real) || home.starts_with(real) || real.starts_with("/proc") {
                continue;
            }
            self.show_links(&found);
            if real.starts_with(folder) || self.is_writable(real) || !seen.insert(real.clone()) {
                continue;
            }
            if self.is_in_sight(real) {
                pending.extend(self.links_out_of_sight(real));
            } else if is_planted {
                pending.extend(real.parent().map(PathBuf::from));
            } else if INSTALL_FOLDERS.iter().any(|name| home.join(name) == *real) {
                pending.extend(entries(real).filter(|entry| !entry.is_symlink() || is_program(entry)));
                pending.extend(real.ends_with(".local/bin").then(|| real.with_file_name("lib")));
            } else {
                pending.extend(needed_by(real, home));
                self.show(real);
            }
        }
    }

    /// A system's folder of programs has hundreds of links, and few of them lead out, as to `/opt`.
    fn links_out_of_sight(&self, real: &Path) -> Vec<PathBuf> {
        let leads_out = |link: &PathBuf| {
            let Ok(mut target) = link.read_link() else { return false };
            if target.starts_with("/etc/alternatives") {
                target = target.read_link().unwrap_or(target);
            }
            target.starts_with("../..") || target.is_absolute() && !self.is_in_sight(&target)
        };
        let all = real.read_dir().into_iter().flatten().flatten();
        let links = all.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        links.map(|entry| entry.path()).filter(leads_out).filter(|link| is_program(link)).collect()
    }
}

fn needed_by(real: &Path, home: &Path) -> Vec<PathBuf> {
    let holds_programs =
        |path: &Path| ["bin", "sbin", "shims", ".bin"].iter().any(|name| path.ends_with(name));
    let mut needed = Vec::new();
    // A script in a package loads that package's neighbours.
    needed
        .extend(real.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(PathBuf::from));
    let Some(parent) = real.parent() else { return needed };
    // A package below /opt, such as a browser, keeps its libraries beside its program.
    let is_package = parent.starts_with("/opt") && parent != Path::new("/opt");
    if real.is_file() && (holds_programs(parent) || is_package) {
        needed.push(parent.into());
    }
    if holds_programs(real) {
        needed.extend(entries(real).filter(|entry| entry.is_symlink() && is_program(entry)));
        if MARKERS.iter().any(|marker| parent.join(marker).exists()) {
            needed.push(parent.into());
        } else if parent != home {
            needed.extend(BESIDE_PROGRAMS.map(|name| parent.join(name)));
        }
    }
    needed
}

/// Whether `real` is the interpreter of a Python installation, which is what a venv links to.
fn is_python(real: &Path) -> bool {
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let has_library =
        |prefix: &Path| entries(&prefix.join("lib")).any(|library| library.join("os.py").is_file());
    (name.starts_with("python") || name.starts_with("pypy"))
        && is_program(real)
        && real.ancestors().nth(2).is_some_and(has_library)
}
