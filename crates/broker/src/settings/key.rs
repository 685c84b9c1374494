//! One row of a table of settings: its name, its description, and how its value is read and shown.

use std::ops::RangeInclusive;

use chiplog_log::internal::ValueKind;

use super::Settings;

pub(crate) struct SettingKey {
    pub name: &'static str,
    pub doc: &'static str,
    pub kind: ValueKind,
    pub get: fn(&Settings) -> String,
    /// Fails with what the value must be.
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
}

pub(super) const INT: i64 = i32::MAX as i64;
pub(super) const LONG: i64 = i64::MAX;
/// The metadata of so many still fits in a message between nodes.
pub(super) const MOST_PARTITIONS: i64 = 1_000_000;

pub(super) fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    let expected = || format!("a whole number from {} to {}", range.start(), range.end());
    number.and_then(|number: i64| number.try_into().ok()).ok_or_else(expected)
}

macro_rules! key {
    (factor $name:literal, $($field:ident).+, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Int, ToString::to_string, factor)
    };
    ($name:literal, $($field:ident).+: bool, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Boolean, ToString::to_string,
            |text: &str| text.to_lowercase().parse().map_err(|_| "true or false".to_string()))
    };
    ($name:literal, $($field:ident).+: millis or never, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Long,
            |span: &Option<Duration>| span.map_or("-1".into(), |span| span.as_millis().to_string()),
            |text| number(text, -1..=LONG).map(|n: i64| n.try_into().ok().map(Duration::from_millis)))
    };
    ($name:literal, $($field:ident).+: millis $range:expr, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, Long, |span: &Duration| span.as_millis().to_string(),
            |text| number(text, $range).map(Duration::from_millis))
    };
    ($name:literal, $($field:ident).+: $kind:ident $range:expr, $doc:literal) => {
        key!(@ $name, $($field).+, $doc, $kind, ToString::to_string, |text| number(text, $range))
    };
    (@ $name:literal, $($field:ident).+, $doc:literal, $kind:ident, $show:expr, $parse:expr) => {
        SettingKey {
            name: $name,
            doc: $doc,
            kind: ValueKind::$kind,
            get: |settings| $show(&settings.$($field).+),
            set: |settings, text| $parse(text).map(|value| settings.$($field).+ = value),
        }
    };
}

pub(super) use key;
