//! The name of a run.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

const MAX_LEN: usize = 64;

/// Safe as a file name, as a command's argument, and as the user in a proxy URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(Arc<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a run id has 1 to 64 letters, digits, '.', '-' and '_', and starts with a letter or a digit")]
pub struct InvalidRunId;

impl RunId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        let valid = text.len() <= MAX_LEN
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        valid.then(|| Self(text.into())).ok_or(InvalidRunId)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl std::borrow::Borrow<str> for RunId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

super::serde_as_text!(RunId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_name_another_file_or_pass_for_a_flag() {
        for text in ["audit-7", "v1.2_b", &"a".repeat(64)] {
            assert_eq!(text.parse::<RunId>().unwrap().as_str(), text);
        }
        for text in ["", ".", "..", "../x", "a/b", "-rf", "a@1", "a:b", "é", &"a".repeat(65)] {
            assert_eq!(text.parse::<RunId>(), Err(InvalidRunId), "{text}");
        }
    }
}
