//! Which records have a later one of their key, in bounded memory.

use twox_hash::XxHash3_128;

use crate::types::Offset;

/// 96 bits of a key's hash, and its offset plus one, relative to the map's first. Zero is a free slot.
type Slot = [u32; 4];

/// Keys are stored so many at a time, so that their cache misses overlap.
const GROUP: usize = 64;

pub struct KeyMap {
    slots: Vec<Slot>,
    room: usize,
    first: Offset,
    /// A bit for each offset from `first` on, which spares those records a second lookup.
    superseded: Vec<u64>,
    queued: Vec<(u128, Offset)>,
    /// The first record that did not fit. Nothing from there on is in the map.
    pub full_at: Option<Offset>,
    /// Unknown to producers, who could otherwise make one key pass for another.
    seed: u64,
}

impl KeyMap {
    /// For at most `records` records, from offset `first` on.
    pub fn new(first: Offset, records: usize, max_bytes: usize) -> KeyMap {
        let words = records.div_ceil(64).min(max_bytes / 128).clamp(1, (u32::MAX / 64) as usize);
        let slots = records.saturating_mul(2).min(max_bytes.saturating_sub(8 * words) / size_of::<Slot>()).max(4);
        let (seed, superseded) = (crate::types::random_uuid().as_u64_pair().1, vec![0; words]);
        let (queued, full_at) = Default::default();
        KeyMap { slots: vec![[0; 4]; slots], room: slots * 3 / 4, first, superseded, queued, full_at, seed }
    }

    fn home(&self, hash: u128) -> usize {
        (((hash >> 96) as u64 * self.slots.len() as u64) >> 32) as usize
    }

    /// The key's slot, or the free one where it belongs, and what is stored of its hash.
    fn find(&self, hash: u128) -> (usize, [u32; 3]) {
        let (mut place, stored) = (self.home(hash), [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]);
        while self.slots[place][3] != 0 && self.slots[place][..3] != stored {
            place = if place + 1 == self.slots.len() { 0 } else { place + 1 };
        }
        (place, stored)
    }

    /// Offsets come in order, from `first` on. It counts after the next `flush`.
    pub fn insert(&mut self, key: &[u8], offset: Offset) {
        self.queued.push((XxHash3_128::oneshot_with_seed(self.seed, key), offset));
        if self.queued.len() == GROUP {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let mut queued = std::mem::take(&mut self.queued);
        std::hint::black_box(queued.iter().fold(0, |bits, (hash, _)| bits | self.slots[self.home(*hash)][3]));
        for (hash, offset) in queued.drain(..) {
            self.full_at = self.full_at.or_else(|| self.store(hash, offset).is_none().then_some(offset));
        }
        self.queued = queued;
    }

    fn store(&mut self, hash: u128, offset: Offset) -> Option<()> {
        let relative =
            u32::try_from(offset - self.first).ok().filter(|it| *it as usize / 64 < self.superseded.len())?;
        let (place, [a, b, c]) = self.find(hash);
        match self.slots[place][3].checked_sub(1) {
            Some(earlier) => self.superseded[earlier as usize / 64] |= 1 << (earlier % 64),
            None => self.room = self.room.checked_sub(1)?,
        }
        self.slots[place] = [a, b, c, relative + 1];
        Some(())
    }

    /// For a record that is before `first`, or was inserted.
    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        match usize::try_from(offset - self.first) {
            Ok(relative) => self.superseded.get(relative / 64).is_some_and(|word| word >> (relative % 64) & 1 == 1),
            Err(_) => self.slots[self.find(XxHash3_128::oneshot_with_seed(self.seed, key)).0][3] != 0,
        }
    }
}
