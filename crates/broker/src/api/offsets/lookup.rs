//! Answering one partition's question from its log, and from its history in the bucket.

use chiplog_bucket::{RemoteReader, Result as RemoteResult};
use chiplog_log::internal::{End, Found, LeaderEpoch, PartitionLog};
use chiplog_log::{Offset, Timestamp};
use chiplog_wire::messages::list_offsets_request::ListOffsetsPartition;
use chiplog_wire::{Code, times};

use crate::api_error::ApiError;
use crate::metadata::PartitionSnapshot;

/// An offset, and what is known of its record.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub offset: Offset,
    pub timestamp: Option<Timestamp>,
    pub epoch: Option<LeaderEpoch>,
}

/// The local log's answer, and what the bucket must add to it.
#[derive(Default)]
pub(super) struct Lookup {
    pub local: Option<Listed>,
    pub remote: Option<(RemoteReader, Question)>,
}

#[derive(Clone, Copy)]
pub(super) enum Question {
    /// The offset is known, and only its epoch is in the bucket.
    Epoch,
    /// A record of this time, before the local start.
    Time(Timestamp, Offset),
    /// A record before the local start whose time is at least the local answer's.
    LatestTime(Offset),
}

impl Listed {
    fn at(offset: Offset, epoch: Option<LeaderEpoch>) -> Option<Self> {
        Some(Self { offset, timestamp: None, epoch })
    }
}

impl From<Found> for Listed {
    fn from(Found { offset, timestamp, epoch, .. }: Found) -> Self {
        Self { offset, timestamp: Some(timestamp), epoch }
    }
}

impl Lookup {
    /// This waits for the disk if a time is asked for.
    pub fn begin(
        partition: &PartitionSnapshot,
        asked: &ListOffsetsPartition,
        until: End,
        version: i16,
    ) -> Result<Self, ApiError> {
        let leader = partition.as_leader_in_epoch(asked.current_leader_epoch)?;
        let at_end =
            |end| Self { local: Listed::at(end, Some(partition.leader_epoch)), remote: None };
        let is_start = matches!(asked.timestamp, times::EARLIEST | times::EARLIEST_LOCAL);
        let Some(replica) = leader.replica else {
            let is_bound = is_start || asked.timestamp == times::LATEST;
            return Ok(if is_bound { at_end(Offset(0)) } else { Self::default() });
        };
        // An earlier leader may have shown a later high watermark, and that must never go back.
        let too_early =
            if version >= 5 { Code::OffsetNotAvailable } else { Code::LeaderNotAvailable };
        if !is_start && replica.is_catching_up() {
            return Err(too_early.into());
        }
        let (log, start) = (replica.log(), replica.log_start());
        let at = |offset| Self::of_offset(partition, log, offset);
        let history_end = replica.remote_log().head().map(|head| head.end());
        let (found, time) = match (asked.timestamp, version) {
            (times::LATEST, _) => return Ok(at_end(until.of(log.ends()))),
            (times::EARLIEST, _) => return Ok(at(start)),
            (times::EARLIEST_LOCAL, 8..) => return Ok(at(start.max(log.ends().start))),
            (times::LATEST_TIERED, 9..) => {
                return Ok(history_end.map(|end| at(Offset(end.0 - 1))).unwrap_or_default());
            }
            (times::EARLIEST_PENDING_UPLOAD, 11..) => {
                let is_tiered = log.config().internal.local_retention.is_some();
                return Ok(history_end.or(is_tiered.then_some(start)).map(at).unwrap_or_default());
            }
            (times::MAX_TIMESTAMP, 7..) => (log.find_latest_time(until), None),
            (time @ 0.., _) => (log.find_time(Timestamp(time), until), Some(Timestamp(time))),
            _ => return Err(Code::UnsupportedVersion.into()),
        };
        let local = found.map_err(|error| partition.api_error(error))?.map(Listed::from);
        // The log has yet to follow a new log start offset.
        if local.is_some_and(|found| found.offset < start) {
            return Err(too_early.into());
        }
        // It is read after the search, so that nothing is evicted between the two tiers' searches.
        let local_start = log.ends().start;
        let question = time
            .map_or(Question::LatestTime(local_start), |time| Question::Time(time, local_start));
        let history = partition.history().filter(|_| start < local_start);
        Ok(Self { local, remote: history.map(|reader| (reader, question)) })
    }

    fn of_offset(partition: &PartitionSnapshot, log: &PartitionLog, offset: Offset) -> Self {
        let local = Listed::at(offset, log.epoch_at(offset));
        let history = partition.history().filter(|_| offset < log.ends().start);
        Self { local, remote: history.map(|reader| (reader, Question::Epoch)) }
    }

    /// The answer for both tiers.
    pub async fn finish(&self) -> RemoteResult<Option<Listed>> {
        let Some((reader, question)) = &self.remote else { return Ok(self.local) };
        let (time, until) = match (*question, self.local) {
            (Question::Epoch, None) => return Ok(None),
            (Question::Epoch, Some(Listed { offset, .. })) => {
                return Ok(Listed::at(offset, reader.epoch_at(offset).await?));
            }
            (Question::Time(time, until), _) => (time, until),
            (Question::LatestTime(until), local) => match reader.latest_time().await? {
                Some(time) if Some(time) >= local.and_then(|local| local.timestamp) => {
                    (time, until)
                }
                _ => return Ok(local),
            },
        };
        Ok(reader.find_time(time, until).await?.map(Listed::from).or(self.local))
    }
}
