//! Which bytes of a segment may be served without checking them again: those that this process has written or
//! checked, and has not seen leave the page cache since.

use std::ops::Range;

#[derive(Debug, Default)]
pub struct Trust {
    /// Everything from here on, later appends included.
    from: u64,
    /// One more run, which a sequential reader extends until it meets `from`.
    checked: Range<u64>,
}

impl Trust {
    pub fn covers(&self, range: &Range<u64>) -> bool {
        range.start >= self.from || (self.checked.start <= range.start && range.end <= self.checked.end)
    }

    pub fn add(&mut self, range: Range<u64>) {
        let touches = range.start <= self.checked.end && self.checked.start <= range.end;
        self.checked =
            if touches { range.start.min(self.checked.start)..range.end.max(self.checked.end) } else { range };
        if self.checked.end >= self.from {
            self.from = self.from.min(self.checked.start);
        }
    }

    pub fn withdraw_before(&mut self, position: u64) {
        *self = Trust { from: self.from.max(position), checked: 0..0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_checked_without_a_gap_is_trusted_again() {
        let mut trust = Trust::default();
        trust.withdraw_before(100);
        [0..10, 20..50, 40..60].into_iter().for_each(|range| trust.add(range));
        assert_eq!([5..25, 20..60, 50..70, 100..200].map(|range| trust.covers(&range)), [false, true, false, true]);
        trust.add(60..100);
        assert_eq!([10..30, 20..200].map(|range| trust.covers(&range)), [false, true]);
        trust.withdraw_before(150);
        assert_eq!([20..60, 150..200].map(|range| trust.covers(&range)), [false, true]);
    }
}
