//! Keeps the tables in `docs/configuration.md` equal to the table in the code.

use std::fmt::Write;

use super::foreign;
use super::table::SETTINGS;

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
        "\n## Security settings that stop the start\n\nThose that are not listed above: {}; also after `listener.name.NAME.`.",
        list(foreign::SECURITY)
    )
    .unwrap();
    page
}

#[test]
fn the_reference_page_is_current() {
    crate::pages::keep_current("configuration.md", "src/config/table.rs", &tables());
}
