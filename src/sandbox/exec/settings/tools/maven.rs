//! Maven.

use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::xml::Xml;
use crate::sandbox::exec::settings::rules::Rules;

const RULES: Rules = Rules {
    texts: "mirrors.* activeProfiles.* pluginGroups.* repositories.* pluginRepositories.* profiles.profile.id \
        profiles.profile.activation.* profiles.profile.repositories.* profiles.profile.pluginRepositories.* \
        profiles.profile.properties.maven.compiler.* profiles.profile.properties.*Encoding",
    sources: "mirrors.mirror.url *repository.url",
    flags: "MAVEN_OPTS MAVEN_ARGS",
    logins: "servers.* proxies.*",
    dropped: "localRepository",
    expands: true,
    // A profile's properties are the user's own inventions, and are often logins.
    warns: false,
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let mut arguments: Vec<_> = user.variable("MAVEN_ARGS").unwrap_or_default().split_whitespace().collect();
    let moved = take_settings_file(&mut arguments).map(|name| user.path(name));
    let global = user.installation_of("mvn").map(|folder| folder.join("conf/settings.xml"));
    let files = [Role::InSight.of(global), Role::moved(moved, [user.home.join(".m2/settings.xml")])].concat();
    carrier.files::<Xml>(&RULES, &files, ".m2/settings.xml");
    carrier.named_variables(&RULES, "MAVEN_OPTS");
    if !arguments.is_empty() {
        carrier.variable_with(&RULES, "MAVEN_ARGS", "MAVEN_ARGS", &arguments.join(" "));
    }
}

fn take_settings_file<'a>(arguments: &mut Vec<&'a str>) -> Option<&'a str> {
    if let Some(index) = arguments.iter().position(|word| word.starts_with("--settings=")) {
        return arguments.remove(index).strip_prefix("--settings=");
    }
    let index = arguments.windows(2).position(|pair| ["-s", "--settings"].contains(&pair[0]))?;
    arguments.drain(index..index + 2).next_back()
}
