//! The JSON bodies of Git LFS.

use std::fmt;

use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::packet::is_object_id;
use super::{Access, Malformed};

pub const LFS_MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// A batch request that downloads, without anything but the objects that it names.
#[derive(Deserialize)]
pub struct DownloadBatch {
    objects: Vec<Object>,
}

#[derive(Deserialize, Serialize)]
struct Object {
    oid: String,
    size: u64,
}

impl DownloadBatch {
    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let Self { mut objects } = serde_json::from_slice(body).or(Err(Malformed))?;
        if !objects.iter().all(|object| is_object_id(object.oid.as_bytes())) {
            return Err(Malformed);
        }
        // The case of an id, the order, and the sizes of an object that is named again could all carry data.
        objects.iter_mut().for_each(|object| object.oid.make_ascii_lowercase());
        objects.sort_by(|one, other| one.oid.cmp(&other.oid));
        objects.dedup_by(|one, other| one.oid == other.oid);
        Ok(Self { objects })
    }

    pub fn object_ids(&self) -> impl Iterator<Item = &str> {
        self.objects.iter().map(|object| object.oid.as_str())
    }

    pub fn body(&self) -> Vec<u8> {
        json!({"operation": "download", "transfers": ["basic"], "objects": self.objects}).to_string().into()
    }
}

/// The id and the URL of each object that the reply to a batch has a download for.
pub fn offered_downloads(reply: &Value) -> impl Iterator<Item = (&str, &str)> {
    let objects = reply["objects"].as_array().into_iter().flatten();
    objects.filter_map(|object| object["oid"].as_str().zip(object["actions"]["download"]["href"].as_str()))
}

/// Whether a whole batch request downloads or uploads.
pub fn batch_access(body: &[u8]) -> Result<Access, Malformed> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let access = de::Deserializer::deserialize_map(&mut json, Operation).map_err(|_| Malformed)?;
    json.end().map_err(|_| Malformed)?;
    access.ok_or(Malformed)
}

/// A reply whose message git-lfs shows to its user.
pub fn lfs_error(message: &str) -> Vec<u8> {
    json!({ "message": message }).to_string().into_bytes()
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
