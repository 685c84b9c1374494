//! The internal topics: creating them, loading a shard from a partition, and appending its records.

use std::sync::Arc;

use chiplog_cluster::{Command, Layout, Refusal};
use chiplog_coordinator::{INTERNAL_CONFIGS, Incarnation, Record, Shard};
use chiplog_log::{
    Cleanup, Durability, End, Error, Fetch, Id, Log, LogConfig, Patience, Sequencing, Timestamp,
};
use chiplog_record::{Batch, BatchBuilder, Batches, Codec, Producer, Sequence};
use chiplog_wire::Code;
use tokio::time::timeout;

use super::Kept;
use super::slot::COMMIT_PATIENCE;
use crate::disk::on_disk_thread;
use crate::failure::Failure;
use crate::node::Node;
use crate::topics::Partition;

/// Records beyond this many bytes go in another batch. Loading reads this much at a time.
const BATCH_BYTES: usize = 1 << 20;
/// A group's record can be this large, and the topics' segments are no smaller.
const LARGEST_BATCH: usize = 100 << 20;

/// Refuses settings under which an internal topic would lose a record, or could not take one.
pub(crate) fn check_internal_config(topic: &str, config: &LogConfig) -> Result<(), Failure> {
    if config.cleanup == Cleanup::COMPACT
        && config.durability == Durability::Synced
        && config.max_batch_bytes.min(config.segment_bytes) as usize >= LARGEST_BATCH
    {
        return Ok(());
    }
    let rule = format!(
        "{topic} needs cleanup.policy=compact, durability=synced, and at least {LARGEST_BATCH} for max.message.bytes and segment.bytes"
    );
    Err(Failure::new(Code::InvalidConfig, rule))
}

pub(super) async fn create_topic<S: Kept>(node: &Node) -> Result<(), Code> {
    let (name, keeping) = (S::TOPIC, S::keeping(&node.settings));
    let configs = INTERNAL_CONFIGS.map(|(name, value)| (name.into(), value.into())).into();
    let layout =
        Layout::Even { partitions: keeping.partitions, replicas: node.default_factor(S::factor) };
    let create = Command::CreateTopic { name: name.into(), id: Id::random(), layout, configs };
    match node.member.submit(vec![create], false).await.pop() {
        Some(Err(chiplog_cluster::Error::Refused(Refusal::Exists)) | Ok(_)) | None => Ok(()),
        Some(Err(error)) => {
            tracing::error!("cannot create {name}: {error}");
            Err(Code::CoordinatorNotAvailable)
        }
    }
}

pub(super) async fn load<S: Shard>(
    partition: Arc<Partition>,
    now: Timestamp,
) -> Result<S, Failure> {
    let Some(log) = partition.log()?.cloned() else { return Ok(S::default()) };
    if let Some(damage) = log.lost().and(log.failure()) {
        // What can be read of it would hand out older offsets, without a word.
        return Err(damage.into());
    }
    // What an earlier shard wrote may still be on its way to the disk, or to the replicas.
    let committed = timeout(COMMIT_PATIENCE, log.reach(End::HighWatermark, log.ends().end));
    committed.await.or(Err(Code::RequestTimedOut))??;
    on_disk_thread(move || replay(&log, now).map_err(|error| partition.failure(error))).await
}

fn replay<S: Shard>(log: &Log, now: Timestamp) -> Result<S, Error> {
    let (mut shard, mut next, mut bytes) = (S::default(), log.ends().start, Vec::new());
    while let Some(batches) = log.fetch(Fetch::new(next, BATCH_BYTES))?.batches {
        bytes.resize(batches.size(), 0);
        batches.read(&mut bytes, Patience::Wait)?;
        for batch in Batches(&bytes) {
            // To go on would hand out older offsets, or none, without a word.
            let unusable = |fault: &dyn std::fmt::Display| Error::Malformed {
                path: log.store().dir().join(log.name().to_string()),
                reason: format!("from offset {next} on, {fault}"),
            };
            let batch = batch.map_err(|fault| unusable(&fault))?;
            replay_batch(&mut shard, batch, now).map_err(|fault| unusable(&fault))?;
            next = batch.header.next_offset();
        }
    }
    Ok(shard)
}

fn replay_batch(
    shard: &mut impl Shard,
    batch: Batch<'_>,
    now: Timestamp,
) -> Result<(), Box<dyn std::error::Error>> {
    batch.verify()?;
    let writer =
        batch.header.producer.filter(|_| batch.header.transactional).map(|writer| writer.id);
    if let Some((writer, marker)) = writer.zip(batch.marker()?) {
        shard.replay_marker(writer, marker.committed);
    } else if !batch.header.control {
        for record in batch.records(&mut Vec::new())? {
            let record = record?;
            shard.replay(record.key.unwrap_or_default(), record.value, writer, now)?;
        }
    }
    Ok(())
}

/// Appends `records`, in the transaction of `writer` if there is one.
pub(super) fn append(
    partition: &Partition,
    records: &[Record],
    writer: Option<Incarnation>,
    now: Timestamp,
) -> Result<(), Failure> {
    let mut batch = BatchBuilder::default();
    for (index, (key, value)) in records.iter().enumerate() {
        batch.push(now, Some(key), value.as_deref(), []);
        if batch.size() >= BATCH_BYTES || index + 1 == records.len() {
            let appended = append_batch(partition.create()?, std::mem::take(&mut batch), writer);
            appended.map_err(|error| partition.failure(error))?;
        }
    }
    Ok(())
}

fn append_batch(
    log: &Log,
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
