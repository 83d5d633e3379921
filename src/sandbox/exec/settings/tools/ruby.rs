//! Bundler and RubyGems.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::tree::Yaml;
use crate::sandbox::exec::settings::rules::Rules;

const BUNDLER: Rules = Rules {
    texts: "bundle_with bundle_without bundle_only bundle_trust_policy bundle_version \
        bundle_gem__test bundle_gem__ci bundle_gem__linter",
    roots: "bundle_ssl_ca_cert",
    key_files: "bundle_ssl_client_cert",
    dropped: "bundle_*path bundle_bin bundle_gemfile bundle_app_config bundle_user_* bundle_local__*",
    // The login for a host stands under that host's name, so an unknown setting is usually one. No pattern may
    // name the mirrors, since `mirror__corp__com` is also the login for that host.
    warns: false,
    ..Rules::NONE
};

const GEMS: Rules = Rules {
    texts: ":sources sources",
    roots: ":ssl_ca_cert",
    flags: "gem install update :gem :install :update",
    key_files: ":ssl_client_cert",
    dropped: "*gemhome *gempath",
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let moved = user.path_in("BUNDLE_CONFIG").or_else(|| user.path_in("BUNDLE_USER_CONFIG"));
    let moved = moved.or_else(|| Some(user.path_in("BUNDLE_USER_HOME")?.join("config")));
    carrier.files::<Yaml>(
        &BUNDLER,
        &Role::moved(moved, [user.home.join(".bundle/config")]),
        ".bundle/config",
    );
    for name in user.variables.keys().filter(|name| name.starts_with("BUNDLE_")) {
        carrier.variable(&BUNDLER, name, name);
    }

    let own =
        [user.in_config("gem/gemrc"), user.home.join(".gemrc")].into_iter().chain(user.path_in("GEMRC"));
    let files = [Role::InSight.of(["/etc/gemrc".into()]), Role::Carried.of(own)].concat();
    carrier.files::<Yaml>(&GEMS, &files, ".gemrc");
}
