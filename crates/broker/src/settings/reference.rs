//! Keeps the tables in `docs/configuration.md` equal to the code's.

use chiplog_log::internal::Setting;

use super::key::SettingKey;
use super::{Settings, bucket, limits, security, table};
use crate::manual;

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

fn broker_rows(keys: &[SettingKey], defaults: &Settings) -> String {
    keys.iter()
        .map(|key| row(&[&format!("`{}`", key.name), &(key.get)(defaults), key.doc]))
        .collect()
}

#[test]
fn the_manual_lists_the_settings_as_they_are() {
    let defaults = Settings::default();
    let tables = [
        ("Topic config", topic_rows(&defaults)),
        ("Broker setting", broker_rows(table::KEYS, &defaults)),
        ("Security setting", broker_rows(security::KEYS, &defaults)),
        ("Bucket setting", broker_rows(bucket::KEYS, &defaults)),
        ("Share group setting", broker_rows(super::shares::KEYS, &defaults)),
        ("Limit", broker_rows(limits::KEYS, &defaults)),
    ];
    manual::check("configuration.md", &tables);
}
