//! Cargo's index, which has a line of JSON for each version.

use super::member::{Fields, ListedFile, Pass, Unreadable, parsed};

/// Gives the number of bytes that it has used.
pub(super) fn read(bytes: &[u8], pass: &mut Pass<'_, '_>) -> Result<usize, Unreadable> {
    let used =
        if pass.is_last { bytes.len() } else { memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1) };
    for line in bytes[..used].split_inclusive(|&byte| byte == b'\n') {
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
