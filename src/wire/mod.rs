//! Kafka's framing: cutting a byte stream into requests, decoding them within bounds, encoding answers.

mod decode;
mod encode;
mod error;
mod frame;

pub use decode::{Envelope, decode};
pub use encode::{Response, encode, encode_fetch};
pub use error::WireError;
pub use frame::{api_key_of, frame_size};
