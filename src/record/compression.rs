//! The codecs. Decompression has a hard limit on its output, whatever the input claims.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use super::lz4;

/// Java wraps snappy blocks in this framing; librdkafka sends one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;
/// A larger buffer or decoder is freed after use instead of staying with its thread.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// A codec, with the level for those that have levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    /// `None` for the codec's default.
    pub level: Option<i32>,
}

impl Compression {
    pub fn of(codec: Codec) -> Compression {
        Compression { codec, level: None }
    }

    /// In the framing that Java writes, which every client reads.
    pub(super) fn compress(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        const XERIAL_BLOCK_BYTES: usize = 32 << 10;
        match self.codec {
            Codec::None => Ok(plain.to_vec()),
            Codec::Gzip => {
                let level = self.level.and_then(|level| level.try_into().ok()).map(flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level.unwrap_or_default());
                encoder.write_all(plain).and_then(|()| encoder.finish())
            }
            Codec::Snappy => {
                let (mut body, mut encoder) =
                    ([XERIAL_MAGIC, &[0, 0, 0, 1, 0, 0, 0, 1]].concat(), snap::raw::Encoder::new());
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    body.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
                }
                Ok(body)
            }
            Codec::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
                encoder.write_all(plain).and_then(|()| Ok(encoder.finish()?))
            }
            Codec::Zstd => zstd::bulk::compress(plain, self.level.unwrap_or(0)),
        }
    }
}

pub(super) enum Failure {
    Undecodable,
    OverLimit,
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(_: E) -> Failure {
        Failure::Undecodable
    }
}

#[derive(Default)]
struct Scratch {
    output: Vec<u8>,
    lz4_block: Vec<u8>,
    zstd: zstd::zstd_safe::DCtx<'static>,
}

thread_local! {
    static SCRATCH: RefCell<Option<Scratch>> = const { RefCell::new(None) };
}

impl Codec {
    pub(super) fn from_id(id: u8) -> Option<Codec> {
        [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd].get(id as usize).copied()
    }

    /// Passes the plain bytes of `body` to `read`. What had to be decompressed is taken from `budget`, even
    /// if it then fails.
    pub(super) fn with_plain<T>(
        self,
        body: &[u8],
        budget: &mut usize,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, Failure> {
        if self == Codec::None {
            return Ok(read(body));
        }
        let mut scratch = SCRATCH.take().unwrap_or_default();
        scratch.output.clear();
        let result = self.decompress(body, *budget, &mut scratch).map(|()| read(&scratch.output));
        *budget = budget.saturating_sub(scratch.output.len());
        if scratch.output.capacity().max(scratch.zstd.sizeof()) <= KEPT_BYTES {
            SCRATCH.set(Some(scratch));
        }
        result
    }

    fn decompress(self, mut body: &[u8], limit: usize, scratch: &mut Scratch) -> Result<(), Failure> {
        let Scratch { output, lz4_block, zstd } = scratch;
        match self {
            Codec::None => read_all(body, limit, output),
            Codec::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(body), limit, output),
            Codec::Lz4 => {
                lz4::decompress(body, limit, output, lz4_block).ok_or(Failure::Undecodable)?;
                within(limit, output)
            }
            Codec::Zstd => {
                zstd.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| Failure::Undecodable)?;
                read_all(zstd::stream::read::Decoder::with_context(body, zstd), limit, output)
            }
            Codec::Snappy if body.starts_with(XERIAL_MAGIC) => {
                body = body.get(XERIAL_HEADER_BYTES..).ok_or(Failure::Undecodable)?;
                while let Some((len, rest)) = body.split_first_chunk() {
                    let (block, rest) =
                        rest.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or(Failure::Undecodable)?;
                    snappy_block(block, limit, output)?;
                    body = rest;
                }
                if body.is_empty() { Ok(()) } else { Err(Failure::Undecodable) }
            }
            Codec::Snappy => snappy_block(body, limit, output),
        }
    }
}

fn read_all(decoder: impl Read, limit: usize, output: &mut Vec<u8>) -> Result<(), Failure> {
    decoder.take(limit as u64 + 1).read_to_end(output)?;
    within(limit, output)
}

fn within(limit: usize, output: &[u8]) -> Result<(), Failure> {
    if output.len() > limit { Err(Failure::OverLimit) } else { Ok(()) }
}

fn snappy_block(block: &[u8], limit: usize, output: &mut Vec<u8>) -> Result<(), Failure> {
    // Snappy's longest copy turns 3 bytes into 64, so a larger claim is false and gets no memory.
    const MAX_RATIO: usize = 22;
    let (start, claimed) = (output.len(), snap::raw::decompress_len(block)?);
    if claimed > block.len() * MAX_RATIO {
        return Err(Failure::Undecodable);
    }
    if start + claimed > limit {
        return Err(Failure::OverLimit);
    }
    output.resize(start + claimed, 0);
    snap::raw::Decoder::new().decompress(block, &mut output[start..])?;
    Ok(())
}
