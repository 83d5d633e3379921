//! One spelling for all the ways in which clients escape the same target.

use std::borrow::Cow;
use std::fmt::Write;

/// Two targets that differ only in their escapes give the same text, which means what they do.
pub fn canonical(target: &str) -> Cow<'_, str> {
    if is_plain(target) {
        return target.into();
    }
    let mut spelled = String::with_capacity(target.len());
    let (path, query) = super::path::split(target);
    respell(path, &PATH, &mut spelled);
    if !query.is_empty() {
        spelled.push('?');
        respell(query, &QUERY, &mut spelled);
    }
    spelled.into()
}

/// Whether it has only characters that nobody escapes. It looks at all of them, so that the loop is vectorised.
pub fn is_plain(path: &str) -> bool {
    path.bytes().fold(true, |all, byte| {
        all & (byte.is_ascii_alphanumeric() | matches!(byte, b'-'..=b'/' | b'_' | b'~'))
    })
}

/// How the punctuation of one part of a target is spelled. Any that is not listed is escaped.
struct Punctuation {
    /// An escape changes what these mean, so each stays as it was written.
    as_written: &'static [u8],
    plain: &'static [u8],
}

/// `+` is escaped, since S3 reads a plain one as a space.
const PATH: Punctuation = Punctuation { as_written: b"/;", plain: b"-._~!$&'()*,=:@" };
const QUERY: Punctuation = Punctuation { as_written: b"!$&()*+,/:;=?@[]", plain: b"-._~" };

fn respell(text: &str, punctuation: &Punctuation, spelled: &mut String) {
    let mut rest = text.as_bytes();
    while let Some((&first, after)) = rest.split_first() {
        let mut decoded = [first];
        let is_escape = first == b'%'
            && after
                .first_chunk::<2>()
                .is_some_and(|digits| hex::decode_to_slice(digits, &mut decoded).is_ok());
        let [byte] = decoded;
        rest = if is_escape { &after[2..] } else { after };

        let is_plain = byte.is_ascii_alphanumeric()
            || punctuation.plain.contains(&byte)
            || (!is_escape && punctuation.as_written.contains(&byte));
        if is_plain {
            spelled.push(byte.into());
        } else {
            write!(spelled, "%{byte:02X}").expect("a String takes any write");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_that_mean_the_same_are_spelled_the_same() {
        for (target, spelled) in [
            ("/a%7eb/%61?sig=x%3d%7E", "/a~b/a?sig=x%3D~"),
            ("/torch-2+cpu/%40a%2fb%3b;", "/torch-2%2Bcpu/@a%2Fb%3B;"),
            ("/\u{e9} %c3%a9?a=b+c%2Bd&e=%26 '", "/%C3%A9%20%C3%A9?a=b+c%2Bd&e=%26%20%27"),
            ("/100%/%zz%3f%23?", "/100%25/%25zz%3F%23"),
        ] {
            assert_eq!(canonical(target), spelled);
            assert_eq!(canonical(spelled), spelled);
        }
    }
}
