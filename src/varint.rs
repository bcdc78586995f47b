//! Variable-length integers: seven bits a byte, lowest first. Signed ones are zigzag-coded.

use bytes::BufMut;

#[inline]
pub fn get_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Some(value);
        }
    }
    None
}

#[inline]
pub fn get_i64(bytes: &mut &[u8]) -> Option<i64> {
    get_unsigned(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Refuses more than five bytes, as consumers do.
#[inline]
pub fn get_i32(bytes: &mut &[u8]) -> Option<i32> {
    let before = bytes.len();
    let value = get_i64(bytes)?;
    i32::try_from(value).ok().filter(|_| before - bytes.len() <= 5)
}

pub fn put_unsigned(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

pub fn put_signed(out: &mut impl BufMut, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}
