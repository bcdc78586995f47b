//! Keeps the tables in `docs/configuration.md` equal to the table in the code.

use std::fmt::Write;

use super::foreign;
use super::table::SETTINGS;

const MARKER: &str = "<!-- The rest is generated from src/config/table.rs by `make docs`. -->\n";

fn tables() -> String {
    let code =
        |text: Option<&str>| text.filter(|text| !text.is_empty()).map(|text| format!("`{text}`")).unwrap_or_default();
    let mut page = String::from(
        "\n## Settings\n\n| Broker setting | On a topic or group | Default | Meaning |\n|---|---|---|---|\n",
    );
    for it in SETTINGS.iter().filter(|setting| setting.enforced) {
        writeln!(
            page,
            "| {} | {} | {} | {} |",
            code(it.broker_name),
            code(it.topic_name.or(it.group_name)),
            code(it.default),
            it.doc
        )
        .unwrap();
    }
    page +=
        "\n## Accepted, but not enforced yet\n\n| Broker setting | Topic setting | Reported default |\n|---|---|---|\n";
    for it in SETTINGS.iter().filter(|setting| !setting.enforced) {
        writeln!(page, "| {} | {} | {} |", code(it.broker_name), code(it.topic_name), code(it.default)).unwrap();
    }
    let list = |names: &[&str]| {
        let shown = names.iter().map(|name| format!("`{name}{}`", if name.ends_with('.') { "*" } else { "" }));
        shown.collect::<Vec<_>>().join(", ")
    };
    writeln!(page, "\nLikewise, with their values unchecked: {}.", list(foreign::NOT_ENFORCED)).unwrap();
    writeln!(page, "\n## Without effect\n\n{}.", list(foreign::MEANINGLESS)).unwrap();
    writeln!(
        page,
        "\n## Security settings, which stop the start\n\n{}; also after `listener.name.NAME.`.",
        list(foreign::SECURITY)
    )
    .unwrap();
    page
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (prose, generated) = page.split_once(MARKER).unwrap();
    if std::env::var_os("OTTLA_UPDATE_DOCS").is_some() {
        std::fs::write(path, [prose, MARKER, &tables()].concat()).unwrap();
    } else {
        assert!(generated == tables(), "run `make docs`");
    }
}
