//! Keeps the generated end of a page of the manual equal to the code.

pub fn keep_current(page: &str, source: &str, expected: &str) {
    let marker = format!("<!-- The rest is generated from {source} by `make docs`. -->\n");
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let (prose, generated) = text.split_once(&marker).unwrap();
    if std::env::var_os("OTTLA_UPDATE_DOCS").is_some() {
        std::fs::write(path, [prose, &marker, expected].concat()).unwrap();
    } else {
        assert!(generated == expected, "run `make docs`");
    }
}
