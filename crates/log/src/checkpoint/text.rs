//! Kafka's text checkpoints: a version, a count, and that many lines.

use std::fmt::Write;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use chiplog_record::OffsetExt;

use super::{Logs, Recorded};
use crate::error::if_found;
use crate::fs::Disk;
use crate::{Error, LogName, Offset, Result, layout};

/// Reads a checkpoint whose lines have `N` fields. `None` means that there is no such file.
pub(crate) fn read<T, const N: usize>(
    disk: &Disk,
    path: &Path,
    entry: impl Fn([&str; N]) -> Option<T>,
) -> Result<Option<Vec<T>>> {
    let parse = |bytes: &[u8]| {
        let mut lines = str::from_utf8(bytes).ok()?.lines();
        let Some(version) = lines.next() else { return Some(Vec::new()) };
        let count: usize = lines.next()?.parse().ok()?;
        let entry = |line: &str| entry(line.split(' ').collect::<Vec<_>>().try_into().ok()?);
        let entries: Vec<T> = lines.map(entry).collect::<Option<_>>()?;
        (version == "0" && entries.len() == count).then_some(entries)
    };
    let malformed = || Error::malformed(path, "it is not a checkpoint of version 0");
    if_found(disk.read(path))?.map(|bytes| parse(&bytes).ok_or_else(malformed)).transpose()
}

pub(crate) fn encode(lines: impl ExactSizeIterator<Item = String>) -> String {
    let head = format!("0\n{}\n", lines.len());
    lines.fold(head, |mut text, line| {
        let _ = writeln!(text, "{line}");
        text
    })
}

/// The offset checkpoints of a data directory, each with what it says of a log.
#[allow(clippy::type_complexity, reason = "it is a table")]
pub(crate) const FILES: [(&str, fn(&Recorded) -> Option<Offset>, fn(&mut Recorded, Offset)); 4] = [
    (layout::RECOVERY_POINTS, |log| log.flushed, |log, at| log.flushed = Some(at)),
    // Kafka leaves out a start that is the first segment's base. But an older file may have
    // survived its deletion, and its records would then come back.
    (
        "log-start-offset-checkpoint",
        |log| Some(log.start).filter(|&start| start > Offset(0)),
        |log, at| log.start = at,
    ),
    (
        "replication-offset-checkpoint",
        |log| log.high_watermark,
        |log, at| log.high_watermark = Some(at),
    ),
    ("cleaner-offset-checkpoint", |log| log.cleaned, |log, at| log.cleaned = Some(at)),
];

/// What each of the [`FILES`] should hold.
pub(crate) fn render(logs: &Logs) -> [String; 4] {
    FILES.map(|(_, get, _)| {
        let line = |(name, log): (&LogName, _)| {
            Some(format!("{} {} {}", name.topic(), name.partition(), get(log)?))
        };
        encode(logs.iter().filter_map(line).collect::<Vec<_>>().into_iter())
    })
}

/// Stands for the text of a file, which may have megabytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Digest(u64);

impl Digest {
    pub fn of(text: &[u8]) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(text))
    }
}

/// The faults of the [`FILES`] that do not hold their `texts`, where those are known.
pub(super) fn check(disk: &Disk, dir: &Path, texts: &[Option<Digest>; 4]) -> Result<Vec<Error>> {
    let mut flaws = Vec::new();
    for ((file, ..), text) in FILES.iter().zip(texts).filter(|(_, text)| text.is_some()) {
        let path = dir.join(file);
        if if_found(disk.read(&path))?.as_deref().map(Digest::of) != *text {
            flaws.push(Error::changed(&path));
        }
    }
    Ok(flaws)
}

/// What the files say of the logs with these names. Adds to `flaws` those that cannot be used.
pub(super) fn load(
    disk: &Disk,
    dir: &Path,
    names: &[LogName],
    flaws: &mut Vec<Error>,
) -> Result<Logs> {
    let mut logs: Logs = names.iter().map(|name| (name.clone(), Recorded::default())).collect();
    for (file, _, set) in FILES {
        let entry = |[topic, partition, offset]: [&str; 3]| {
            let name = LogName::new(topic, partition.parse().ok()?).ok();
            Some((name, Offset::from_raw(offset.parse().ok()?)?))
        };
        let entries = match read(disk, &dir.join(file), entry) {
            Err(error @ Error::Malformed { .. }) => {
                flaws.push(error);
                None
            }
            other => other?,
        };
        // A log too young to be listed has flushed nothing. If the file was lost, nothing is known.
        if file == layout::RECOVERY_POINTS && entries.is_some() {
            logs.values_mut().for_each(|log| set(log, Offset(0)));
        }
        for (name, offset) in entries.into_iter().flatten() {
            name.and_then(|name| logs.get_mut(&name)).into_iter().for_each(|log| set(log, offset));
        }
    }
    Ok(logs)
}
