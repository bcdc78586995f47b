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
#[inline(always)]
pub fn get_i32(bytes: &mut &[u8]) -> Option<i32> {
    // Every record has five or more of these, and nearly all are one or two bytes.
    let (zigzag, len) = match **bytes {
        [low @ ..0x80, ..] => (i32::from(low), 1),
        [low, high @ ..0x80, ..] => (i32::from(low & 0x7f) | i32::from(high) << 7, 2),
        _ => {
            let before = bytes.len();
            return i32::try_from(get_i64(bytes)?).ok().filter(|_| before - bytes.len() <= 5);
        }
    };
    *bytes = &bytes[len..];
    Some(zigzag >> 1 ^ -(zigzag & 1))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_come_back_and_overlong_ones_do_not() {
        for value in (0..63).flat_map(|bits| [(1i64 << bits) - 1, 1 << bits, -(1 << bits), -(1 << bits) - 1]) {
            let mut bytes = Vec::new();
            put_signed(&mut bytes, value);
            let mut rest = &bytes[..];
            assert_eq!((get_i32(&mut rest), rest.len()), (i32::try_from(value).ok(), 0));
            assert_eq!((get_i64(&mut &bytes[..]), get_i32(&mut &bytes[..bytes.len() - 1])), (Some(value), None));
        }
        assert_eq!(get_i32(&mut &[0x80, 0x80, 0x80, 0x80, 0x80, 0][..]), None);
    }
}
