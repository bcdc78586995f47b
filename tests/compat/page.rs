//! The generated parts of `docs/compatibility.md`.

use std::fs;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/compatibility.md");

/// Replaces what stands between the two marks of `part`. Only a whole run should call this.
pub fn write(part: &str, text: &str) {
    let page = fs::read_to_string(PAGE).unwrap();
    let (start, end) =
        (format!("<!-- `make compat` writes the {part}. -->\n"), format!("<!-- End of the {part}. -->\n"));
    let (before, rest) = page.split_once(&start).expect("the page has this part");
    let (_, after) = rest.split_once(&end).expect("the part has an end");
    fs::write(PAGE, format!("{before}{start}\n{}\n\n{end}{after}", text.trim())).unwrap();
}
