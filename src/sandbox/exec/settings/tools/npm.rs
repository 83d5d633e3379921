//! npm and pnpm, whose `.npmrc` Yarn 1 and Bun read too.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::config::ini;
use crate::sandbox::exec::settings::carrier::{Carrier, Outer, Role};
use crate::sandbox::exec::settings::formats::Format;
use crate::sandbox::exec::settings::formats::npmrc::Npmrc;
use crate::sandbox::exec::settings::formats::tree::{self, Yaml};
use crate::sandbox::exec::settings::rules::{Rules, is_listed, is_plain};
use crate::sandbox::exec::settings::sieve::Sieve;
use crate::sandbox::exec::settings::user::{Author, User};
use crate::sandbox::exec::settings::workspaces;
use crate::wire::text;

pub const RULES: Rules = Rules {
    texts: "registry @*:registry registries.* replace-registry-host ca before tag access scope also only omit include \
        min-release-age* minimum-release-age* trust-policy* allow-* *-built-dependencies audit-level audit-config.* \
        save-prefix save-workspace-protocol save-catalog-name install-strategy lockfile-version cpu os libc \
        supported-architectures.* node-linker *hoist-pattern package-import-method resolution-mode catalog-mode \
        use-node-version node-version node-mirror* verify-deps-before-run git-shallow-hosts publish-branch \
        init-author-* init.* init-license init-type init-version version-* tag-version-prefix message preid sbom-* \
        loglevel reporter color heading depth umask python msvs-version disturl runtime target arch target-arch",
    commands: "script-shell shell editor viewer git",
    roots: "cafile",
    flags: "node-options",
    logins: "//* cert email",
    key_files: "*keyfile *certfile",
    dropped: "cache cache-dir cache-folder prefix global-prefix local-prefix userconfig globalconfig \
        npmrc-auth-file logs-dir tmp init-module node-gyp nodedir devdir store-dir state-dir config-dir global-dir \
        global-bin-dir global-folder global-virtual-store-dir yarn-offline-mirror yarn-path user-agent npm-version \
        local-address browser auth-type sign-git-* version-sign-git-tag last-update-check",
    expands: true,
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let own_file = own_variable(user, "userconfig").map(|path| user.path(path));
    let own_files = Role::moved(own_file.clone(), [user.home.join(".npmrc")]);
    let global = global_file(carrier, &own_file.unwrap_or_else(|| user.home.join(".npmrc")));
    // People keep the file here and point a variable at it, which only some of their shells set.
    let unused = Role::Unused.of([user.in_config("npm/npmrc"), "/etc/npmrc".into()]);
    let outer = carrier.outer(project_files(user));
    let files = [unused, Role::Carried.of(global), own_files].concat();
    carrier.files_and_outer::<Npmrc>(&RULES, &files, &outer, ".npmrc");
    carry_pnpm(carrier);

    for (name, value) in &user.variables {
        let lower_case = name.to_lowercase();
        let Some(key) =
            ["npm_config_", "pnpm_config_"].iter().find_map(|prefix| lower_case.strip_prefix(prefix))
        else {
            continue;
        };
        if !is_handed_on(user, name) || is_harmless(user, key, value) {
            carrier.variable(&RULES, name, key);
        }
    }
    // npm takes either spelling, and outgate's own bundle is named by the lower one, which must win.
    if let Some(roots) = carrier.settings.variables.remove("NPM_CONFIG_CAFILE") {
        carrier.settings.variables.entry("npm_config_cafile".into()).or_insert(roots);
    }
    let corepack = Rules { texts: "npm-registry integrity-keys", dropped: "home root", ..Rules::NONE };
    carrier.variables(&corepack, "COREPACK_");
}

/// The `.npmrc` files of the project that npm, pnpm or Yarn 1 obeys here, of which later ones win.
fn project_files(user: &User) -> Vec<PathBuf> {
    let of_npm = workspaces::of_npm(user);
    let mut files: Vec<_> =
        [workspaces::of_pnpm(user), of_npm].iter().flatten().map(|root| root.join(".npmrc")).collect();
    if of_npm.is_some_and(|root| root.join("yarn.lock").exists()) {
        files.extend(user.above_in_project(".npmrc"));
    }
    files.sort_by_key(|path| path.components().count());
    files.dedup();
    files
}

/// pnpm 10 reads the user's settings from `rc`, and later ones from `config.yaml`, so a workspace's go into both.
fn carry_pnpm(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let mut for_rc = Vec::new();
    let mut for_yaml = Vec::new();
    for Outer { path, text } in
        carrier.outer(workspaces::of_pnpm(user).map(|root| root.join("pnpm-workspace.yaml")))
    {
        let Some(mut table) = tree::yaml_table(&text) else {
            carrier.warn_of_outer(&path, "is not YAML that outgate can read");
            continue;
        };
        table.retain(|key, _| !is_listed("packages catalog catalogs", key));
        for_rc.push(Outer { path: path.clone(), text: as_npmrc(&table).text() });
        for_yaml.push(Outer { path, text: Yaml(table).text() });
    }
    let own = |name: &str| Role::Carried.of([user.in_config("pnpm").join(name)]);
    carrier.files::<Npmrc>(&RULES, &own("auth.ini"), ".config/pnpm/auth.ini");
    carrier.files_and_outer::<Npmrc>(&RULES, &own("rc"), &for_rc, ".config/pnpm/rc");
    carrier.files_and_outer::<Yaml>(&RULES, &own("config.yaml"), &for_yaml, ".config/pnpm/config.yaml");
}

/// `minimumReleaseAge` becomes `minimum-release-age`. That syntax has no tables.
fn as_npmrc(table: &Table) -> Npmrc {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let mut entries = Vec::new();
    for (key, value) in table {
        let mut name = String::new();
        for letter in key.chars() {
            if letter.is_ascii_uppercase() {
                name.push('-');
            }
            name.push(letter.to_ascii_lowercase());
        }
        match value {
            Value::Table(_) => {}
            Value::Array(items) => {
                entries.extend(items.iter().map(|item| (format!("{name}[]"), plain(item))))
            }
            _ => entries.push((name, plain(value))),
        }
    }
    Npmrc(entries)
}

/// `npm run` and `npx` hand every setting to a script in lower case, among them the project's. Those may name
/// any file, and npm has filled in any of the user's variables that they asked for.
fn is_handed_on(user: &User, name: &str) -> bool {
    user.variable("npm_execpath").is_some() && (name.starts_with("npm_") || name.starts_with("pnpm_"))
}

/// The user's own variable looks the same as one that is handed on, so what cannot leak is kept.
fn is_harmless(user: &User, key: &str, value: &str) -> bool {
    let others = user.variables.iter().filter(|(name, _)| !name.to_lowercase().contains("npm_"));
    let mut quoted =
        others.filter(|(_, other)| other.len() >= 8 && *other != value && value.contains(*other));
    is_plain(value)
        || is_listed("registry @*:registry", key) && value.starts_with("http") && quoted.next().is_none()
}

fn own_variable<'a>(user: &'a User, key: &str) -> Option<&'a str> {
    let wanted = format!("npm_config_{key}");
    let mut named = user.variables.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&wanted));
    named.rfind(|(name, _)| !is_handed_on(user, name)).map(|(_, value)| value.as_str())
}

/// The `etc/npmrc` of npm's prefix, which a variable or the user's own file may move.
fn global_file(carrier: &mut Carrier<'_>, own_file: &Path) -> Option<PathBuf> {
    let user = carrier.user;
    let file = carrier.open(own_file, Author::User, Role::Unused).filter(|file| file.author == Author::User);
    let entries = ini::npmrc_entries(&text::decode(&file.and_then(|file| file.bytes).unwrap_or_default()));
    let sieve = Sieve::new(user, &RULES, Author::User, None);
    let path = |key: &str| {
        let in_file = entries.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str());
        own_variable(user, key).or(in_file).map(|value| user.path(&sieve.expanded(value)))
    };
    let prefix =
        || path("prefix").or_else(|| user.path_in("PREFIX")).or_else(|| user.installation_of("node"));
    path("globalconfig").or_else(|| Some(prefix()?.join("etc/npmrc")))
}
