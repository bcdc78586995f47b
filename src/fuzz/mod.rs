//! What `make fuzz` runs: each of our parsers on arbitrary bytes. None may panic, hang or exhaust memory, and where a
//! target knows the right result it checks that too.

mod records;
mod requests;
mod settings;
mod stored;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("frames", requests::frames),
    ("batches", records::batches),
    ("codecs", records::codecs),
    ("journal", stored::journal),
    ("scram", requests::scram),
    ("settings", settings::settings),
];

/// An input that is used up from the front, and then gives zeros.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn below(&mut self, limit: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % limit.max(1)
    }

    /// Changes a few bytes, or cuts the end off. Random bytes alone would rarely get past a checksum.
    fn spoil(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.byte() % 8 {
            match (self.below(bytes.len()), self.byte()) {
                (at, 0) => bytes.truncate(at),
                (at, bits) => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= bits),
            }
        }
    }
}

#[test]
fn each_target_takes_random_bytes() {
    crate::seeds::each_seed(0..300, |seed| {
        let (mut rng, mut input) = (fastrand::Rng::with_seed(seed), vec![0; seed as usize % 200]);
        input.fill_with(|| if rng.bool() { rng.u8(..) } else { rng.u8(..4) });
        TARGETS.iter().for_each(|(_, target)| target(&input));
    });
}
