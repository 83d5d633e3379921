//! Poetry. Its logins are in `auth.toml`, which is a credential store.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::tree::Toml;
use crate::sandbox::exec::settings::rules::Rules;

const RULES: Rules = Rules {
    texts: "repositories.*.url installer.* solver.* virtualenvs.prompt",
    roots: "certificates.*.cert",
    logins: "http-basic.* pypi-token.*",
    key_files: "certificates.*.client-cert",
    dropped: "*-dir home version virtualenvs.path",
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let moved = user.path_in("POETRY_CONFIG_DIR").map(|folder| folder.join("config.toml"));
    let files = Role::moved(moved, [user.in_config("pypoetry/config.toml")]);
    carrier.files::<Toml>(&RULES, &files, ".config/pypoetry/config.toml");
    carrier.variables(&RULES, "POETRY_");
}
