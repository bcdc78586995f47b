//! The producer's choice of a partition. One partitioner serves one topic.

use std::num::NonZeroU32;

use fastrand::Rng;

/// A rule for placing records.
pub trait Partitioner {
    /// The partition for a record, below `partitions`. `None` if the rule has none for it.
    fn partition(&mut self, key: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32>;

    /// The batch for this partition is full, or has been sent.
    fn batch_closed(&mut self, _partition: u32) {}
}

/// Always this partition, if the topic has it.
#[derive(Clone, Copy, Debug)]
pub struct Explicit(pub u32);

impl Partitioner for Explicit {
    fn partition(&mut self, _: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32> {
        (self.0 < partitions.get()).then_some(self.0)
    }
}

/// Each partition in turn, from 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobin {
    next: u32,
}

impl Partitioner for RoundRobin {
    fn partition(&mut self, _: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32> {
        let partition = self.next % partitions;
        self.next = partition + 1;
        Some(partition)
    }
}

/// Any partition, anew for each record.
#[derive(Clone, Debug)]
pub struct Random(Rng);

impl Random {
    /// The same seed gives the same choices.
    pub fn new(seed: u64) -> Random {
        Random(Rng::with_seed(seed))
    }
}

impl Partitioner for Random {
    fn partition(&mut self, _: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32> {
        Some(self.0.u32(..partitions.get()))
    }
}

/// One random partition until its batch is closed, and then another. It makes the largest batches.
#[derive(Clone, Debug)]
pub struct StickyBatch {
    rng: Rng,
    last: Option<u32>,
    is_open: bool,
}

impl StickyBatch {
    /// The same seed gives the same choices.
    pub fn new(seed: u64) -> StickyBatch {
        StickyBatch { rng: Rng::with_seed(seed), last: None, is_open: false }
    }
}

impl Partitioner for StickyBatch {
    fn partition(&mut self, _: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32> {
        let count = partitions.get();
        let partition = match self.last.filter(|last| *last < count) {
            Some(last) if self.is_open || count == 1 => last,
            Some(last) => Some(self.rng.u32(..count - 1)).map(|other| other + u32::from(other >= last))?,
            None => self.rng.u32(..count),
        };
        (self.last, self.is_open) = (Some(partition), true);
        self.last
    }

    fn batch_closed(&mut self, partition: u32) {
        self.is_open &= self.last != Some(partition);
    }
}

/// How a client hashes keys by default. They disagree, so two clients may send one key to two partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyHash {
    /// The Java client.
    Murmur2,
    /// librdkafka. It takes an empty key for none.
    Crc32,
    /// sarama.
    Fnv1a,
}

impl Partitioner for KeyHash {
    fn partition(&mut self, key: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32> {
        let hash = match (*self, key?) {
            (KeyHash::Murmur2, key) => murmur2(key) & 0x7fff_ffff,
            (KeyHash::Crc32, []) => return None,
            (KeyHash::Crc32, key) => crc_fast::crc32_iso_hdlc(key),
            (KeyHash::Fnv1a, key) => fnv1a(key).cast_signed().unsigned_abs(),
        };
        Some(hash % partitions)
    }
}

/// By the hash of its key, so that one key stays in one partition and in order.
#[derive(Clone, Debug)]
pub struct ByKey<P> {
    /// For a record with a key.
    pub hash: KeyHash,
    /// For one without.
    pub keyless: P,
}

impl<P: Partitioner> Partitioner for ByKey<P> {
    fn partition(&mut self, key: Option<&[u8]>, partitions: NonZeroU32) -> Option<u32> {
        self.hash.partition(key, partitions).or_else(|| self.keyless.partition(key, partitions))
    }

    fn batch_closed(&mut self, partition: u32) {
        self.keyless.batch_closed(partition);
    }
}

/// MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|word| mix(u32::from_le_bytes(*word)));
    let mut hash = words.fold(0x9747_b28c ^ bytes.len() as u32, |hash, word| mix(hash) ^ mix(word ^ word >> 24));
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte)));
    }
    hash = mix(hash ^ hash >> 13);
    hash ^ hash >> 15
}

fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn place(partitioner: &mut impl Partitioner, key: Option<&[u8]>, partitions: u32) -> Option<u32> {
        partitioner.partition(key, partitions.try_into().unwrap())
    }

    #[test]
    fn keys_go_where_the_real_clients_put_them() {
        let rows = include_str!("../../tests/data/partitioners.tsv").lines().filter(|row| !row.starts_with('#'));
        let mut checked = 0;
        for row in rows {
            let [key, partitions, expected @ ..] = &row.split('\t').collect::<Vec<_>>()[..] else { panic!() };
            let placed = [KeyHash::Murmur2, KeyHash::Fnv1a]
                .map(|mut hash| place(&mut hash, Some(key.as_bytes()), partitions.parse().unwrap()).unwrap());
            assert_eq!(placed.map(|partition| partition.to_string()), expected, "{row}");
            checked += 1;
        }
        assert!(checked > 50);
    }

    #[test]
    fn without_a_key_the_other_rule_decides() {
        let mut by_key = ByKey { hash: KeyHash::Crc32, keyless: RoundRobin::default() };
        assert_eq!([None, Some(&b""[..]), None, None].map(|key| place(&mut by_key, key, 3).unwrap()), [0, 1, 2, 0]);
        assert_eq!([3, 2].map(|partitions| place(&mut Explicit(2), Some(b"key"), partitions)), [Some(2), None]);
        let mut random = Random::new(1);
        assert_eq!((0..100).filter_map(|_| place(&mut random, None, 4)).collect::<BTreeSet<_>>(), [0, 1, 2, 3].into());
    }

    #[test]
    fn a_sticky_partition_changes_only_when_its_own_batch_is_closed() {
        let (mut sticky, mut seen) = (ByKey { hash: KeyHash::Murmur2, keyless: StickyBatch::new(1) }, BTreeSet::new());
        for _ in 0..50 {
            let partition = place(&mut sticky, None, 3).unwrap();
            sticky.batch_closed((partition + 1) % 3);
            assert_eq!(place(&mut sticky, None, 3), Some(partition));
            sticky.batch_closed(partition);
            assert_ne!(place(&mut sticky, None, 3), Some(partition));
            seen.insert(partition);
        }
        assert_eq!((seen, place(&mut sticky, None, 1)), ([0, 1, 2].into(), Some(0)));
    }
}
