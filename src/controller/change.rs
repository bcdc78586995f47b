//! Several decisions that commit as one entry.

use crate::metadata::{Image, Record};

/// Each decision sees the image as the ones before it leave it.
pub struct Change {
    pub(super) image: Image,
    pub(super) records: Vec<Record>,
}

impl Change {
    pub fn new(image: &Image) -> Change {
        Change { image: image.clone(), records: Vec::new() }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub(super) fn push(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }
}
