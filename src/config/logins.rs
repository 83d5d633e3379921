//! Telling a login by its name or its shape, and cutting it out of a text.

/// What stands where a login was part of a path, so that the tool's error says why the address is wrong.
pub const REMOVED: &str = "login-removed";

/// Parts of a name that mean a login wherever they stand, as in `authtoken`.
const LOGIN_PARTS: [&str; 11] = [
    "token",
    "passw",
    "passphrase",
    "secret",
    "credential",
    "apikey",
    "username",
    "cookie",
    "webhook",
    "authoriz",
    "keyring",
];
/// These mean a login only as whole words, since `author` and `path` do not.
const LOGIN_WORDS: [&str; 11] =
    ["auth", "key", "pass", "pw", "pwd", "pat", "pin", "otp", "login", "bearer", "jwt"];

/// A variable whose name ends in one of these says something about a login, as `COOKIE_DOMAIN` does, and holds none.
const DESCRIPTIONS: &str = "domain domains host hostname hosts server origin issuer audience realm region tenant org \
    email name prefix type method mode scheme provider backend helper store algorithm scope scopes file dir path";

/// How the tokens of the common forges and registries begin.
const TOKEN_PREFIXES: [&str; 12] =
    ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "gldt-", "npm_", "pypi-", "sk-", "hf_"];

/// The parameters of a URL that choose a version or a format. Any other may be a signature or a token.
const HARMLESS_PARAMETERS: [&str; 6] = ["branch", "tag", "rev", "ref", "format", "subdirectory"];

/// The segments after which conda's channels, MyGet and packagecloud put a token in a path.
const BEFORE_TOKEN: [&str; 3] = ["t", "auth", "priv"];

/// A shorter run of letters and digits is too often an ordinary name.
const RANDOM_LENGTH: usize = 16;
/// A shorter secret, such as a test database's password, is too often an ordinary word as well.
const SECRET_LENGTH: usize = 12;

/// `name` may be in any case, with or without separators.
pub fn is_login_name(name: &str) -> bool {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_ascii_lowercase();
        spaced.push(if letter.is_ascii_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    let joined = spaced.replace(' ', "");
    LOGIN_PARTS.iter().any(|part| joined.contains(part))
        || spaced.split(' ').any(|word| LOGIN_WORDS.contains(&word))
}

pub fn is_login_variable(name: &str) -> bool {
    let name_in_lower_case = name.to_lowercase();
    let last_word = name_in_lower_case.rsplit('_').next().unwrap_or_default();
    let describes = DESCRIPTIONS.split(' ').any(|word| word == last_word);
    is_login_name(name) && (!describes || name_in_lower_case.ends_with("user_name"))
}

pub fn is_secret_variable(name: &str, value: &str) -> bool {
    let is_place = value.starts_with('/') || value.contains("://");
    value.len() >= SECRET_LENGTH
        && !is_place
        && is_login_variable(name)
        && !name.to_lowercase().contains("user")
}

/// Whether it has a long run of letters and digits, as a generated token does.
pub fn looks_random(text: &str) -> bool {
    text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|run| {
        run.len() >= RANDOM_LENGTH
            && run.contains(|letter: char| letter.is_ascii_digit())
            && run.contains(|letter: char| letter.is_ascii_alphabetic())
    })
}

/// The text without the logins in its URLs, without tokens of a known form, and without `secrets`.
pub fn cut_out(text: &str, secrets: &[String]) -> String {
    let mut text: String = text.split_inclusive(char::is_whitespace).map(without_url_logins).collect();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
    let tokens: Vec<String> = words.filter(|word| is_token(word)).map(String::from).collect();
    for secret in tokens.iter().chain(secrets) {
        text = without_secret(&text, secret);
    }
    text
}

/// A changed host would send the tool elsewhere, and a changed e-mail address would end up in commits.
pub fn without_secret(text: &str, secret: &str) -> String {
    let mut cleaned = String::new();
    let mut done = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        if !is_in_host_or_mailbox(text, start, end) {
            cleaned += &text[done..start];
            cleaned += REMOVED;
            done = end;
        }
    }
    cleaned + &text[done..]
}

fn is_in_host_or_mailbox(text: &str, start: usize, end: usize) -> bool {
    /// The longest e-mail address, by RFC 5321. It also bounds the search.
    const LONGEST: usize = 254;
    let is_part = |letter: &char| letter.is_alphanumeric() || ".-_+@".contains(*letter);
    if !text[start..end].chars().all(|letter| is_part(&letter)) {
        return false;
    }
    let back: usize = text[..start].chars().rev().take(LONGEST).take_while(is_part).map(char::len_utf8).sum();
    let forth: usize = text[end..].chars().take(LONGEST).take_while(is_part).map(char::len_utf8).sum();
    let before = &text[..start - back];
    let after = &text[end + forth..];
    // npm's keys begin with `//` and have no scheme.
    let is_authority = before.ends_with("://") || before == "//";
    let Some((_, domain)) = text[start - back..end + forth].rsplit_once('@') else { return is_authority };
    let is_in_domain = start >= end + forth - domain.len();
    let is_mailbox = domain.contains('.') && !before.ends_with([':', '/']) && !after.starts_with([':', '/']);
    is_in_domain || is_mailbox
}

/// Whether a word of a command line gives a login, as `--token`, `-Dnexus.password=x` and `Authorization:` do.
pub fn is_login_argument(word: &str) -> bool {
    let word = word.trim_matches(['"', '\'']);
    match word.rsplit_once(['=', ':']) {
        Some((name, _)) => is_login_name(name.split("://").next().unwrap_or(name)),
        None => word.starts_with('-') && is_login_name(word),
    }
}

fn is_token(word: &str) -> bool {
    TOKEN_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix)).any(|rest| {
        looks_random(rest)
            || rest.len() >= RANDOM_LENGTH && rest.contains(|letter: char| letter.is_ascii_uppercase())
    })
}

/// Go allows an address without a scheme, as in `me:password@host`.
pub fn without_bare_user(place: &str) -> &str {
    match place.rsplit_once('@') {
        Some((user, host)) if !user.contains('/') && user.contains(':') => host,
        _ => place,
    }
}

/// A word may hold several URLs, as Go's `a,b|c` does.
fn without_url_logins(word: &str) -> String {
    let Some((before, mut rest)) = word.split_once("://") else { return word.into() };
    let mut cleaned = String::from(before);
    loop {
        let is_ssh = cleaned.ends_with("ssh");
        cleaned.push_str("://");
        // Another URL begins only after a separator. Otherwise it is part of this one's query.
        let is_separator = |letter| ",|".contains(letter);
        let next = rest.match_indices("://").find_map(|(colon, _)| {
            let ahead = rest[..colon]
                .trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '+');
            Some((ahead.strip_suffix(is_separator)?.len(), colon))
        });
        let Some((end, colon)) = next else { return cleaned + &after_scheme(rest, is_ssh) };
        cleaned += &after_scheme(&rest[..end], is_ssh);
        cleaned += &rest[end..colon];
        rest = &rest[colon + 3..];
    }
}

fn after_scheme(text: &str, is_ssh: bool) -> String {
    let url = text.trim_end_matches(|letter: char| letter.is_whitespace() || "\"'".contains(letter));
    let (user, rest) = split_user(url);
    // ssh's user is an account, such as `git`, and the address is wrong without it.
    let account = user.filter(|_| is_ssh).and_then(|user| user.split(':').next());
    let mut cleaned = account.map(|account| format!("{account}@")).unwrap_or_default();

    let (rest, tail) = rest.split_at(rest.find(['#', '|']).unwrap_or(rest.len()));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    cleaned += &without_path_token(path);
    // Go's list may go on with a word that is no URL.
    let keyword =
        [",direct", ",off"].into_iter().find(|keyword| query.ends_with(keyword)).unwrap_or_default();
    let is_harmless =
        |pair: &&str| pair.split('=').next().is_some_and(|name| HARMLESS_PARAMETERS.contains(&name));
    let parameters: Vec<_> = query[..query.len() - keyword.len()].split('&').filter(is_harmless).collect();
    if !parameters.is_empty() {
        cleaned += &format!("?{}", parameters.join("&"));
    }
    cleaned += keyword;
    if !is_login_argument(tail) {
        cleaned += tail;
    }
    // An address in the query or the path may have a login of its own.
    without_inner_users(&cleaned) + &text[url.len()..]
}

fn without_inner_users(text: &str) -> String {
    let mut parts = text.split("://");
    let first = String::from(parts.next().unwrap_or_default());
    parts.fold(first, |cleaned, part| cleaned + "://" + split_user(part).1)
}

/// People leave `/`, `?` and `#` unescaped in a password, and what follows the colon is then no port.
fn split_user(url: &str) -> (Option<&str>, &str) {
    let authority = url.split('/').next().unwrap_or(url);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let port = host.rsplit(']').next().and_then(|rest| rest.split_once(':')).map(|(_, port)| port);
    let is_cut_short = port.is_some_and(|port| port.parse::<u16>().is_err());
    let at = if is_cut_short { url.rfind('@') } else { authority.rfind('@') };
    at.map_or((None, url), |at| (Some(&url[..at]), &url[at + 1..]))
}

fn without_path_token(host_and_path: &str) -> String {
    let mut segments: Vec<&str> = host_and_path.split('/').collect();
    for index in 1..segments.len() {
        let segment = segments[index];
        let has_both_cases = segment.contains(char::is_uppercase) && segment.contains(char::is_lowercase);
        let is_announced = BEFORE_TOKEN.contains(&segments[index - 1]) && segment.len() >= RANDOM_LENGTH;
        let is_entitlement =
            segments[index - 1] == "dl.cloudsmith.io" && !["public", "basic", ""].contains(&segment);
        if is_announced || is_entitlement || has_both_cases && looks_random(segment) {
            segments[index] = REMOVED;
        }
    }
    segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_cut_out_of_an_address_in_every_spelling() {
        for (text, expected) in [
            ("https://me:p@ss@a.test/npm/@scope", "https://a.test/npm/@scope"),
            ("https://me:p/s#s?@a.test:8443/x", "https://a.test:8443/x"),
            ("https://me@corp.test:p/ss@a.test/x", "https://a.test/x"),
            ("sparse+https://t@[::1]:80/ \nhttp://u:p@b.test", "sparse+https://[::1]:80/ \nhttp://b.test"),
            ("https://u:p,q@a.test,https://t@b.test?k=v|direct", "https://a.test,https://b.test|direct"),
            ("https://a.test?token=x,direct", "https://a.test,direct"),
            ("'https://a.test/x?sig=1&rev=2&next=https://b.test/s#egg=y'", "'https://a.test/x?rev=2#egg=y'"),
            ("https://a.test/#access_token=x", "https://a.test/"),
            ("https://a.test/via/https://u:p@b.test/", "https://a.test/via/https://b.test/"),
            ("https://https://u:p@a.test/", "https://a.test/"),
            ("git+ssh://git:p@a.test/x", "git+ssh://git@a.test/x"),
            ("https://a.test/t/ab-12345678-1234-1234/main", "https://a.test/t/login-removed/main"),
            ("https://a.test/Zx81kQw7Lm20PaB4/simple", "https://a.test/login-removed/simple"),
            ("https://dl.cloudsmith.io/abc/org/", "https://dl.cloudsmith.io/login-removed/org/"),
            ("https://a.test/known-to-be-secret/", "https://a.test/login-removed/"),
            ("run ghp_0123456789abcdefghij", "run login-removed"),
        ] {
            assert_eq!(cut_out(text, &["known-to-be-secret".into()]), expected);
        }
    }

    #[test]
    fn an_address_without_a_login_stays_as_it_is() {
        for text in [
            "https://a.test:8443/npm/@scope/",
            "ssh://git@a.test/x git@a.test:x",
            "https://a.test/0123456789abcdef0123456789abcdef01234567/constraints.txt",
            "https://a.test/org/6f1c2e0a-3b4d-4c5e-8f60-718293a4b5c6/_packaging/npm_releases/",
            "https://a.test:8443,direct",
            "file:///srv/wheels",
        ] {
            assert_eq!(cut_out(text, &[]), text);
        }
    }

    #[test]
    fn a_login_is_known_by_its_name() {
        for name in [
            "//a.test/:_authToken",
            "_auth",
            "npmAuthIdent",
            "UV_INDEX_A_PASSWORD",
            "signing.keyId",
            "API_KEY",
        ] {
            assert!(is_login_name(name), "{name}");
        }
        for name in ["init-author-name", "PATH", "hoist-pattern", "monkey"] {
            assert!(!is_login_name(name), "{name}");
        }
    }
}
