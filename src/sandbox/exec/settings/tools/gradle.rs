//! Gradle.

use std::path::Path;

use crate::config::logins;
use crate::sandbox::exec::settings::carrier::{Carrier, Role};
use crate::sandbox::exec::settings::formats::properties::Properties;
use crate::sandbox::exec::settings::rules::Rules;
use crate::sandbox::exec::settings::user::Author;
use crate::wire::text;

const RULES: Rules = Rules {
    texts: "org.gradle.dependency.verification* org.gradle.console org.gradle.logging.* org.gradle.warning.mode \
        org.gradle.priority org.gradle.configuration-cache.problems org.gradle.java.home",
    flags: "*jvmargs GRADLE_OPTS",
    // Most of the other properties are the user's own inventions, and are logins.
    warns: false,
    ..Rules::NONE
};

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let moved = user.path_in("GRADLE_USER_HOME");
    let usual = user.home.join(".gradle");
    let files = Role::moved(
        moved.as_ref().map(|folder| folder.join("gradle.properties")),
        [usual.join("gradle.properties")],
    );
    carrier.files::<Properties>(&RULES, &files, ".gradle/gradle.properties");
    carrier.named_variables(&RULES, "GRADLE_OPTS");

    let folder = moved.unwrap_or(usual);
    let mut names = vec!["init.gradle".into(), "init.gradle.kts".into()];
    if let Ok(entries) = folder.join("init.d").read_dir() {
        names.extend(entries.flatten().map(|entry| Path::new("init.d").join(entry.file_name())));
    }
    for name in
        names.iter().filter(|name| name.extension().is_some_and(|end| end == "gradle" || end == "kts"))
    {
        carry_script(carrier, &folder.join(name), &Path::new(".gradle").join(name));
    }
}

/// Mirrors are set in scripts. A login cannot be cut out of a program, so each goes whole or not at all.
fn carry_script(carrier: &mut Carrier<'_>, path: &Path, place: &Path) {
    let Some(file) = carrier.open(path, Author::User, Role::Carried) else { return };
    let script = file.bytes.map(|bytes| text::decode(&bytes).into_owned()).filter(|script| {
        !logins::is_login_name(script)
            && !logins::looks_random(script)
            && logins::cut_out(script, &carrier.user.secrets) == *script
    });
    if let Some(script) = script {
        carrier.settings.files.insert(place.into(), script);
    } else {
        carrier.settings.stand_ins.insert(file.real, String::new());
        carrier.warnings.push(format!(
            "Gradle's script {path:?} is not carried into the sandbox, since it may hold a login; if it names a \
             mirror, move that to a script of its own in init.d"
        ));
    }
}
