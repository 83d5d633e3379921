//! Command lines and lists of flags. A password can be any word of one, so only known shapes pass.

use super::rules::{is_listed, is_plain};
use crate::config::logins;

/// Programs whose arguments have no use for a login, unless one's name says so.
const KNOWN_PROGRAMS: &str = "less more vi vim nvim nano emacs emacsclient code subl delta diff-so-fancy difft \
    mergiraf git-lfs git-crypt nbstripout git-nbdiffdriver git-nbmergedriver qemu-* wasmtime valgrind";

/// With these, git or Cargo runs another command, or hands free text to a server.
const HANDS_ON: [&str; 15] = [
    "foreach",
    "filter-branch",
    "bisect",
    "p4",
    "svn",
    "login",
    "--exec",
    "--extcmd",
    "--upload-pack",
    "--receive-pack",
    "--push-option",
    "--server-option",
    "--to-cmd",
    "--cc-cmd",
    "--sendmail-cmd",
];

/// The properties of Java and its build tools that take free text and are no logins.
const KNOWN_PROPERTIES: &str = "*.encoding user.language user.country user.region user.variant user.timezone \
    user.home java.io.tmpdir java.library.path java.security.egd java.locale.providers https.protocols jdk.tls.* \
    javax.net.ssl.trustStore javax.net.ssl.trustStoreType maven.compiler.* maven.resolver.transport \
    aether.checksums.* aether.*checksumPolicy org.slf4j.simpleLogger.* style.color org.gradle.console \
    org.gradle.dependency.verification* org.gradle.logging.* org.gradle.warning.mode org.gradle.java.home \
    kotlin.compiler.execution.strategy";

/// Whether the arguments of git or Cargo, as an alias gives them, have no place for a login.
pub fn are_harmless_arguments(line: &str) -> bool {
    commands(line).is_some_and(|commands| are_harmless(&commands.concat()))
}

/// Whether a shell's script runs nothing but git, perhaps by way of a function of its own.
pub fn only_calls_git(script: &str) -> bool {
    let Some(commands) = commands(script) else { return false };
    let functions: Vec<_> = script
        .match_indices("()")
        .filter_map(|(end, _)| script[..end].split_whitespace().next_back())
        .collect();
    commands.iter().filter_map(|words| words.split_first()).all(|(program, arguments)| {
        let is_function = functions.contains(&program.as_str()) && arguments.iter().all(|word| is_slot(word));
        is_function || program == "git" && are_harmless(arguments)
    })
}

/// Whether the line for an editor, a filter or their like runs known programs, or others with only switches.
pub fn is_harmless_command(line: &str) -> bool {
    let Some(commands) = commands(line) else { return false };
    commands.iter().filter_map(|words| words.split_first()).all(|(program, arguments)| {
        let name = program.rsplit('/').next().unwrap_or(program);
        if program.contains('=') {
            false
        } else if name == "git" || is_listed(KNOWN_PROGRAMS, name) {
            are_harmless(arguments)
        } else {
            arguments.iter().all(|word| is_slot(word) || is_switch(word))
        }
    })
}

/// The name that a flag such as `-Dname=value` defines, if neither the name nor the value is known to be harmless.
pub fn unknown_definition(flag: &str) -> Option<String> {
    let flag = flag.replace(['"', '\''], "");
    let (name, value) = flag.split_once('=')?;
    let name = match name.strip_prefix("-D").or_else(|| name.strip_prefix("-P")) {
        Some(property) => property,
        None if name.starts_with("-javaagent") || name.starts_with("-agent") => name,
        // Java's `--add-opens` takes `module/package=module`.
        None if name.starts_with("--add-") || name.contains('/') && !name.starts_with('-') => return None,
        // A definition may be another flag's value, as in `--define=a=b` and `-ldflags=-X=a=b`.
        None if name.starts_with('-') => return value.contains('=').then(|| name.into()),
        None => name,
    };
    (!is_plain(value) && !is_listed(KNOWN_PROPERTIES, name)).then(|| name.into())
}

/// The words of a list of flags, each with its quotes.
pub fn flags(list: &str) -> Vec<&str> {
    let mut quote = None;
    let mut is_escaped = false;
    let ends_word = |letter: char| {
        if std::mem::take(&mut is_escaped) {
            return false;
        }
        match letter {
            '\\' => is_escaped = true,
            '"' | '\'' if quote.is_none() => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
        quote.is_none() && letter.is_whitespace()
    };
    list.split(ends_word).filter(|word| !word.is_empty()).collect()
}

fn are_harmless(arguments: &[String]) -> bool {
    let has = |wanted: &str| arguments.iter().any(|word| word == wanted);
    let reads = arguments.iter().any(|word| word.starts_with("--get")) || has("-l") || has("--list");
    let takes_text = |pair: &[String]| ["-x", "-o"].contains(&pair[0].as_str()) && !pair[1].starts_with('-');
    let is_harmless = |word: &String| {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let is_setting = name.contains('.') && !name.starts_with('-') || name == "--config";
        let is_joined = (name.starts_with("-x") || name.starts_with("-o")) && word.contains([' ', '=']);
        !(HANDS_ON.contains(&name)
            || is_setting && !is_plain(value)
            || is_joined
            || word.starts_with("ext::")
            || word.split_whitespace().any(logins::is_login_argument)
            || logins::without_bare_user(word) != word)
    };
    // What follows `--` in `cargo run` belongs to an unknown program.
    let mut for_program = arguments.iter().skip_while(|word| *word != "run").skip_while(|word| *word != "--");
    arguments.iter().all(is_harmless)
        && !arguments.windows(2).any(takes_text)
        && (!has("config") || reads)
        && for_program.all(|word| is_switch(word))
}

/// Whether the caller fills it in, as with `%f` and `$LOCAL`.
fn is_slot(word: &str) -> bool {
    word.len() == 2 && word.starts_with(['%', '$'])
        || ["$LOCAL", "$REMOTE", "$BASE", "$MERGED"].contains(&word)
}

/// A longer word after one dash may be a letter and its value, as in `-pPASSWORD`.
fn is_switch(word: &str) -> bool {
    match word.strip_prefix("--") {
        Some(name) => name.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-'),
        None => word.starts_with('-') && word.len() <= 2,
    }
}

/// The words of each command of a shell's script. `None` if it has a comment, or a command or an open end in quotes.
fn commands(script: &str) -> Option<Vec<Vec<String>>> {
    let mut commands = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut letters = script.chars().chain(['\n']);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if open == letter => quote = None,
            (Some('"'), '`') => return None,
            (Some('"'), '(') if word.ends_with('$') => return None,
            (None | Some('"'), '\\') => word.push(letters.next()?),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '#') if word.is_empty() => return None,
            (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '`') => {
                let ended = std::mem::take(&mut word);
                if !["", "{", "}"].contains(&ended.as_str()) {
                    words.push(ended);
                }
                if !" \t".contains(letter) {
                    commands.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(letter),
        }
    }
    (quote.is_none() && word.is_empty()).then_some(commands)
}
