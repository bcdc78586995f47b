//! CRC-32C, which covers batches, indexes and our own files.

use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::Digest;

pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The checksum of earlier bytes, whose own is `so_far`, followed by `bytes`.
pub fn extend(so_far: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(Crc32Iscsi, (!so_far).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_and_in_parts_it_gives_the_standard_check_value() {
        let parts = [extend(0, b"123456789"), extend(crc32c(b"1234"), b"56789"), extend(crc32c(b"123456789"), b"")];
        assert_eq!((crc32c(b"123456789"), parts), (0xe306_9283, [0xe306_9283; 3]));
    }
}
