//! What a setting is, judged by its name and the shape of its value.
//!
//! An allow-list alone would lose each new safety setting, and a list of logins alone would leak each new
//! login. So a setting that no list names is kept only if its value has no room for a secret.

use crate::config::logins;

/// A tool's settings, as names with spaces between them. `*` stands for any text, and case, `-` and `_` do
/// not count, so one name serves for the file's spellings and the variable's.
pub struct Rules {
    /// The values of these keys are free text.
    pub texts: &'static str,
    /// Addresses or paths from which the tool takes packages or constraints.
    pub sources: &'static str,
    /// Paths of certificates to trust.
    pub roots: &'static str,
    /// Command lines, which would do something else if a part were cut out.
    pub commands: &'static str,
    /// The tool's own arguments, or after a `!` a shell's script.
    pub aliases: &'static str,
    /// Lists of flags, each of which stands alone.
    pub flags: &'static str,
    /// Logins that their names do not give away.
    pub logins: &'static str,
    /// Paths of files that hold a login.
    pub key_files: &'static str,
    /// Caches, prefixes and whatever else has no meaning in the sandbox.
    pub dropped: &'static str,
    /// Whether the tool puts a variable's value in place of `${NAME}`.
    pub expands: bool,
    pub relative_to: Base,
    /// Whether to warn of an unknown setting that is left out. Some files are mostly other programs' settings.
    pub warns: bool,
}

/// Where a tool starts a relative path from.
pub enum Base {
    WorkingFolder,
    FolderOfFile,
    AboveFolderOfFile,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Source,
    Roots,
    Command,
    Alias,
    Flags,
    Login,
    KeyFile,
    Proxy,
    Dropped,
    Unknown,
}

/// Values that switch something on or off, or pick a level.
const PLAIN_WORDS: &str = "true false yes no on off null none all always never auto default root strict warn \
    error deny allow ignore only disabled enabled :all: :none:";
const UNITS: &str = "ms s m h d w k g kb mb gb second minute hour day week month year";

/// An address under an unknown name is kept if the name has one of these.
const OF_A_MIRROR: &str = "*mirror* *registry* *index* *site* *binary* *dist* *download* *repo* *source*";

impl Rules {
    pub const NONE: Self = Self {
        texts: "",
        sources: "",
        roots: "",
        commands: "",
        aliases: "",
        flags: "",
        logins: "",
        key_files: "",
        dropped: "",
        expands: false,
        relative_to: Base::WorkingFolder,
        warns: true,
    };

    /// `key` has the names of the sections or tables around it, joined by dots.
    pub fn kind(&self, key: &str, value: &str) -> Kind {
        let lists = [
            (self.key_files, Kind::KeyFile),
            (self.logins, Kind::Login),
            (self.dropped, Kind::Dropped),
            (self.roots, Kind::Roots),
            (self.sources, Kind::Source),
            (self.commands, Kind::Command),
            (self.aliases, Kind::Alias),
            (self.flags, Kind::Flags),
            (self.texts, Kind::Text),
        ];
        let is_address = value.starts_with("https://") || value.starts_with("http://");
        if let Some((_, kind)) = lists.into_iter().find(|(list, _)| is_listed(list, key)) {
            // A `*` also covers names that nobody foresaw.
            let has_login_name = key.rsplit('.').next().is_some_and(logins::is_login_name);
            let is_login = kind == Kind::Text && has_login_name && !is_plain(value) && !is_address;
            return if is_login { Kind::Login } else { kind };
        }
        if is_listed("*proxy *proxyhost* *proxyport *proxyservers*", key) {
            Kind::Proxy
        } else if logins::is_login_name(key) || logins::looks_random(key) {
            Kind::Login
        } else if is_plain(value) || is_address && is_listed(OF_A_MIRROR, key) {
            Kind::Text
        } else {
            Kind::Unknown
        }
    }
}

/// Whether it is a switch, a small number, a size, a length of time or a date.
pub fn is_plain(value: &str) -> bool {
    let is_among = |words: &str, word: &str| words.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    let unit = value.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let is_amount = (1..=10).contains(&(value.len() - unit.len()))
        && (unit.is_empty()
            || is_among(UNITS, unit.trim())
            || is_among(UNITS, unit.trim().trim_end_matches('s')));
    value.is_empty()
        || is_amount
        || is_among(PLAIN_WORDS, value)
        || value.contains('-') && value.parse::<jiff::civil::Date>().is_ok()
        || value.parse::<jiff::Timestamp>().is_ok()
        || value.starts_with('P') && value.parse::<jiff::Span>().is_ok()
}

pub fn is_listed(list: &str, key: &str) -> bool {
    // A variable's name has `_` where a file's key has a dot.
    let is_variable = !key.contains(|letter: char| letter == '.' || letter.is_ascii_lowercase());
    let separators = if is_variable { "-_." } else { "-_" };
    let squashed = |text: &str| -> String {
        text.chars()
            .filter(|letter| !separators.contains(*letter))
            .map(|letter| letter.to_ascii_lowercase())
            .collect()
    };
    let key = squashed(key);
    // Most names differ in their first letter, which spares squashing them.
    let may_match = |pattern: &&str| match (pattern.as_bytes(), key.as_bytes()) {
        ([first, ..], [other, ..]) if first.is_ascii_alphabetic() => first.eq_ignore_ascii_case(other),
        _ => true,
    };
    list.split_ascii_whitespace().filter(may_match).any(|pattern| matches(&squashed(pattern), &key))
}

fn matches(pattern: &str, key: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == key };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = key.strip_prefix(first).and_then(|key| key.strip_suffix(last));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}
