//! The LZ4 frame format, as far as every Kafka consumer reads it: one frame of independent blocks.
//!
//! lz4_flex's own frame reader accepts more than that, and clears a whole block for each frame, which is 4 MB
//! for the smallest batch from a Go client.

use twox_hash::XxHash32;

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

// The descriptor's flags. All but the optional ones must say: version 1, independent blocks, no dictionary.
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const REQUIRED_FLAGS: u8 = 0x60;

const STORED_BLOCK: u32 = 1 << 31;

fn word(input: &mut &[u8]) -> Option<u32> {
    input.split_off(..4)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// Appends to an empty `output`, and stops early once that is longer than `limit`. `block` is scratch space.
pub(super) fn decompress(frame: &[u8], limit: usize, output: &mut Vec<u8>, block: &mut Vec<u8>) -> Option<()> {
    let mut input = frame.strip_prefix(&MAGIC)?;
    let &[flags, block_code] = input.first_chunk()?;
    let descriptor = input.split_off(..if flags & CONTENT_SIZE == 0 { 2 } else { 10 })?;
    let supported =
        flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS && block_code & 0xcf == 0x40;
    if !supported || *input.split_off_first()? != (XxHash32::oneshot(0, descriptor) >> 8) as u8 {
        return None;
    }
    let max_block_bytes = 1 << (8 + 2 * (block_code >> 4));
    let check = |flag: u8, input: &mut &[u8], bytes: &[u8]| {
        (flags & flag == 0 || word(input)? == XxHash32::oneshot(0, bytes)).then_some(())
    };

    while let header @ 1.. = word(&mut input)? {
        let data = input.split_off(..(header & !STORED_BLOCK) as usize).filter(|data| data.len() <= max_block_bytes)?;
        check(BLOCK_CHECKSUMS, &mut input, data)?;
        if header & STORED_BLOCK == 0 {
            // One byte of input stands for at most 255.
            let room = max_block_bytes.min(255 * data.len());
            block.resize(block.len().max(room), 0);
            let len = lz4_flex::block::decompress_into(data, &mut block[..room]).ok()?;
            output.extend_from_slice(&block[..len]);
        } else {
            output.extend_from_slice(data);
        }
        if output.len() > limit {
            return Some(());
        }
    }
    check(CONTENT_CHECKSUM, &mut input, output)?;
    let claimed = descriptor[2..].first_chunk().map_or(0, |size| u64::from_le_bytes(*size));
    (input.is_empty() && (claimed == 0 || claimed == output.len() as u64)).then_some(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    use super::*;

    fn frame(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    fn read(frame: &[u8]) -> Option<Vec<u8>> {
        let mut output = Vec::new();
        decompress(frame, usize::MAX, &mut output, &mut Vec::new()).map(|()| output)
    }

    #[test]
    fn every_option_is_read_and_linked_blocks_are_refused() {
        let mut plain = vec![0; 300_000];
        fastrand::Rng::with_seed(1).fill(&mut plain[..150_000]);
        for options in 0..16 {
            let info = FrameInfo::new()
                .block_size(if options & 1 == 0 { BlockSize::Max64KB } else { BlockSize::Max4MB })
                .block_checksums(options & 2 != 0)
                .content_checksum(options & 4 != 0)
                .content_size((options & 8 != 0).then_some(plain.len() as u64));
            assert!(read(&frame(info, &plain)).unwrap() == plain);
        }
        assert_eq!(read(&frame(FrameInfo::new().block_mode(BlockMode::Linked), &plain)), None);
    }

    #[test]
    fn no_changed_cut_or_added_byte_passes_the_checksums() {
        let good = frame(FrameInfo::new().block_checksums(true).content_checksum(true), &[7; 500]);
        for at in 0..good.len() {
            let mut changed = good.clone();
            changed[at] ^= 1;
            assert_eq!((read(&changed), read(&good[..at])), (None, None), "at {at}");
        }
        assert_eq!(read(&good.repeat(2)), None);
    }
}
