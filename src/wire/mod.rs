//! Kafka's framing: cutting a byte stream into requests, decoding them within bounds, encoding answers.

pub mod acl_codes;
pub mod config_codes;
mod decode;
mod encode;
mod error;
mod frame;
mod peer;
pub mod questions;

pub use decode::{Envelope, decode};
pub use encode::{Response, encode, encode_fetch, encode_token, text};
pub use error::{WireError, api_name};
pub use frame::{Framing, api_key_of, frame_size, memory_for};
pub use peer::{PEER_HEADER_VERSION, PEER_KEY, PEER_VERSION, decode_peer, encode_peer};
