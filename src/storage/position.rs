//! Where in a log a batch starts or ends.

use serde::{Deserialize, Serialize};

use crate::types::Offset;

/// A boundary between batches, as an offset and as a count of bytes. Only differences between counts have a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: Offset,
    pub bytes: u64,
}

/// Compaction counts back from the log's end, and may find that recompressed batches have grown.
impl Default for Position {
    fn default() -> Position {
        Position { offset: Offset(0), bytes: 1 << 56 }
    }
}
