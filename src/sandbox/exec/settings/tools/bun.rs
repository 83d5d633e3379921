//! Bun.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::tree::Toml;
use crate::sandbox::exec::settings::rules::Rules;
use crate::sandbox::exec::settings::workspaces;

const RULES: Rules = Rules {
    texts: "registry install.registry install.registry.url install.scopes.* install.minimumReleaseAge* install.ca \
        install.security.scanner install.auto install.linker install.*hoistPattern install.lockfile.print \
        *logLevel run.shell",
    roots: "install.cafile",
    logins: "*.token *.password *.username",
    dropped: "install.cache install.cache.dir install.globalDir install.globalBinDir",
    expands: true,
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let files = Role::Carried.of([user.home.join(".bunfig.toml")]);
    let moved = user.path_in("XDG_CONFIG_HOME").map(|folder| folder.join(".bunfig.toml"));
    let outer = carrier.outer(workspaces::of_npm(user).map(|root| root.join("bunfig.toml")));
    carrier.files_and_outer::<Toml>(
        &RULES,
        &[files, Role::Carried.of(moved)].concat(),
        &outer,
        ".bunfig.toml",
    );
    carrier.variables(&RULES, "BUN_CONFIG_");
}
