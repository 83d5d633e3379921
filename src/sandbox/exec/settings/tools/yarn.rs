//! Yarn 1 and its successors, which share a prefix for their variables.

use super::npm;
use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::tree::Yaml;
use crate::sandbox::exec::settings::formats::yarnrc::Yarnrc;
use crate::sandbox::exec::settings::rules::{Base, Rules, is_listed};

const RULES: Rules = Rules {
    texts: "*registry *npmRegistryServer npmMinimalAgeGate npmPreapprovedPackages npmAudit* npmPublishAccess \
        approvedGitRepositories unsafeHttpWhitelist checksumBehavior immutablePatterns compressionLevel \
        cacheMigrationMode default* nodeLinker nm* pnp* supportedArchitectures.* packageExtensions.* logFilters.* \
        catalog* initScope initFields.* progressBarStyle taskPoolMode winLinkType",
    roots: "*caFilePath cafile",
    key_files: "*httpsKeyFilePath *httpsCertFilePath",
    dropped: "*Folder yarnPath installStatePath rcFilename config telemetry* lastUpdateCheck injectEnvironmentFiles \
        wrap-output",
    expands: true,
    relative_to: Base::FolderOfFile,
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    // Yarn 1 keeps root's settings in /usr/local/share.
    let system = ["/etc/yarn/config", "/etc/yarnrc", "/usr/local/share/.yarnrc"].map(Into::into);
    let own = [user.in_config("yarn/config"), user.home.join(".yarn/config"), user.home.join(".yarnrc")];
    let own = own.into_iter().chain(user.above_project(".yarnrc")).chain(user.path_in("YARN_CONFIG"));
    let files = [Role::InSight.of(system), Role::Carried.of(own)].concat();
    let outer = carrier.outer(user.above_in_project(".yarnrc"));
    carrier.files_and_outer::<Yarnrc>(&npm::RULES, &files, &outer, ".yarnrc");

    let name = user.variable("YARN_RC_FILENAME").unwrap_or(".yarnrc.yml");
    let own = [user.home.join(name)].into_iter().chain(user.above_project(name));
    let files = [Role::Unused.of([user.home.join(".yarnrc.yml")]), Role::Carried.of(own)].concat();
    let outer = carrier.outer(user.above_in_project(name));
    carrier.files_and_outer::<Yaml>(&RULES, &files, &outer, ".yarnrc.yml");

    for name in user.variables.keys() {
        if let Some(key) = name.to_uppercase().strip_prefix("YARN_") {
            let is_of_npm = is_listed(npm::RULES.texts, key) || is_listed(npm::RULES.dropped, key);
            carrier.variable(if is_of_npm { &npm::RULES } else { &RULES }, name, key);
        }
    }
}
