//! Keeps tables in the manual equal to what the code makes of its own.

use std::fs;
use std::path::Path;

/// Each table is known by the head of its first column, and comes with the rows that it must have.
pub(crate) fn check(name: &str, tables: &[(&str, String)]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name);
    let page = fs::read_to_string(&path).unwrap();
    let current =
        tables.iter().fold(page.clone(), |page, (title, rows)| with_rows(&page, title, rows));
    if current != page && std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(current == page, "docs/{name} was out of date; UPDATE_DOCS=1 rewrites it");
}

fn with_rows(page: &str, title: &str, rows: &str) -> String {
    let head = page.find(&format!("| {title} |")).unwrap();
    let start = head + page[head..].find("---|\n").unwrap() + "---|\n".len();
    let old = page[start..].split_inclusive('\n').take_while(|line| line.starts_with('|'));
    [&page[..start], rows, &page[start + old.map(str::len).sum::<usize>()..]].concat()
}
