//! One turn of a leader: deciding whether the partition has a span to upload, and uploading it.

use std::sync::Arc;

use chiplog_bucket::{Result, Sizes};
use chiplog_cluster::System;
use chiplog_cluster::tiering::HistoryWriter;
use chiplog_log::internal::{Backlog, Limits};

use super::{Led, Tiering};
use crate::disk::on_spare_thread;

/// What is left to do for a partition after a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Left {
    /// Nothing, until its log grows.
    Nothing,
    /// It has something that should be uploaded within the interval.
    Later,
    /// Its history has grown, and it may have more.
    More,
}

/// Uploads one partition in one leader epoch.
pub(super) struct PartitionUploads {
    pub led: Led,
    writer: HistoryWriter,
}

impl PartitionUploads {
    pub fn new(tiering: &Tiering, led: Led) -> Self {
        let shared = (tiering.catalog.clone(), Arc::new(System) as _, Sizes::default());
        Self { writer: HistoryWriter::new(shared, led.replica.clone(), led.epoch), led }
    }

    /// Unless it `is_overdue`, only a full span is uploaded.
    pub async fn take_turn(&mut self, tiering: &Tiering, is_overdue: bool) -> Result<Left> {
        let (replica, remote) = (self.led.replica.clone(), self.led.replica.remote_log());
        if self.writer.is_in_order() {
            if !self.led.uploads {
                return Ok(Left::Nothing);
            }
            let from = remote.head().map_or(replica.log_start(), |head| head.end());
            let backlog = on_spare_thread(move || replica.log().backlog_from(from)).await?;
            let is_full = backlog.bytes >= Sizes::default().span as u64;
            if !is_full && !backlog.is_closed {
                return Ok(Left::Nothing);
            } else if !((is_full || is_overdue) && self.has_lagged(tiering, backlog)) {
                return Ok(Left::Later);
            }
        }
        Ok(if self.writer.step(&tiering.registry).await? { Left::More } else { Left::Later })
    }

    /// Whether `remote.copy.lag.*` allow the upload. A low disk does not wait for them.
    fn has_lagged(&self, tiering: &Tiering, backlog: Backlog) -> bool {
        let Limits { age, bytes } = Limits::of_copy_lag(&self.led.replica.log().config());
        let waited = backlog.newest.map(|newest| tiering.dirs.time().since(newest));
        age.zip(waited).is_some_and(|(age, waited)| waited >= age)
            || bytes.is_some_and(|bytes| backlog.later_bytes >= bytes)
            || tiering.dirs.is_any_low()
    }
}
