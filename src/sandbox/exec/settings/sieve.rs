//! Applies a tool's rules to the values of one file, or to its variables.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::commands;
use super::rules::{Base, Kind, Rules, is_listed, is_plain};
use super::user::{Author, Found, User};
use crate::config::logins;
use crate::wire::text;

/// The largest settings file, list of constraints or bundle of certificates that is read.
pub const MAX_FILE: u64 = 4 << 20;

pub struct Sieve<'a> {
    user: &'a User,
    rules: &'a Rules,
    author: Author,
    /// Where relative paths start, if not in the working folder.
    base: Option<PathBuf>,
    pub findings: Findings,
}

#[derive(Default)]
pub struct Findings {
    /// Whether the file holds a login, or what may be one, or a proxy that would lead the tool astray.
    pub needs_stand_in: bool,
    pub needed: Vec<PathBuf>,
    /// These are the folders that the user's settings name, and any path that the project's name. Being
    /// named is not enough for the sandbox to see them.
    pub unshown: BTreeSet<PathBuf>,
    /// These are the folders of `unshown` in which pip and uv look for packages.
    pub find_links: BTreeSet<PathBuf>,
    /// What was replaced in the settings that are kept, in words for a warning.
    pub replaced: Vec<String>,
    /// These texts take the place of files that the settings name.
    pub stand_ins: BTreeMap<PathBuf, String>,
    /// The keys that were left out because nothing is known of them.
    pub unknown: Vec<String>,
}

impl<'a> Sieve<'a> {
    pub fn new(user: &'a User, rules: &'a Rules, author: Author, file: Option<&Path>) -> Self {
        let folder = file.and_then(Path::parent);
        let base = match rules.relative_to {
            Base::WorkingFolder => None,
            Base::FolderOfFile => folder,
            Base::AboveFolderOfFile => folder.and_then(Path::parent),
        };
        Self { user, rules, author, base: base.map(PathBuf::from), findings: Findings::default() }
    }

    /// What the sandbox gets for this value, if anything.
    pub fn value(&mut self, key: &str, value: &str) -> Option<String> {
        let earlier = self.findings.replaced.len();
        let mut withheld = Vec::new();
        let expanded = self.expand(value, &mut withheld);
        self.findings.replaced.extend(withheld);
        let kept = self.sift(key, expanded);
        if !kept.as_ref().is_some_and(|kept| kept.contains(logins::REMOVED)) {
            self.findings.replaced.truncate(earlier);
        }
        kept
    }

    /// Whether a list under this key is one command line, of which no word may be left out.
    pub fn is_command(&self, key: &str) -> bool {
        matches!(self.rules.kind(key, ""), Kind::Command | Kind::Alias)
    }

    fn sift(&mut self, key: &str, value: String) -> Option<String> {
        // A file of the project's is the command's to edit, so only a sure login is reason to cover it.
        let is_users = self.author == Author::User;
        match self.rules.kind(key, &value) {
            Kind::Text => return Some(self.text(&value)),
            Kind::Source => return Some(self.sources(key, &value)),
            Kind::Roots => return Some(self.roots(&value)),
            Kind::Flags => return Some(self.flags(&value)),
            kind @ (Kind::Command | Kind::Alias) => {
                let is_known = match value.strip_prefix('!') {
                    _ if kind == Kind::Command => commands::is_harmless_command(&value),
                    Some(script) => commands::only_calls_git(script),
                    None => commands::are_harmless_arguments(&value),
                };
                let has_login =
                    self.text(&value) != value || value.split_whitespace().any(logins::is_login_argument);
                if is_known && !has_login {
                    return Some(value);
                }
                self.findings.needs_stand_in |= is_users || has_login;
                // Without its filter, git would commit what the filter was to take out.
                if self.rules.warns || key.starts_with("filter.") {
                    let key = self.text(key);
                    self.findings.unknown.push(key);
                }
            }
            Kind::KeyFile => {
                if let Some(real) = self.find(&value).filter(|real| real.is_file()) {
                    self.findings.stand_ins.insert(real, String::new());
                }
                self.findings.needs_stand_in = true;
            }
            Kind::Login => self.findings.needs_stand_in |= !["", "true", "false"].contains(&value.as_str()),
            Kind::Proxy => {
                self.text(&value);
                self.findings.needs_stand_in |= is_users && !is_plain(&value);
            }
            Kind::Unknown => {
                self.text(&value);
                self.findings.needs_stand_in |= is_users;
                if self.rules.warns {
                    let key = self.text(key);
                    self.findings.unknown.push(key);
                }
            }
            Kind::Dropped => {}
        }
        None
    }

    /// Free text without its logins. Keys pass through here too, since some are addresses.
    pub fn text(&mut self, text: &str) -> String {
        let cleaned = logins::cut_out(text, &self.user.secrets);
        self.findings.needs_stand_in |= cleaned != text;
        self.note_replacements(text, &cleaned);
        cleaned
    }

    fn note_replacements(&mut self, text: &str, cleaned: &str) {
        if cleaned.matches(logins::REMOVED).count() <= text.matches(logins::REMOVED).count() {
            return;
        }
        let is_replaced = |(name, value): &(&String, &String)| {
            logins::is_secret_variable(name, value) && logins::without_secret(text, value) != text
        };
        let mut replaced: Vec<_> =
            self.user.variables.iter().filter(is_replaced).map(|(name, _)| value_of(name)).collect();
        if replaced.is_empty() {
            replaced.push("a part of a setting".into());
        }
        self.findings.replaced.extend(replaced);
    }

    /// Notes a login in lines that the tool does not read, such as an old token in a comment.
    pub fn check_unread<'t>(&mut self, lines: impl IntoIterator<Item = &'t str>) {
        for line in lines {
            self.findings.needs_stand_in |= logins::cut_out(line, &self.user.secrets) != line;
            let name =
                line.split_once(['=', ':']).map(|_| line.rsplit_once('=').map_or(line, |(name, _)| name));
            self.findings.needs_stand_in |=
                name.is_some_and(logins::is_login_name) || logins::looks_random(line);
        }
    }

    /// Fills in the user's variables, which the sandbox will not have. A secret's is never filled in.
    pub fn expanded(&self, value: &str) -> String {
        self.expand(value, &mut Vec::new())
    }

    fn expand(&self, value: &str, withheld: &mut Vec<String>) -> String {
        if !self.rules.expands || self.author == Author::Project {
            return value.into();
        }
        // Bun and conda also know `$NAME`.
        if let Some(filled) = value.strip_prefix('$').and_then(|name| self.variable(name, withheld)) {
            return filled.into();
        }
        let mut expanded = String::new();
        let mut rest = value;
        while let Some((before, after)) = rest.split_once("${")
            && let Some((reference, after)) = after.split_once('}')
        {
            // npm writes `${NAME?}`, Yarn `${NAME:-default}` and Maven `${env.NAME}`.
            let name = reference.trim_start_matches("env.").split(['?', ':', '-']).next().unwrap_or_default();
            expanded += before;
            expanded += self.variable(name, withheld).unwrap_or(&format!("${{{reference}}}"));
            rest = after;
        }
        expanded + rest
    }

    fn variable(&self, name: &str, withheld: &mut Vec<String>) -> Option<&'a str> {
        let value = self.user.variable(name);
        let is_place = value.is_some_and(|value| value.starts_with('/') || value.contains("://"));
        if logins::is_login_variable(name) || !is_place && value.is_some_and(logins::looks_random) {
            withheld.push(value_of(if value.is_some() { name } else { "a variable" }));
            return Some(logins::REMOVED);
        }
        value
    }

    fn flags(&mut self, value: &str) -> String {
        let cleaned = self.text(value);
        let mut kept: Vec<&str> = Vec::new();
        let mut awaits_login = false;
        let mut follows_kept_flag = false;
        for word in commands::flags(&cleaned) {
            let is_login = logins::is_login_argument(word) || awaits_login && !word.starts_with('-');
            awaits_login = is_login && word.starts_with('-') && !word.contains('=');
            self.findings.needs_stand_in |= is_login;
            let mut is_kept = !is_login && !is_listed("-D*proxy*=* -Dmaven.repo.local=*", word);
            if is_kept && let Some(name) = commands::unknown_definition(word) {
                self.findings.needs_stand_in |= self.author == Author::User;
                self.findings.unknown.push(name);
                is_kept = false;
            }
            if is_kept {
                kept.push(word);
            } else if follows_kept_flag && !word.starts_with('-') {
                // A flag such as `--define` would take the next word in this one's place.
                kept.pop();
            }
            follows_kept_flag = is_kept && word.starts_with('-') && !word.contains('=');
        }
        kept.join(" ")
    }

    /// Sifts a value that names one place, or a list of them.
    fn sources(&mut self, key: &str, value: &str) -> String {
        let has_packages = self.author == Author::User && is_listed("*find-links", key);
        let value = self.text(value);
        if let Some(whole) = self.source(&value, has_packages) {
            return whole;
        }
        let is_separator = |letter: char| letter.is_whitespace() || ",|".contains(letter);
        let mut list = String::new();
        for part in value.split_inclusive(is_separator) {
            let place = part.trim_end_matches(is_separator);
            let address = logins::without_bare_user(place);
            self.findings.needs_stand_in |= address != place;
            list += self.source(place, has_packages).as_deref().unwrap_or(address);
            list += &part[place.len()..];
        }
        list
    }

    /// Notes a local file or folder, and returns its real path, since the links on the way may be absent inside.
    fn source(&mut self, place: &str, has_packages: bool) -> Option<String> {
        if let Some((before, path)) = place.split_once("file://") {
            let path = percent_encoding::percent_decode_str(path).decode_utf8().ok()?;
            let real = self.source(&path, has_packages)?.replace('%', "%25").replace(' ', "%20");
            return Some(format!("{before}file://{real}"));
        }
        if self.author == Author::Project {
            return self.of_project(place);
        }
        let real = self.find(place)?;
        let holds_more = self.user.home.starts_with(&real) || self.user.working_folder.starts_with(&real);
        if real.is_dir() && !holds_more {
            self.findings.unshown.insert(real.clone());
            if has_packages {
                self.findings.find_links.insert(real.clone());
            }
        } else if real.is_file() {
            self.constraints(&real);
        }
        real.to_str().map(String::from)
    }

    /// The setting moves to another file, where a relative path would mean another place.
    fn of_project(&mut self, place: &str) -> Option<String> {
        let path = self.base.as_ref().filter(|_| !is_plain(place))?.join(place);
        let Found::At(real, _) = self.user.find(&path, Author::Project) else { return None };
        self.findings.unshown.insert(real.clone());
        real.to_str().map(String::from)
    }

    fn constraints(&mut self, real: &Path) {
        if self.findings.needed.iter().any(|shown| shown == real) {
            return;
        }
        let Some(bytes) = read(real) else { return };
        let content = text::decode(&bytes);
        if content.contains("PRIVATE KEY") {
            return;
        }
        self.findings.needed.push(real.into());
        let cleaned = logins::cut_out(&content, &self.user.secrets);
        if cleaned != content {
            self.note_replacements(&content, &cleaned);
            self.findings.stand_ins.insert(real.into(), cleaned);
        }
        for line in content.lines() {
            let mut words = line
                .split(|letter: char| letter.is_whitespace() || letter == '=')
                .filter(|word| !word.is_empty());
            if let Some("-c" | "-r" | "--constraint" | "--requirement") = words.next()
                && let Some(name) = words.next()
                && let Some(path) = real.with_file_name(name).to_str()
            {
                self.source(path, false);
            }
        }
    }

    fn roots(&mut self, value: &str) -> String {
        if self.author == Author::Project {
            return self.of_project(value).unwrap_or_else(|| self.text(value));
        }
        let found = self.find(value).filter(|_| !is_plain(value));
        self.findings.unshown.extend(found.clone().filter(|real| real.is_dir()));
        let Some((real, bytes)) = found.and_then(|real| Some((real.clone(), read(&real)?))) else {
            return self.text(value);
        };
        let has = |mark: &str| memchr::memmem::find(&bytes, mark.as_bytes()).is_some();
        if has("PRIVATE KEY") {
            let mut blocks = pem::parse_many(&bytes).unwrap_or_default();
            blocks.retain(|block| block.tag().ends_with("CERTIFICATE"));
            self.findings.stand_ins.insert(real.clone(), pem::encode_many(&blocks));
        }
        if has("CERTIFICATE-----") {
            self.findings.needed.push(real.clone());
        }
        real.to_string_lossy().into_owned()
    }

    /// The real path of what the user named outside the project.
    fn find(&self, name: &str) -> Option<PathBuf> {
        let path = self.user.path(name);
        if name.is_empty() || name.contains("://") {
            return None;
        }
        let path = if path.is_absolute() { path } else { self.base.as_ref()?.join(path) };
        match self.user.find(&path, self.author) {
            Found::At(real, Author::User) if !real.starts_with("/proc") && !real.starts_with("/sys") => {
                Some(real)
            }
            _ => None,
        }
    }
}

fn value_of(variable: &str) -> String {
    format!("the value of {}", text::printable(variable))
}

/// Nothing for a pipe, which could keep the start waiting, or for a file that is too large.
pub fn read(real: &Path) -> Option<Vec<u8>> {
    real.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_FILE)?;
    fs::read(real).ok()
}
