//! The times that decide when a segment is deleted or compacted.

use chiplog_record::TimestampExt;

use super::Segment;
use crate::{Patience, Result, Timestamp};

impl Segment {
    /// The time of its newest record, or of its file if no record has one.
    pub fn latest_time(&self) -> Result<Timestamp> {
        self.newest()?.map_or_else(|| self.written(), |newest| Ok(newest.timestamp))
    }

    /// The time of its first batch. A producer's clock cannot make that later than the last write.
    pub fn earliest_time(&self) -> Result<Timestamp> {
        let (first, modified) = (self.outline()?.first_time, self.written()?);
        Ok(first.map_or(modified, |first| first.min(modified)))
    }

    /// The date of the last write to it.
    pub fn written(&self) -> Result<Timestamp> {
        Ok(self.home.env.clock.date_of_file(self.modified()?))
    }

    pub fn modified(&self) -> Result<Timestamp> {
        Ok(self.home.env.disk.stat(&self.data.path)?.modified)
    }

    /// When the first of its tombstones expires. Unless compaction has said, this reads each header once.
    pub fn horizon(&self) -> Result<Option<Timestamp>> {
        if let Some(known) = *self.horizon.lock() {
            return Ok(known);
        }
        let (mut scan, mut first) = (self.scan_all()?, None);
        while let Some(header) = scan.next()? {
            first = Timestamp::earlier(first, header.horizon());
        }
        Ok(*self.horizon.lock().get_or_insert(first))
    }

    /// Whether any record in it is a tombstone. No batch is read for this twice.
    pub fn has_tombstones(&self) -> Result<bool> {
        let (searched, found) = &mut *self.tombstones.lock();
        let (size, mut buffer) = (self.size(), Vec::new());
        if !*found && *searched < size {
            let mut scan = self.scan(*searched..size, Patience::Wait)?;
            while !*found && scan.next()?.is_some() {
                *found = scan.with_batch(|batch| {
                    Ok(batch.records(&mut buffer)?.flatten().any(|record| record.value.is_none()))
                })?;
            }
            *searched = size;
        }
        Ok(*found)
    }

    pub fn set_horizon(&self, horizon: Option<Timestamp>) {
        *self.horizon.lock() = Some(horizon);
    }
}
