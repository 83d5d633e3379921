//! Writing the body of a git fetch afresh, for a strict entry.

use std::collections::BTreeSet;
use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::case::Case;
use super::coding::BodyCoding;
use super::preview::{Preview, parse_aside};
use crate::policy::Denial;
use crate::wire::git::{DownloadBatch, Fetch, Malformed};

/// A clone names every ref that it wants, in 50 bytes each.
const MAX_BODY: usize = 16 << 20;
/// A body up to this size is checked in well under a millisecond. One in gzip can unpack to any size.
const LIGHT_BODY: usize = 16 << 10;

/// It keeps the room of the body that it replaces.
struct Rewritten {
    bytes: Vec<u8>,
    _original: Bytes,
}

/// Gives the texts that the client chose, such as the names of branches.
pub async fn rewrite(case: &mut Case<'_, '_>) -> Result<BTreeSet<String>, Denial> {
    rewrite_with(case, |body| Fetch::parse(body).map(|fetch| (fetch.body, fetch.texts))).await
}

/// Gives the ids of the objects that an LFS batch asks for.
pub async fn rewrite_batch(case: &mut Case<'_, '_>) -> Result<Vec<String>, Denial> {
    rewrite_with(case, |body| {
        let batch = DownloadBatch::parse(body)?;
        Ok((batch.body(), batch.object_ids().map(String::from).collect()))
    })
    .await
}

async fn rewrite_with<T: Send + 'static>(
    case: &mut Case<'_, '_>,
    rewrite: impl FnOnce(&[u8]) -> Result<(Vec<u8>, T), Malformed> + Send + 'static,
) -> Result<T, Denial> {
    let coding = BodyCoding::of(case.sent.headers)?;
    let mut preview = Preview::new(case.requester, case.asker, MAX_BODY);
    if preview.read_past(MAX_BODY).await? {
        return Err(Malformed.into());
    }
    let original = preview.put_back();
    let light = if coding == BodyCoding::Gzip { 0 } else { LIGHT_BODY };
    let (bytes, found) = parse_aside(case.asker.account, original.clone(), light, move |sent| {
        let plain = Some(coding.decode(sent, MAX_BODY)?).filter(|plain| plain.len() <= MAX_BODY);
        let (plain, found) = rewrite(&plain.ok_or(Malformed)?)?;
        // It is packed again, or it would take more memory than its room.
        Ok((if coding == BodyCoding::Gzip { pack(&plain) } else { plain }, found))
    })
    .await?;
    if coding == BodyCoding::Gzip {
        case.head.headers.push("Content-Encoding", b"gzip");
    }
    case.requester.body.replace(Bytes::from_owner(Rewritten { bytes, _original: original }));
    Ok(found)
}

fn pack(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("a Vec takes any write")
}

impl AsRef<[u8]> for Rewritten {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
