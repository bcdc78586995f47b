//! The last offset of each key, in bounded memory.

use twox_hash::XxHash3_128;

use crate::types::Offset;

/// 96 bits of a key's hash, and its offset plus one, relative to the map's first. Zero is a free slot.
type Slot = [u32; 4];

pub struct KeyMap {
    slots: Vec<Slot>,
    room: usize,
    first: Offset,
    /// Unknown to producers, who could otherwise make one key pass for another.
    seed: u64,
}

impl KeyMap {
    /// For at most `records` records, from offset `first` on.
    pub fn new(first: Offset, records: usize, max_bytes: usize) -> KeyMap {
        let slots = records.saturating_mul(2).min(max_bytes / size_of::<Slot>()).max(4);
        let seed = crate::types::random_uuid().as_u64_pair().1;
        KeyMap { slots: vec![[0; 4]; slots], room: slots * 3 / 4, first, seed }
    }

    /// The key's slot, or the free one where it belongs, and its hash.
    fn find(&self, key: &[u8]) -> (usize, [u32; 3]) {
        let hash = XxHash3_128::oneshot_with_seed(self.seed, key);
        let stored = [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32];
        let mut place = (((hash >> 96) as u64 * self.slots.len() as u64) >> 32) as usize;
        while self.slots[place][3] != 0 && self.slots[place][..3] != stored {
            place = if place + 1 == self.slots.len() { 0 } else { place + 1 };
        }
        (place, stored)
    }

    /// Offsets come in order. Returns false if the map is full.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let ((place, [a, b, c]), relative) = (self.find(key), u32::try_from(offset - self.first + 1));
        let room = self.room.checked_sub(usize::from(self.slots[place][3] == 0));
        let Some((relative, room)) = relative.ok().zip(room) else { return false };
        (self.slots[place], self.room) = ([a, b, c, relative], room);
        true
    }

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        let relative = self.slots[self.find(key).0][3];
        relative != 0 && self.first + i64::from(relative - 1) > offset
    }
}
