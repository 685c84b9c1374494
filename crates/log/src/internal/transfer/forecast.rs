//! What retention will delete of a log that is not open. `cleaning/retention.rs` has the rules.

use std::path::Path;

use super::{Directory, LogFiles};
use crate::error::if_found;
use crate::fs::Mode;
use crate::segment::{IndexEntry, Scan, TimeEntry};
use crate::{Error, LogConfig, LogName, Offset, Patience, Position, Result, Timestamp, layout};

/// The segments that the first pass of retention takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expired {
    /// How many there are.
    pub segments: usize,
    /// Their size.
    pub bytes: u64,
    /// The first offset that is left, unless they are all that the log has.
    pub start: Option<Offset>,
}

impl Directory {
    /// What `config` has retention delete of a log at the time `now`, besides what is before its start.
    pub fn expired(
        &self,
        name: &LogName,
        log: &LogFiles,
        config: &LogConfig,
        now: Timestamp,
    ) -> Result<Expired> {
        let (dir, mut expired, mut remaining) =
            (self.dir_of(name), Expired::default(), log.bytes());
        let ends = log.segments.keys().skip(1).copied().map(Some).chain([None]);
        for ((&base, &size), end) in log.segments.iter().zip(ends) {
            remaining -= size;
            if end.is_some_and(|end| end <= log.start) {
                continue;
            }
            let is_indexed = self.was_clean() || end.is_some_and(|end| end <= log.flushed);
            let is_older = |age| self.is_older(&dir, base, is_indexed, now.minus(age));
            let is_due = config.cleanup.delete
                && (size > 0 || end.is_some())
                && (config.retention_bytes.is_some_and(|floor| remaining >= floor)
                    || config.retention.map_or(Ok(false), is_older)?);
            if !is_due {
                return Ok(Expired { start: Some(base.max(log.start)), ..expired });
            }
            (expired.segments, expired.bytes) = (expired.segments + 1, expired.bytes + size);
        }
        Ok(expired)
    }

    /// Whether all in a segment is from before `time`.
    fn is_older(
        &self,
        dir: &Path,
        base: Offset,
        is_indexed: bool,
        time: Timestamp,
    ) -> Result<bool> {
        if is_indexed && let Some(newest) = self.last_time_entry(dir, base)? {
            return Ok(newest < time);
        }
        let path = layout::file(dir, base, layout::LOG);
        let (stat, file) = (self.disk.stat(&path)?, self.disk.open(&path, Mode::Read)?);
        let mut scan = Scan::in_any_order(file.into(), Position(0)..Position(stat.size));
        let mut newest = None;
        let searched = scan.find(|header, _| {
            newest = newest.max(header.max_timestamp);
            newest >= Some(time)
        });
        match searched {
            // Recovery cuts it there, or stops the log.
            Ok(_) | Err(Error::Damaged { .. }) => Ok(newest.unwrap_or(stat.modified) < time),
            Err(error) => Err(error),
        }
    }

    /// `None` if the index is missing, empty, or ends in the zeros that Kafka fills it with.
    fn last_time_entry(&self, dir: &Path, base: Offset) -> Result<Option<Timestamp>> {
        let path = layout::file(dir, base, layout::TIME_INDEX);
        let count = if_found(self.disk.stat(&path))?.map_or(0, |s| s.size / TimeEntry::SIZE as u64);
        let (Some(last), mut bytes) = (count.checked_sub(1), [0; TimeEntry::SIZE]) else {
            return Ok(None);
        };
        let at = Position(last * TimeEntry::SIZE as u64);
        self.disk.open(&path, Mode::Read)?.read_at(at, &mut bytes, Patience::Wait)?;
        Ok(Some(TimeEntry::decode(&bytes, base).timestamp).filter(|time| time.0 > 0))
    }
}
