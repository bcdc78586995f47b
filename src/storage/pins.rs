//! Keeps a truncation away from mapped bytes that someone still holds, since touching them would raise SIGBUS.

use std::sync::Arc;

use bytes::Bytes;

/// Held for as long as any clone lives.
#[derive(Clone, Default)]
pub struct Pin(Arc<()>);

struct Pinned(Bytes, #[allow(dead_code, reason = "it is only kept alive")] Pin);

impl AsRef<[u8]> for Pinned {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Pin {
    pub fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn hold(&self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Pinned(bytes, self.clone()))
    }
}

/// Two, so that a slow consumer does not hold up a cut above the high watermark.
#[derive(Default)]
pub struct Pins {
    /// Reads in progress, and slices that reach past the high watermark.
    pub uncommitted: Pin,
    pub committed: Pin,
}
