//! The JSON bodies of Git LFS.

use std::fmt;

use serde::de::{self, IgnoredAny, MapAccess, Visitor};

use super::{Access, Malformed};

pub const LFS_MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// Whether a whole batch request downloads or uploads.
pub fn batch_access(body: &[u8]) -> Result<Access, Malformed> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let access = de::Deserializer::deserialize_map(&mut json, Operation).map_err(|_| Malformed)?;
    json.end().map_err(|_| Malformed)?;
    access.ok_or(Malformed)
}

/// A reply whose message git-lfs shows to its user.
pub fn lfs_error(message: &str) -> Vec<u8> {
    serde_json::json!({ "message": message }).to_string().into_bytes()
}

/// Finds the one `operation`. Parsers differ on which of two counts, and Go's ignores case.
struct Operation;

impl<'de> Visitor<'de> for Operation {
    type Value = Option<Access>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a batch request")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut access = None;
        while let Some(key) = map.next_key::<String>()? {
            if !key.eq_ignore_ascii_case("operation") {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            access = match (access, key.as_str(), map.next_value::<String>()?.as_str()) {
                (None, "operation", "download") => Some(Access::Fetch),
                (None, "operation", "upload") => Some(Access::Push),
                _ => return Err(de::Error::custom("no single operation")),
            };
        }
        Ok(access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_has_exactly_one_operation() {
        let access = |body: &str| batch_access(body.as_bytes());
        assert_eq!(
            access(r#"{"objects":[{"operation":"upload"}],"operation":"download"}"#),
            Ok(Access::Fetch)
        );
        assert_eq!(access(r#"{"operation":"uplo\u0061d"}"#), Ok(Access::Push));
        for body in [
            "",
            "{}",
            r#"["download"]"#,
            r#"{"operation":"verify"}"#,
            r#"{"operation":"download","operation":"upload"}"#,
            r#"{"operation":"download","Operation":"upload"}"#,
            r#"{"operation":"download","oper\u0061tion":"upload"}"#,
            r#"{"operation":"download"}{"operation":"upload"}"#,
        ] {
            assert_eq!(access(body), Err(Malformed), "{body}");
        }
    }
}
