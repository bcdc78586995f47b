//! Wires a node together, starts it, and stops it in order.

mod data_dir;
mod error;
mod lifecycle;
pub(crate) mod recovery;
mod staged;

pub use error::NodeError;
pub use lifecycle::Node;
