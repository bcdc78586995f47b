//! Turns a fuzzer's bytes into choices.

/// An input that is used up from the front, and then gives zeros.
pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % limit.max(1)
    }

    /// Changes a few bytes, or cuts the end off. Random bytes alone would rarely get past a checksum.
    pub fn spoil(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.byte() % 8 {
            match (self.below(bytes.len()), self.byte()) {
                (at, 0) => bytes.truncate(at),
                (at, bits) => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= bits),
            }
        }
    }
}
