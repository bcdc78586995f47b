//! The logs of a stopped node: how far they reach, what damage has cost them, and a copy without the damage.
//!
//! A salvaged log keeps every intact batch at its offset, and has empty batches for the offsets that are lost. It
//! replaces the old one as a compacted log does: the files are staged, a checkpoint names them, and they are renamed.

mod examine;
mod findings;
mod markers;
mod replayed;
mod rewrite;
mod search;
mod stored;
#[cfg(test)]
mod tests;

pub use findings::{Gap, Losses, Outcome};
pub use stored::{Reach, StoredLogs};
