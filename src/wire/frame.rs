//! A frame is a 32-bit size and that many bytes.

use super::decode::{MAX_FIELDS, WITH_BYTES};
use super::error::WireError;
use super::peer::PEER_KEY;

/// API key, version, correlation id and a null client id.
const MIN_REQUEST_BYTES: u32 = 10;
const HTTP_STARTS: [&[u8; 4]; 9] = [b"GET ", b"POST", b"PUT ", b"HEAD", b"DELE", b"OPTI", b"PATC", b"CONN", b"PRI "];

/// What may come next on a connection, each with the most bytes that it may have.
#[derive(Clone, Copy, Debug)]
pub enum Framing {
    Request(usize),
    /// A request from a client that has yet to log in.
    Anonymous(usize),
    /// A bare SASL token.
    Token(usize),
}

/// The size of the frame that `input` starts with, prefix included, once the prefix has arrived.
pub fn frame_size(input: &[u8], framing: Framing) -> Result<Option<usize>, WireError> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    let (setting, limit) = match framing {
        Framing::Request(limit) => ("socket.request.max.bytes", limit),
        Framing::Anonymous(limit) | Framing::Token(limit) => ("sasl.server.max.receive.size", limit),
    };
    match u32::from_be_bytes(*prefix) {
        size if size < MIN_REQUEST_BYTES && !matches!(framing, Framing::Token(_)) => Err(WireError::TooShort(size)),
        _ if matches!(prefix, [0x16, 0x03, 0..=4, _]) => Err(WireError::Tls),
        _ if prefix[0].is_ascii_uppercase() && HTTP_STARTS.contains(&prefix) => Err(WireError::Http),
        size if size as usize > limit => Err(WireError::TooLarge { size, setting, limit }),
        size => Ok(Some(4 + size as usize)),
    }
}

/// The API key of a frame, once that much of it has arrived.
pub fn api_key_of(frame: &[u8]) -> Option<i16> {
    frame.get(4..)?.first_chunk().copied().map(i16::from_be_bytes)
}

/// About how much memory it takes to serve a frame of this size. Bytes are not copied, but arrays are spread out.
pub fn memory_for(api_key: i16, size: usize) -> usize {
    const SPREAD: usize = 16;
    if WITH_BYTES.contains(&api_key) || api_key == PEER_KEY {
        size
    } else {
        size.max((SPREAD * size).min(64 * MAX_FIELDS))
    }
}
