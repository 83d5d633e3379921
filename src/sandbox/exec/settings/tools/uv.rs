//! uv.

use std::path::Path;

use crate::sandbox::exec::settings::carrier::{Carrier, Outer, Role};
use crate::sandbox::exec::settings::formats::tree::UvToml;
use crate::sandbox::exec::settings::rules::{Base, Rules};
use crate::sandbox::exec::settings::workspaces;

const PLACE: &str = ".config/uv/uv.toml";

/// A leading `*` lets a name stand in the table `pip` too.
const RULES: Rules = Rules {
    texts: "*index.name *index.format *index.ignore-error-codes *index.cache-control.* *index-strategy *exclude-newer* \
        *no-build* *no-binary* *only-binary *insecure-host *trusted-host *resolution *prerelease* *fork-strategy \
        *link-mode *torch-backend *config-settings* *python-version *python-platform *-package *-dependencies \
        *dependency-metadata.* audit.* required-version python python-preference python-downloads preview-features \
        add-bounds publish-url check-url index.publish-url malware-check-url pip.annotation-style",
    sources: "*index *index.url *index-url *find-links *-mirror *-mirror-url python-downloads-json-url constraint \
        build-constraint override exclude",
    // uv would refuse to ask such an index without a login, which outgate's proxy may add.
    dropped: "*index.authenticate *-dir config-file env-file project project-environment working-directory internal* \
        run-recursion-depth pip.target pip.prefix pip.python cache-keys*",
    relative_to: Base::FolderOfFile,
    ..Rules::NONE
};

/// These describe one project, and uv refuses them in a `uv.toml`.
const OF_A_PROJECT: &str = "workspace sources dev-dependencies default-groups dependency-groups managed package \
    build-backend conflicts environments required-environments";

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let moved = user.path_in("UV_CONFIG_FILE");
    let own = user.in_config("uv/uv.toml");
    let mut system = user.in_system_config("uv/uv.toml").into_iter().chain(["/etc/uv/uv.toml".into()]);
    // The system's file serves in its place if the sandbox has that, and if not, only where the user has none.
    let system = system.find(|path| path.is_file()).map(|path| {
        let is_carried = !path.starts_with("/etc/uv") && !path.starts_with("/etc/xdg/uv") && !own.exists();
        (path, if is_carried && moved.is_none() { Role::Carried } else { Role::InSight })
    });
    let mut outer = carrier.outer(workspaces::file_of_uv(user).filter(|_| moved.is_none()));
    outer.iter_mut().for_each(as_uv_toml);
    carrier.files_and_outer::<UvToml>(
        &RULES,
        &[Vec::from_iter(system), Role::moved(moved.clone(), [own])].concat(),
        &outer,
        PLACE,
    );
    // A file that is named in this way also keeps uv from reading the project's.
    if moved.is_some() && carrier.settings.files.contains_key(Path::new(PLACE)) && user.home.is_dir() {
        carrier.settings.variables.insert("UV_CONFIG_FILE".into(), user.home.join(PLACE).into());
    }
    carrier.variables(&RULES, "UV_");
}

fn as_uv_toml(file: &mut Outer) {
    if file.path.ends_with("pyproject.toml") {
        let mut table = workspaces::uv_table(&file.text).unwrap_or_default();
        table.retain(|key, _| !OF_A_PROJECT.split(' ').any(|known| known == key));
        file.text = table.to_string();
    }
}
