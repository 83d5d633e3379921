//! Cargo's index, which has a line of JSON for each version.

use super::member::{Fields, ListedFile, Pass, Unreadable, parsed};

/// Gives the number of bytes that it has used.
pub(super) fn read(bytes: &[u8], pass: &mut Pass<'_, '_>) -> Result<usize, Unreadable> {
    let used =
        if pass.is_last { bytes.len() } else { memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1) };
    let mut rest = &bytes[..used];
    while !rest.is_empty() {
        let line;
        (line, rest) = rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
        if line.trim_ascii().is_empty() {
            pass.write(line);
            continue;
        }
        let fields: Fields<'_> = serde_json::from_slice(line).or(Err(Unreadable))?;
        let file = ListedFile {
            id: parsed(fields.vers).ok_or(Unreadable)?,
            name: parsed(fields.name),
            link: None,
            time: parsed(fields.pubtime),
        };
        pass.offer(file, line);
    }
    Ok(used)
}
