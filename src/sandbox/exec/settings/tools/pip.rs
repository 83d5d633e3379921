//! pip.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::ini::Ini;
use crate::sandbox::exec::settings::rules::Rules;

const RULES: Rules = Rules {
    texts: "trusted-host only-binary no-binary uploaded-prior-to all-releases only-final upgrade-strategy \
        use-feature use-deprecated platform python-version implementation abi progress-bar root-user-action \
        exists-action format exclude config-settings",
    sources: "index index-url pypi-url extra-index-url find-links constraint build-constraint requirement",
    roots: "cert",
    key_files: "client-cert",
    dropped: "cache-dir download-cache log log-file local-log src prefix root target python wheel-dir config-file \
        build-tracker",
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let system = user.in_system_config("pip/pip.conf").into_iter().chain(["/etc/pip.conf".into()]);
    let installations =
        [user.path_in("VIRTUAL_ENV"), user.path_in("CONDA_PREFIX"), user.installation_of("python3")];
    let sites =
        installations.into_iter().flatten().filter(|folder| !folder.starts_with(&user.working_folder));
    let moved = user.path_in("PIP_CONFIG_FILE").filter(|path| user.working_folder.join(path).exists());
    let own = [user.home.join(".pip/pip.conf"), user.in_config("pip/pip.conf")];
    let mut files = [
        Role::InSight.of(sites.map(|folder| folder.join("pip.conf"))),
        Role::Carried.of(system),
        Role::moved(moved, own),
    ]
    .concat();
    // This turns off the system's files too.
    if user.variable("PIP_CONFIG_FILE") == Some("/dev/null") {
        carrier.settings.variables.insert("PIP_CONFIG_FILE".into(), "/dev/null".into());
        files.iter_mut().for_each(|(_, role)| *role = Role::Unused);
    }
    carrier.files::<Ini>(&RULES, &files, ".config/pip/pip.conf");
    carrier.variables(&RULES, "PIP_");
}
