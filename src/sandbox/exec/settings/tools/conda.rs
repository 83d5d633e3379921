//! conda and mamba.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::tree::Yaml;
use crate::sandbox::exec::settings::rules::Rules;

const RULES: Rules = Rules {
    texts: "channel_priority *_packages safety_checks solver subdir* repodata_fns exclude_newer* env_prompt",
    sources: "*channels channel_alias custom_channels.* custom_multichannels.* mirrored_channels.*",
    roots: "ssl_verify",
    logins: "channel_settings.*",
    key_files: "client_ssl_cert*",
    dropped: "*_dirs *_path root_prefix conda-build.*",
    expands: true,
    ..Rules::NONE
};

/// Most of conda's variables describe the active environment, and are no settings.
const VARIABLES: [&str; 6] =
    ["CHANNELS", "CHANNEL_ALIAS", "CHANNEL_PRIORITY", "DEFAULT_CHANNELS", "SSL_VERIFY", "OFFLINE"];

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let system = ["/etc/conda/.condarc", "/etc/conda/condarc"].map(Into::into);
    let of_installation = user.installation_of("conda").map(|folder| folder.join(".condarc"));
    let in_config = ["conda/.condarc", "conda/condarc"].map(|name| user.in_config(name));
    let in_home = [".conda/.condarc", ".conda/condarc", ".condarc"].map(|name| user.home.join(name));
    let own = in_config.into_iter().chain(in_home).chain(user.path_in("CONDARC"));
    let files = [Role::InSight.of(system.into_iter().chain(of_installation)), Role::Carried.of(own)].concat();
    carrier.files::<Yaml>(&RULES, &files, ".condarc");
    let files = Role::Carried.of([user.home.join(".mambarc")].into_iter().chain(user.path_in("MAMBARC")));
    carrier.files::<Yaml>(&RULES, &files, ".mambarc");
    for key in VARIABLES {
        carrier.variable(&RULES, &format!("CONDA_{key}"), key);
    }
}
