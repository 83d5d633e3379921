//! Cargo and rustup.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::tree::Toml;
use crate::sandbox::exec::settings::rules::{Base, Rules};
use crate::sandbox::exec::settings::user::Author;
use crate::wire::text;

const RULES: Rules = Rules {
    texts: "registries.*.protocol registry.default *min-publish-age source.*.replace-with source.*.branch \
        source.*.tag source.*.rev patch.*.branch patch.*.tag patch.*.rev patch.*.version patch.*.package resolver.* \
        profile.* term.* unstable.* cache.* cargo-new.* future-incompat-report.* doc.* net.ssh.known-hosts \
        http.ssl-version* http.user-agent build.target build.jobs build.warnings target.*.linker target.*.ar \
        *rustflags *rustdocflags",
    commands: "target.*.runner",
    aliases: "alias.*",
    sources: "registries.*.index source.*.registry source.*.local-registry source.*.directory source.*.git \
        patch.*.git patch.*.path paths rustup-dist-server rustup-update-root",
    roots: "http.cainfo",
    logins: "*.token *.secret-key credential-alias.*",
    // A wrapper is nearly always sccache, whose server and store the sandbox lacks.
    dropped: "include* install.root build.*-dir build.*wrapper build.dep-info-basedir *credential-provider* \
        http.proxy-cainfo target-dir target-tmpdir",
    relative_to: Base::AboveFolderOfFile,
    ..Rules::NONE
};

/// Cargo also sets variables of its own for what it runs, such as `CARGO_PKG_NAME`.
const GROUPS: [&str; 11] = [
    "ALIAS_",
    "BUILD_",
    "HTTP_",
    "NET_",
    "PROFILE_",
    "REGISTRIES_",
    "REGISTRY_",
    "RESOLVER_",
    "TARGET_",
    "TERM_",
    "UNSTABLE_",
];

/// Cargo refuses a circle of includes, and this ends one.
const MAX_FILES: usize = 64;

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    // Cargo searches the folders above the project, so it finds ~/.cargo even if its own has moved.
    let usual = user.home.join(".cargo");
    let moved = user.path_in("CARGO_HOME");
    let is_usual_read = moved.is_none() || user.working_folder.starts_with(&user.home);
    let folders =
        moved.into_iter().chain(is_usual_read.then(|| usual.clone())).chain(user.above_project(".cargo"));

    let mut files = Role::Unused.of(["config", "config.toml"].map(|name| usual.join(name)));
    for folder in folders {
        add_with_includes(carrier, &file_in(&folder), Author::User, &mut files, &mut 0);
    }
    let outer = carrier.outer(user.above_in_project(".cargo").iter().map(|folder| file_in(folder)));
    for file in &outer {
        if file.text.parse::<Table>().is_ok_and(|table| table.contains_key("include")) {
            carrier.warn_of_outer(&file.path, "includes other files");
        }
    }
    carrier.files_and_outer::<Toml>(&RULES, &files, &outer, ".cargo/config.toml");

    for name in user.variables.keys() {
        if let Some(key) =
            name.strip_prefix("CARGO_").filter(|key| GROUPS.iter().any(|group| key.starts_with(group)))
        {
            carrier.variable(&RULES, name, key);
        }
    }
    carrier.named_variables(&RULES, "RUSTFLAGS RUSTDOCFLAGS RUSTUP_DIST_SERVER RUSTUP_UPDATE_ROOT");
}

fn file_in(folder: &Path) -> PathBuf {
    folder.join(if folder.join("config").exists() { "config" } else { "config.toml" })
}

fn add_with_includes(
    carrier: &mut Carrier<'_>,
    path: &Path,
    named_by: Author,
    files: &mut Vec<(PathBuf, Role)>,
    count: &mut usize,
) {
    *count += 1;
    if let Some(file) = carrier.open(path, named_by, Role::Unused).filter(|_| *count < MAX_FILES) {
        let table: Table = text::decode(&file.bytes.unwrap_or_default()).parse().unwrap_or_default();
        for include in table.get("include").and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default() {
            if let Some(name) = include.get("path").unwrap_or(include).as_str() {
                add_with_includes(carrier, &path.with_file_name(name), file.author, files, count);
            }
        }
    }
    files.push((path.into(), if named_by == Author::User { Role::Carried } else { Role::NamedByProject }));
}
