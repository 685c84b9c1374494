//! Keeps the tables in `docs/configuration.md` equal to the code's.

use std::path::Path;

use chiplog_log::Setting;

use super::table::Key;
use super::{Settings, bounds, security, table};

fn row(cells: &[&str]) -> String {
    format!(
        "| {} |\n",
        cells
            .join(" | ")
            .replace(&i64::MAX.to_string(), "2⁶³−1")
            .replace(&i32::MAX.to_string(), "2³¹−1")
    )
}

fn topic_rows(defaults: &Settings) -> String {
    let describe = |setting: &Setting| {
        let broker_names: Vec<_> =
            Settings::names_for(setting.name).map(|name| format!("`{name}`")).collect();
        let takes = setting
            .expected()
            .replace("a whole number ", "")
            .replace("a number of milliseconds ", "");
        row(&[
            &format!("`{}`", setting.name),
            &setting.get(&defaults.log),
            &takes,
            setting.doc,
            &broker_names.join(", "),
        ])
    };
    Setting::ALL.iter().map(describe).collect()
}

fn broker_rows(keys: &[Key], defaults: &Settings) -> String {
    keys.iter()
        .map(|key| row(&[&format!("`{}`", key.name), &(key.get)(defaults), key.doc]))
        .collect()
}

/// Replaces the rows of the table whose first column is headed `title`.
fn with_rows(page: &str, title: &str, rows: &str) -> String {
    let head = page.find(&format!("| {title} |")).unwrap();
    let start = head + page[head..].find("---|\n").unwrap() + "---|\n".len();
    let length: usize = page[start..]
        .split_inclusive('\n')
        .take_while(|line| line.starts_with('|'))
        .map(str::len)
        .sum();
    [&page[..start], rows, &page[start + length..]].concat()
}

#[test]
fn the_manual_lists_the_settings_as_they_are() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/configuration.md");
    let (page, defaults) = (std::fs::read_to_string(&path).unwrap(), Settings::default());
    let current = with_rows(&page, "Topic config", &topic_rows(&defaults));
    let current = with_rows(&current, "Broker setting", &broker_rows(table::KEYS, &defaults));
    let current = with_rows(&current, "Security setting", &broker_rows(security::KEYS, &defaults));
    let current = with_rows(&current, "Limit", &broker_rows(bounds::KEYS, &defaults));
    if current != page && std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(current == page, "docs/configuration.md was out of date; UPDATE_DOCS=1 rewrites it");
}
