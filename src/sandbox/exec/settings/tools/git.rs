//! Git. Its files become one, except those that are included on a condition, which git must judge itself.

use std::path::{Path, PathBuf};

use crate::sandbox::exec::git_config::{self, Entry, MAX_INCLUDE_DEPTH};
use crate::sandbox::exec::settings::carrier::{Carrier, Role, Settings, UNREADABLE};
use crate::sandbox::exec::settings::rules::Rules;
use crate::sandbox::exec::settings::sieve::Sieve;
use crate::sandbox::exec::settings::user::{Author, User};
use crate::wire::text;

const FOLDER: &str = ".config/git";

/// Files that include each other several times would otherwise multiply.
const MAX_FILES: usize = 200;

/// Git would otherwise say only that it knows no such command.
const ALIAS_LEFT_OUT: &str =
    "!echo 'outgate left this alias out of the sandbox, since it may hold a login' >&2; exit 1; :";

const RULES: Rules = Rules {
    texts: "user.name user.email author.* committer.* url.*.insteadOf url.*.pushInsteadOf init.default* safe.* \
        core.autocrlf core.eol core.safecrlf core.whitespace core.abbrev core.comment* core.checkStat core.fsync* \
        core.sharedRepository core.excludesFile core.attributesFile commit.cleanup commit.template advice.* am.* \
        apply.* blame.* branch.* checkout.* clone.* color.* column.* diff.* fetch.* format.* fsck.* gc.* grep.* \
        help.autocorrect i18n.* index.* log.* merge.* notes.* pack.* pretty.* protocol.* pull.* push.default \
        push.recurseSubmodules rebase.* receive.* remote.pushDefault remote.*.fetch remote.*.push remote.*.url \
        stash.* status.* submodule.* tag.sort transfer.* versionsort.* http.*version lfs.fetch*clude lfs.url \
        git-author-* git-committer-* email git-allow-protocol",
    roots: "http.*sslCAInfo",
    commands: "core.editor core.pager pager.* sequence.editor interactive.diffFilter filter.*.clean filter.*.smudge \
        filter.*.process diff.external diff.*.command diff.*.textconv merge.*.driver difftool.*.cmd difftool.*.path \
        mergetool.*.cmd mergetool.*.path mergetool.*.layout trailer.*",
    aliases: "alias.*",
    logins: "http.*extraHeader sendemail.* imap.* format.headers",
    key_files: "http.*sslKey http.*sslCert http.*cookieFile",
    // Signing needs a key, and the others name programs, sockets and folders of the host's.
    dropped: "*.gpgSign tag.forceSignAnnotated user.signingKey gpg.* log.showSignature core.sshCommand core.askPass \
        core.fsmonitor init.templateDir maintenance.* trace2.* lfs.storage",
    // Many other programs keep their settings, and their tokens, in git's files.
    warns: false,
    ..Rules::NONE
};

const VARIABLES: &str = "GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL EMAIL \
    GIT_ALLOW_PROTOCOL GIT_PROTOCOL_FROM_USER GIT_CONFIG_NOSYSTEM GIT_LFS_SKIP_SMUDGE GIT_TERMINAL_PROMPT";

pub fn carry(carrier: &mut Carrier<'_>) {
    let user = carrier.user;
    let own = Role::moved(
        user.path_in("GIT_CONFIG_GLOBAL"),
        [user.in_config("git/config"), user.home.join(".gitconfig")],
    );
    // The system's file is carried too, since what it includes or names may be out of sight.
    let mut system = Role::moved(user.path_in("GIT_CONFIG_SYSTEM"), ["/etc/gitconfig".into()]);
    if user.variable("GIT_CONFIG_NOSYSTEM").is_some_and(|value| !["0", "false", "no", "off"].contains(&value))
    {
        system.iter_mut().for_each(|(_, role)| *role = Role::Unused);
    } else if user.variable("GIT_CONFIG_SYSTEM").is_some() {
        carrier.settings.variables.insert("GIT_CONFIG_SYSTEM".into(), "/dev/null".into());
    }

    let mut reader = Reader { carrier, files: 0, copies: 0, is_unreadable: false };
    let mut entries = Vec::new();
    for (path, role) in [system, own].concat() {
        let found = reader.file(&path, Author::User, role, 0);
        if role == Role::Carried {
            entries.extend(found);
        }
    }
    let mut sieve = Sieve::new(user, &RULES, Author::User, None);
    let origin = Origin { path: &user.working_folder, author: Author::User, role: Role::Carried, depth: 0 };
    entries.extend(reader.sift(in_variables(user), &origin, &mut sieve).carried);
    reader.carrier.take(sieve.findings, Role::Carried, "git's variables");

    if reader.is_unreadable || !entries.is_empty() {
        let text = if reader.is_unreadable { UNREADABLE.into() } else { text_of(&entries) };
        carrier.settings.files.insert(Path::new(FOLDER).join("config"), text);
    }
    for name in ["ignore", "attributes"] {
        copy(carrier, &user.in_config("git").join(name), Author::User, name);
    }
    carrier.named_variables(&RULES, VARIABLES);
}

/// Adds the names to each file that may be the global one, since a condition may choose among them.
pub fn ignore(settings: &mut Settings, names: &[PathBuf]) {
    let mut patterns = String::new();
    for name in names {
        patterns += "\n/";
        for letter in name.to_string_lossy().chars() {
            match letter {
                '\n' | '\r' => patterns.push('?'),
                char::REPLACEMENT_CHARACTER => patterns.push('*'),
                '\\' | '*' | '?' | '[' | ' ' => patterns.extend(['\\', letter]),
                _ => patterns.push(letter),
            }
        }
        patterns.push('\n');
    }
    let usual = Path::new(FOLDER).join("ignore");
    settings.files.entry(usual.clone()).or_default();
    for (place, text) in &mut settings.files {
        if *place == usual || place.to_string_lossy().starts_with(&format!("{FOLDER}/excludesfile-")) {
            *text += &patterns;
        }
    }
}

struct Reader<'a, 'u> {
    carrier: &'a mut Carrier<'u>,
    files: usize,
    copies: usize,
    is_unreadable: bool,
}

/// The file that some entries come from.
struct Origin<'a> {
    path: &'a Path,
    author: Author,
    role: Role,
    depth: usize,
}

#[derive(Default)]
struct Sifted {
    /// These entries go into the sandbox's home.
    carried: Vec<Entry>,
    /// These entries go into the file's stand-in, which names other files as the host's does.
    in_place: Vec<Entry>,
}

impl Reader<'_, '_> {
    fn file(&mut self, path: &Path, named_by: Author, role: Role, depth: usize) -> Vec<Entry> {
        let Some(file) = self.carrier.open(path, named_by, role) else { return Vec::new() };
        self.files += 1;
        let bytes = file.bytes.as_ref().filter(|_| depth <= MAX_INCLUDE_DEPTH && self.files <= MAX_FILES);
        let Some((bytes, entries)) = bytes.and_then(|bytes| Some((bytes, git_config::parse(bytes).ok()?)))
        else {
            self.carrier.unreadable(&file, role);
            self.is_unreadable |= role == Role::Carried;
            return Vec::new();
        };
        let mut sieve = Sieve::new(self.carrier.user, &RULES, file.author, None);
        let content = String::from_utf8_lossy(bytes);
        sieve.check_unread(content.lines().filter_map(|line| Some(line.split_once(['#', ';'])?.1)));
        let sifted = self.sift(entries, &Origin { path, author: file.author, role, depth }, &mut sieve);
        if sieve.findings.needs_stand_in {
            self.carrier.settings.stand_ins.insert(file.real, text_of(&sifted.in_place));
        }
        self.carrier.take(sieve.findings, role, "git's settings");
        sifted.carried
    }

    fn sift(&mut self, entries: Vec<Entry>, origin: &Origin<'_>, sieve: &mut Sieve<'_>) -> Sifted {
        let mut sifted = Sifted::default();
        for mut entry in entries.into_iter().filter(|entry| !entry.section.is_empty()) {
            let name = String::from_utf8_lossy(&entry.name()).into_owned();
            let value = entry.value.as_deref().map_or("true".into(), String::from_utf8_lossy).into_owned();
            entry.subsection =
                entry.subsection.map(|bytes| sieve.text(&String::from_utf8_lossy(&bytes)).into());
            let path = self.carrier.user.path(&value);

            if ["include", "includeif"].contains(&entry.section.as_str()) && entry.key == "path" {
                sifted.in_place.push(entry.clone());
                sifted.carried.extend(self.include(entry, &origin.path.with_file_name(path), origin));
                continue;
            }
            // Where lines end in a bare CR, git takes all that follow for one value, and logins with them.
            if value.contains('\r') {
                sieve.findings.needs_stand_in = true;
                continue;
            }
            // Hooks in a folder of the host's are not there, and naming it would turn off the project's too.
            let kept = if name == "core.hookspath" {
                (path.is_relative() || value == "/dev/null").then_some(value)
            } else if entry.section == "credential" {
                // Most helpers are a program's name, but one may be a script with the password in it.
                sieve.check_unread([value.as_str()]);
                None
            } else if entry.section == "alias" {
                sieve.value(&name, &value).or_else(|| Some(ALIAS_LEFT_OUT.into()))
            } else {
                sieve.value(&name, &value)
            };
            let Some(kept) = kept else { continue };
            entry.value = entry.value.map(|_| kept.into());
            sifted.in_place.push(entry.clone());

            let names_file = [
                "core.excludesfile",
                "core.attributesfile",
                "commit.template",
                "diff.orderfile",
                "blame.ignorerevsfile",
            ]
            .contains(&name.as_str());
            if names_file && path.is_absolute() && origin.role == Role::Carried {
                let name = self.new_name(&entry.key);
                let is_copied = copy(self.carrier, &path, origin.author, &name);
                // Even if the user's is missing, git must read the one that will list the hidden paths.
                if is_copied || entry.key == "excludesfile" && origin.author == Author::User && !path.exists()
                {
                    self.carrier.settings.files.entry(Path::new(FOLDER).join(&name)).or_default();
                    entry.value = Some(format!("~/{FOLDER}/{name}").into());
                }
            }
            sifted.carried.push(entry);
        }
        sifted
    }

    /// What stands in the place of an include.
    fn include(&mut self, mut entry: Entry, path: &Path, origin: &Origin<'_>) -> Vec<Entry> {
        let included = self.file(path, origin.author, origin.role, origin.depth + 1);
        if entry.section == "include" || included.is_empty() || origin.role != Role::Carried {
            return included;
        }
        let name = self.new_name("included");
        self.carrier.settings.files.insert(Path::new(FOLDER).join(&name), text_of(&included));
        let condition = String::from_utf8_lossy(entry.subsection.as_deref().unwrap_or_default());
        entry.subsection = Some(with_real_folder(&condition, origin.path, self.carrier.user).into());
        entry.value = Some(name.into());
        vec![entry]
    }

    fn new_name(&mut self, stem: &str) -> String {
        self.copies += 1;
        format!("{stem}-{}", self.copies)
    }
}

/// A `gitdir` pattern may start at its file's folder, or lead through a link, and the sandbox has neither.
fn with_real_folder(condition: &str, file: &Path, user: &User) -> String {
    let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
        return condition.into();
    };
    let literal = pattern.split(['*', '?', '[']).next().unwrap_or_default();
    let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
    let folder = match folder.strip_prefix("./") {
        Some(below) => file.canonicalize().unwrap_or_default().with_file_name(below),
        None => user.path(folder),
    };
    if folder.is_relative() {
        return condition.into();
    }
    let real: PathBuf = folder.canonicalize().unwrap_or(folder);
    format!("{kind}:{}{rest}", real.join("").display())
}

/// Reads the settings that `GIT_CONFIG_COUNT` and its variables give.
fn in_variables(user: &User) -> Vec<Entry> {
    let count = user.variable("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    let entry = |index: usize| {
        let (heading, key) = user.variable(&format!("GIT_CONFIG_KEY_{index}"))?.rsplit_once('.')?;
        let (section, subsection) =
            heading.split_once('.').map_or((heading, None), |(one, two)| (one, Some(two)));
        let value = user.variable(&format!("GIT_CONFIG_VALUE_{index}")).unwrap_or_default();
        Some(Entry {
            section: section.to_lowercase(),
            subsection: subsection.map(Vec::from),
            key: key.to_lowercase(),
            value: Some(value.into()),
            range: 0..0,
        })
    };
    (0..count).map_while(entry).collect()
}

/// Returns whether there was a file to copy.
fn copy(carrier: &mut Carrier<'_>, path: &Path, named_by: Author, name: &str) -> bool {
    let Some(bytes) = carrier.open(path, named_by, Role::Carried).and_then(|file| file.bytes) else {
        return false;
    };
    carrier.settings.files.insert(Path::new(FOLDER).join(name), text::decode(&bytes).into_owned());
    true
}

fn text_of(entries: &[Entry]) -> String {
    String::from_utf8_lossy(&git_config::write(entries)).into_owned()
}
