//! The pkt-lines that git's requests are made of. See gitprotocol-common(5).

use super::Malformed;

/// Git's own limit on a pkt-line, with its four-digit length.
pub const MAX_PACKET: usize = 65520;
pub const FLUSH: &[u8] = b"0000";
/// In version 2 it parts a command from its arguments.
pub const DELIMITER: &[u8] = b"0001";

pub fn payload_length(digits: &[u8; 4]) -> Result<usize, Malformed> {
    let mut length = [0; 2];
    hex::decode_to_slice(digits, &mut length).map_err(|_| Malformed)?;
    match usize::from(u16::from_be_bytes(length)) {
        length @ 5..=MAX_PACKET => Ok(length - 4),
        _ => Err(Malformed),
    }
}

pub fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [format!("{:04x}", payload.len() + 4).into_bytes(), payload].concat()
}

/// Tells whether the text is a SHA-1 or a SHA-256 in hex.
pub fn is_object_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}
