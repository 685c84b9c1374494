//! Which of a directory's checkpoints to believe.
//!
//! Kafka's four are written from `chiplog.ends`. They are believed only where that is missing, or
//! where something else has had the directory since it was written.

use std::path::Path;

use super::Table;
use super::text::{self, Digest};
use crate::error::if_found;
use crate::fs::{DirEntry, Disk};

use crate::{Error, LogName, Result, layout};

/// What a directory's checkpoints say, before the journal is read.
pub(crate) struct Stored {
    pub table: Table,
    /// Whether the logs' entries are from `chiplog.ends`.
    pub is_own: bool,
    pub was_clean: bool,
    /// The logs that have a directory, in order.
    pub names: Vec<LogName>,
    /// Logs that had records, and have lost their directory. Reading the journal finds them.
    pub vanished: Vec<LogName>,
    /// What is wrong with files that will be written again.
    pub flaws: Vec<Error>,
}

impl Stored {
    /// Reads the directory that has these `entries`, and changes nothing.
    pub fn read(disk: &Disk, dir: &Path, entries: &[DirEntry]) -> Result<Self> {
        let (names, mut flaws) = (log_names(entries), Vec::new());
        let own = Table::read(disk, dir, &mut flaws)?;
        let states = entries.iter().filter(|entry| layout::holds_state(&entry.name));
        // None of those is written before the table.
        if own.is_none() && flaws.is_empty() && states.clone().next().is_some() {
            flaws.push(Error::malformed(&dir.join(layout::ENDS), "it is missing"));
        }

        // Kafka removes the marker when it starts, and writes another when it stops.
        let marker_path = dir.join(layout::CLEAN_MARKER);
        let marker = if_found(disk.read(&marker_path))?;
        let flipped = marker.as_ref().is_some_and(|bytes| is_our_marker_damaged(bytes));
        flaws.extend(flipped.then(|| Error::changed(&marker_path)));
        let is_marked = flipped || marker.as_deref() == Some(layout::CLEAN_STOP);
        let is_own =
            own.as_ref().is_some_and(|table| is_marked || (!table.closed && marker.is_none()));
        let mut table = own.unwrap_or_default();
        table.states.extend(states.map(|entry| entry.name.clone()));
        let was_clean = if is_own { table.closed } else { marker.is_some() };

        if !is_own {
            (table.logs, table.meta) = (text::load(disk, dir, &names, &mut flaws)?, Vec::new());
        } else if was_clean {
            let texts = text::render(&table.logs).map(|text| Some(Digest::of(text.as_bytes())));
            flaws.extend(text::check(disk, dir, &texts)?);
        } else {
            text::load(disk, dir, &[], &mut flaws)?;
        }
        Ok(Self { table, is_own, was_clean, names, vanished: Vec::new(), flaws })
    }

    /// The same by Kafka's files alone.
    pub fn by_kafka(disk: &Disk, dir: &Path, entries: &[DirEntry]) -> Result<Self> {
        let (names, mut flaws) = (log_names(entries), Vec::new());
        let table = Table { logs: text::load(disk, dir, &names, &mut flaws)?, ..Table::default() };
        let was_clean = entries.iter().any(|entry| entry.name == layout::CLEAN_MARKER);
        Ok(Self { table, is_own: false, was_clean, names, vanished: Vec::new(), flaws })
    }
}

fn log_names(entries: &[DirEntry]) -> Vec<LogName> {
    let subdirs = entries.iter().filter(|entry| entry.is_dir);
    let mut names: Vec<_> = subdirs.filter_map(|e| LogName::from_dir_name(&e.name)).collect();
    names.sort();
    names
}

/// Whether `bytes` are our clean-shutdown marker with one bit flipped. Kafka never writes those.
/// Any other marker must count as Kafka's, which may have changed every log.
fn is_our_marker_damaged(bytes: &[u8]) -> bool {
    let flipped = bytes.iter().zip(layout::CLEAN_STOP).map(|(a, b)| (a ^ b).count_ones());
    bytes.len() == layout::CLEAN_STOP.len() && flipped.sum::<u32>() == 1
}
