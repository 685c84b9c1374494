//! Reading `shapes.txt`.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use kafka_protocol::messages::ApiKey;

#[derive(Debug)]
pub(super) struct Field {
    pub kind: FieldType,
    pub versions: RangeInclusive<i16>,
    pub tag: Option<u32>,
}

#[derive(Debug)]
pub(super) enum FieldType {
    Fixed(usize),
    /// With its greatest length.
    String(usize),
    Bytes,
    Array(Box<FieldType>),
    Struct(Vec<Field>),
    Nullable(Box<FieldType>),
}

/// Indexed by API key.
static TABLE: LazyLock<Vec<Option<FieldType>>> = LazyLock::new(|| {
    let lines = include_str!("shapes.txt").lines().filter(|line| !line.starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).peekable();
    let mut messages = HashMap::new();
    while let Some(name) = words.next() {
        messages.insert(name, parse_struct(&mut words));
    }
    let mut table = Vec::new();
    for key in ApiKey::iter() {
        table.resize_with(table.len().max(key as usize + 1), || None);
        table[key as usize] = messages.remove(format!("{key:?}Request").as_str());
    }
    assert!(messages.is_empty(), "shapes.txt has unknown messages: {:?}", messages.keys());
    table
});

pub(super) fn lookup(key: i16) -> Option<&'static FieldType> {
    TABLE.get(usize::try_from(key).ok()?)?.as_ref()
}

type Words<'a, I> = &'a mut std::iter::Peekable<I>;

/// Takes fields up to a closing bracket or the next message's name. The text is ours, so a
/// mistake in it is a bug, which the first test to decode anything finds.
fn parse_struct(words: Words<'_, impl Iterator<Item = &'static str>>) -> FieldType {
    let mut fields = Vec::new();
    while let Some((label, kind)) =
        words.next_if(|word| word.contains(':')).and_then(|word| word.split_once(':'))
    {
        let (label, versions) = label.split_once('@').unwrap_or((label, "0+"));
        let (first, last) = versions.split_once(['+', '-']).expect("a range of versions");
        fields.push(Field {
            kind: parse_kind(kind, words),
            versions: first.parse().expect("a version")..=last.parse().unwrap_or(i16::MAX),
            tag: label.split_once('#').map(|(_, tag)| tag.parse().expect("a tag")),
        });
    }
    FieldType::Struct(fields)
}

fn parse_kind(word: &str, words: Words<'_, impl Iterator<Item = &'static str>>) -> FieldType {
    match word {
        "string" => FieldType::String(i16::MAX as usize),
        "topic" => FieldType::String(255),
        "bytes" => FieldType::Bytes,
        "{" => FieldType::Array(Box::new(parse_kind("(", words))),
        "?(" => FieldType::Nullable(Box::new(parse_kind("(", words))),
        "(" => {
            let fields = parse_struct(words);
            assert!(matches!(words.next(), Some("}" | ")")), "a struct is not closed");
            fields
        }
        _ if word.starts_with('[') => {
            FieldType::Array(Box::new(parse_kind(&word[1..word.len() - 1], words)))
        }
        _ => FieldType::Fixed(word.parse().expect("a size")),
    }
}
