//! The internal topics: loading a shard from a partition, and appending its records.

use std::sync::Arc;
use std::time::Duration;

use chiplog_coordinator::{Incarnation, Shard, ShardRecord};
use chiplog_log::internal::{End, Fetch, PartitionLog, Patience, Sequencing};
use chiplog_log::{Cleanup, Durability, Error, LogConfig, Timestamp};
use chiplog_record::{BatchBuilder, Batches, Codec, Producer, Sequence};
use chiplog_wire::Code;
use tokio::time::timeout;

use crate::api_error::ApiError;
use crate::disk::on_disk_thread;
use crate::metadata::PartitionSnapshot;
use crate::node::Duty;

/// How long an answer waits for replicas with quick disks. After that, its client is told to ask again.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Records beyond this many bytes go in another batch. Loading reads this much at a time.
const BATCH_BYTES: usize = 1 << 20;
/// A group's record can be this large.
const LARGEST_BATCH: usize = 100 << 20;

/// Refuses settings under which an internal topic would lose a record, or could not take one.
pub(crate) fn check_internal_config(topic: &str, config: &LogConfig) -> Result<(), ApiError> {
    if config.cleanup == Cleanup::COMPACT
        && config.durability == Durability::Synced
        && config.max_batch_bytes as usize >= LARGEST_BATCH
    {
        return Ok(());
    }
    let requirement = format!(
        "{topic} needs cleanup.policy=compact, durability=synced, and at least {LARGEST_BATCH} for max.message.bytes"
    );
    Err(ApiError::new(Code::InvalidConfig, requirement))
}

pub(super) async fn load<S: Shard>(
    partition: Arc<PartitionSnapshot>,
    now: Timestamp,
) -> Result<S, ApiError> {
    let Some(log) = partition.leader_log()?.cloned() else { return Ok(S::default()) };
    if let Some(damage) = log.lost().and(log.failure()) {
        // Loading the rest of the log would silently hand out older offsets.
        return Err(damage.into());
    }
    // What an earlier shard wrote may still be on its way to the disk, or to the replicas.
    let committed = timeout(COMMIT_TIMEOUT, log.reach(End::HighWatermark, log.ends().end));
    committed.await.or(Err(Code::RequestTimedOut))??;
    on_disk_thread(log.disk(), move || {
        replay(&log, now).map_err(|error| partition.api_error(error))
    })
    .await
}

fn replay<S: Shard>(log: &PartitionLog, now: Timestamp) -> Result<S, Error> {
    let (mut shard, mut next, mut bytes) = (S::default(), log.ends().start, Vec::new());
    while let Some(batches) = log.fetch(Fetch::new(next, BATCH_BYTES))?.batches {
        bytes.resize(batches.size(), 0);
        batches.read(&mut bytes, Patience::Wait)?;
        for batch in Batches(&bytes) {
            // Skipping a batch would silently hand out older offsets, or none.
            let unusable = |fault: &dyn std::fmt::Display| Error::Malformed {
                path: log.store().dir().join(log.name().to_string()),
                reason: format!("from offset {next} on, {fault}"),
            };
            let batch = batch.map_err(|fault| unusable(&fault))?;
            shard.replay_batch(batch, now).map_err(|fault| unusable(&fault))?;
            next = batch.header.next_offset();
        }
    }
    Ok(shard)
}

/// Appends `records`, in the transaction of `writer` if there is one.
pub(super) fn append(
    partition: &PartitionSnapshot,
    records: &[ShardRecord],
    writer: Option<Incarnation>,
    now: Timestamp,
) -> Result<(), ApiError> {
    let mut batch = BatchBuilder::default();
    for (index, (key, value)) in records.iter().enumerate() {
        batch.push(now, Some(key), value.as_deref(), []);
        if batch.size() >= BATCH_BYTES || index + 1 == records.len() {
            let log = partition.as_leader(Duty::Serve)?.create_log()?;
            let appended = append_batch(log, std::mem::take(&mut batch), writer);
            appended.map_err(|error| partition.api_error(error))?;
        }
    }
    Ok(())
}

fn append_batch(
    log: &PartitionLog,
    mut batch: BatchBuilder,
    writer: Option<Incarnation>,
) -> Result<(), Error> {
    let Some(Incarnation { id, epoch }) = writer else {
        return log.append_batch(&batch.finish(Codec::None)?).map(drop);
    };
    batch.set_producer(Producer { id, epoch, sequence: Sequence(0) });
    batch.set_transactional();
    let mut guard = log.guard(id, epoch);
    guard.sequencing = Sequencing::Unnumbered;
    log.append_guarded(&batch.finish(Codec::None)?, guard).map(drop)
}
