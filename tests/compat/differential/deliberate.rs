//! The differences that Ottla means to have, each by the words that start its row in `docs/compatibility.md`.

use super::compare::Mismatch;
use super::tally::Exchange;

type Explains = fn(&Exchange<'_>, &Mismatch) -> bool;

pub const DELIBERATE: &[(&str, Explains)] = &[];

#[test]
fn each_has_its_row_in_the_manual() {
    let page = include_str!("../../../docs/compatibility.md");
    DELIBERATE.iter().for_each(|(row, _)| assert!(page.contains(&format!("\n| {row}")), "{row}"));
}
