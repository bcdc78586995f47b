//! A frame is a 32-bit size and that many bytes.

use super::error::WireError;

/// API key, version, correlation id and a null client id.
const MIN_REQUEST_BYTES: u32 = 10;
const HTTP_STARTS: [&[u8; 4]; 9] = [b"GET ", b"POST", b"PUT ", b"HEAD", b"DELE", b"OPTI", b"PATC", b"CONN", b"PRI "];

/// The size of the frame that `input` starts with, prefix included, once the prefix has arrived.
pub fn frame_size(input: &[u8], limit: usize) -> Result<Option<usize>, WireError> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    match u32::from_be_bytes(*prefix) {
        size if size < MIN_REQUEST_BYTES => Err(WireError::TooShort(size)),
        _ if matches!(prefix, [0x16, 0x03, 0..=4, _]) => Err(WireError::Tls),
        _ if prefix[0].is_ascii_uppercase() && HTTP_STARTS.contains(&prefix) => Err(WireError::Http),
        size if size as usize > limit => Err(WireError::TooLarge { size, limit }),
        size => Ok(Some(4 + size as usize)),
    }
}

/// The API key of a whole frame.
pub fn api_key_of(frame: &[u8]) -> i16 {
    i16::from_be_bytes([frame[4], frame[5]])
}
