//! The fields of Kafka's records and embedded messages, which its protocol library keeps private.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use crate::varint;

/// Strings have a signed 16-bit length. Callers refuse longer ones.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// As in a request.
const MAX_ELEMENTS: usize = 128 << 10;

/// In a flexible version, lengths are varints and each structure ends with its tagged fields.
pub struct Writer {
    pub bytes: Vec<u8>,
    is_flexible: bool,
}

impl Writer {
    /// Keys, values and embedded messages all start with a version.
    pub fn new(version: i16, is_flexible: bool) -> Writer {
        let mut bytes = Vec::with_capacity(64);
        bytes.put_i16(version);
        Writer { bytes, is_flexible }
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Writer {
        self.bytes.put_slice(bytes);
        self
    }

    pub fn i16(&mut self, value: i16) -> &mut Writer {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Writer {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Writer {
        self.raw(&value.to_be_bytes())
    }

    pub fn millis(&mut self, time: Duration) -> &mut Writer {
        self.i32(time.as_millis() as i32)
    }

    fn varint(&mut self, value: usize) -> &mut Writer {
        varint::put_unsigned(&mut self.bytes, value as u64);
        self
    }

    fn length(&mut self, length: usize) -> &mut Writer {
        if self.is_flexible { self.varint(length + 1) } else { self.i32(length as i32) }
    }

    pub fn nullable(&mut self, text: Option<&str>) -> &mut Writer {
        if self.is_flexible {
            self.varint(text.map_or(0, |text| text.len() + 1));
        } else {
            let length = |text: &str| i16::try_from(text.len()).expect("callers check against MAX_STRING_BYTES");
            self.bytes.put_i16(text.map_or(-1, length));
        }
        self.raw(text.unwrap_or_default().as_bytes())
    }

    pub fn string(&mut self, text: &str) -> &mut Writer {
        self.nullable(Some(text))
    }

    pub fn blob(&mut self, bytes: &[u8]) -> &mut Writer {
        self.length(bytes.len()).raw(bytes)
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Writer, T) -> &mut Writer,
    ) -> &mut Writer {
        let items = items.into_iter();
        self.length(items.len());
        items.for_each(|item| _ = put(self, item));
        self
    }

    /// Ends a structure that has no tagged field.
    pub fn end(&mut self) -> &mut Writer {
        self.varint(0)
    }

    /// Ends a structure with tagged field 0.
    pub fn end_with(&mut self, put: impl FnOnce(&mut Writer) -> &mut Writer) -> &mut Writer {
        let mut field = Writer { bytes: Vec::new(), is_flexible: true };
        put(&mut field);
        self.end_with_tags(&[(0, field.bytes)])
    }

    pub fn end_with_tags(&mut self, fields: &[(usize, Vec<u8>)]) -> &mut Writer {
        fields.iter().fold(self.varint(fields.len()), |it, (tag, bytes)| it.varint(*tag).varint(bytes.len()).raw(bytes))
    }
}

/// Each method gives `None` if the bytes do not hold what it reads.
pub struct Reader<'a> {
    bytes: &'a [u8],
    is_flexible: bool,
}

impl<'a> Reader<'a> {
    /// Also returns the version.
    pub fn new(mut bytes: &'a [u8], is_flexible: bool) -> Option<(i16, Reader<'a>)> {
        Some((bytes.try_get_i16().ok()?, Reader { bytes, is_flexible }))
    }

    pub fn of_version(version: i16, bytes: &'a [u8], is_flexible: bool) -> Option<Reader<'a>> {
        Reader::new(bytes, is_flexible).filter(|(found, _)| *found == version).map(|(_, reader)| reader)
    }

    pub fn i8(&mut self) -> Option<i8> {
        self.bytes.try_get_i8().ok()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.bytes.try_get_i16().ok()
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.bytes.try_get_i32().ok()
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.bytes.try_get_i64().ok()
    }

    pub fn uuid(&mut self) -> Option<Uuid> {
        self.bytes.try_get_u128().ok().map(Uuid::from_u128)
    }

    pub fn millis(&mut self) -> Option<Duration> {
        self.i32()?.try_into().ok().map(Duration::from_millis)
    }

    fn varint(&mut self) -> Option<usize> {
        varint::get_unsigned(&mut self.bytes)?.try_into().ok()
    }

    /// The inner `None` is null.
    fn length(&mut self, is_short: bool) -> Option<Option<usize>> {
        Some(match (self.is_flexible, is_short) {
            (true, _) => self.varint()?.checked_sub(1),
            (false, true) => self.bytes.try_get_i16().ok()?.try_into().ok(),
            (false, false) => self.i32()?.try_into().ok(),
        })
    }

    pub fn nullable(&mut self) -> Option<Option<&'a str>> {
        let Some(length) = self.length(true)? else { return Some(None) };
        str::from_utf8(self.bytes.split_off(..length)?).ok().map(Some)
    }

    pub fn string(&mut self) -> Option<&'a str> {
        self.nullable()?
    }

    /// Null reads as empty.
    pub fn slice(&mut self) -> Option<&'a [u8]> {
        let length = self.length(false)?.unwrap_or(0);
        self.bytes.split_off(..length)
    }

    pub fn blob(&mut self) -> Option<Bytes> {
        self.slice().map(Bytes::copy_from_slice)
    }

    /// Null reads as empty. Memory follows what is there, not the length that is claimed.
    pub fn array<T, C: FromIterator<T>>(&mut self, mut get: impl FnMut(&mut Self) -> Option<T>) -> Option<C> {
        let length = Some(self.length(false)?.unwrap_or(0)).filter(|length| *length <= MAX_ELEMENTS)?;
        (0..length).map(|_| get(self)).collect()
    }

    /// Ends a structure, and returns its tagged field 0 if it has one.
    pub fn end(&mut self) -> Option<Option<Reader<'a>>> {
        Some(self.tags()?.into_iter().find(|(tag, _)| *tag == 0).map(|(_, field)| field))
    }

    /// Ends a structure, and returns all of its tagged fields.
    pub fn tags(&mut self) -> Option<Vec<(usize, Reader<'a>)>> {
        let fields = (0..self.varint()?).map(|_| {
            let (tag, length) = (self.varint()?, self.varint()?);
            Some((tag, Reader { bytes: self.bytes.split_off(..length)?, is_flexible: true }))
        });
        fields.collect()
    }
}
