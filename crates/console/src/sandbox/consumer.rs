//! The sandbox's consumer: a position, and the records that it read last.

use std::collections::VecDeque;

use chiplog_log::Offset;
use chiplog_log::internal::End;

use super::partition::SandboxPartition;
use super::producer::Chip;
use crate::http_error::HttpError;

const RECORDS_SHOWN: usize = 8;

#[derive(Default)]
pub(super) struct SandboxConsumer {
    /// The next offset to read.
    pub position: Offset,
    /// Newest first.
    latest: VecDeque<Chip>,
}

impl SandboxConsumer {
    /// Reads up to `count` records below the high watermark. Returns how many it has read.
    pub fn poll(&mut self, partition: &SandboxPartition, count: usize) -> Result<usize, HttpError> {
        let (records, next) = partition.read(self.position, End::HighWatermark, count)?;
        let read = records.len();
        self.position = next;
        records.into_iter().for_each(|chip| self.latest.push_front(chip));
        self.latest.truncate(RECORDS_SHOWN);
        Ok(read)
    }

    pub fn latest(&self) -> Vec<Chip> {
        self.latest.iter().cloned().collect()
    }
}
