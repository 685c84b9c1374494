//! The table of topic configs: the one place that ties Kafka's names to [`LogConfig`]'s fields.

use super::value::{
    AtLeast, Boolean, GzipLevel, Int, Long, Millis, OrUnlimited, Policy, Ratio, SizeLimit, Syntax,
    ValueKind, Word, kind_of,
};
use super::{ConfigError, Durability, LogConfig};
use crate::{Codec, TimestampType, Validation};

/// A topic config.
#[derive(Debug)]
pub struct Setting {
    /// Its name on a topic.
    pub name: &'static str,
    /// The name of the broker setting that gives its default.
    pub broker_name: &'static str,
    /// What it does, in a sentence.
    pub doc: &'static str,
    /// What its value looks like.
    pub kind: ValueKind,
    get: fn(&LogConfig) -> String,
    set: fn(&mut LogConfig, &str) -> Option<()>,
    expected: fn(&LogConfig) -> String,
}

macro_rules! settings {
    ($($name:literal, $broker_name:literal, $($field:ident).+: $syntax:expr, $doc:literal;)*) => {
        &[$(Setting {
            name: $name,
            broker_name: $broker_name,
            doc: $doc,
            kind: kind_of(&$syntax, |config| &config.$($field).+),
            get: |config| $syntax.show(&config.$($field).+),
            set: |config, text| $syntax.parse(text).map(|value| config.$($field).+ = value),
            expected: |config| expected(&$syntax, &config.$($field).+),
        }),*]
    };
}

fn expected<T>(syntax: &impl Syntax<T>, _: &T) -> String {
    syntax.expected()
}

const MAX: i32 = i32::MAX;
const DURABILITY: Word<Durability> =
    Word(&[("synced", Durability::Synced), ("cached", Durability::Cached)]);
const VALIDATION: Word<Validation> =
    Word(&[("full", Validation::Full), ("header", Validation::Header)]);
const TIMESTAMP_TYPE: Word<TimestampType> = Word(&[
    ("CreateTime", TimestampType::CreateTime),
    ("LogAppendTime", TimestampType::LogAppendTime),
]);
const COMPRESSION: Word<Option<Codec>> = Word(&[
    ("producer", None),
    ("uncompressed", Some(Codec::None)),
    ("gzip", Some(Codec::Gzip)),
    ("snappy", Some(Codec::Snappy)),
    ("lz4", Some(Codec::Lz4)),
    ("zstd", Some(Codec::Zstd)),
]);

impl Setting {
    /// Every topic config.
    pub const ALL: &[Self] = settings! {
        "durability", "log.durability", durability: DURABILITY,
            "Whether a write is answered once it is on stable storage, or once it is in the page cache.";
        "flush.messages", "log.flush.interval.messages", flush_messages: Long(1),
            "On a cached topic, the write that leaves this many records unsynced waits for a sync.";
        "flush.ms", "log.flush.interval.ms", flush_interval: Millis(0),
            "On a cached topic, a sync starts this long after a write.";
        "cleanup.policy", "log.cleanup.policy", cleanup: Policy,
            "Whether old segments are deleted, and whether only the latest record of each key is kept.";
        "retention.ms", "log.retention.ms", retention: OrUnlimited(Millis(0)),
            "A segment is deleted once its newest record is older than this.";
        "retention.bytes", "log.retention.bytes", retention_bytes: SizeLimit,
            "A segment is deleted if its partition has this much without it. It is a floor, not a cap.";
        "local.retention.ms", "log.local.retention.ms", internal.tiering.local_millis: AtLeast(-2),
            "On a tiered topic, an uploaded segment leaves the disk once its newest record is older than this. -2 takes retention.ms.";
        "local.retention.bytes", "log.local.retention.bytes", internal.tiering.local_bytes: AtLeast(-2),
            "On a tiered topic, an uploaded segment leaves the disk if its replica has this much without it. -2 takes retention.bytes.";
        "remote.copy.lag.ms", "log.remote.copy.lag.ms", internal.tiering.lag_millis: AtLeast(-1),
            "On a tiered topic, a segment is uploaded once its newest record is this old. -1 takes local.retention.ms.";
        "remote.copy.lag.bytes", "log.remote.copy.lag.bytes", internal.tiering.lag_bytes: AtLeast(-1),
            "On a tiered topic, a segment is also uploaded once this many bytes follow it. -1 takes local.retention.bytes.";
        "delete.retention.ms", "log.cleaner.delete.retention.ms", tombstone_retention: Millis(0),
            "A tombstone stays for this long after it was first compacted.";
        "min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", min_dirty_ratio: Ratio,
            "Compaction starts when more than this share of the partition has not been compacted.";
        "min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", min_compaction_lag: Millis(0),
            "A record is not compacted before it is this old.";
        "max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", max_compaction_lag: Millis(1),
            "A record this old starts a compaction, whatever the ratio, and also on an idle partition.";
        "file.delete.delay.ms", "log.segment.delete.delay.ms", delete_delay: Millis(0),
            "The files of a deleted segment or topic stay on disk for this long.";
        "preallocate", "log.preallocate", preallocate: Boolean,
            "Whether a new segment reserves segment.bytes on disk until it rolls. Only Linux does so.";
        "segment.bytes", "log.segment.bytes", segment_bytes: Int(1024, MAX),
            "A segment rolls before it would grow past this size.";
        "segment.ms", "log.roll.ms", segment_span: Millis(1),
            "A segment rolls before its record times would span more than this.";
        "segment.jitter.ms", "log.roll.jitter.ms", segment_jitter: Millis(0),
            "Up to this much is taken off segment.ms, so that partitions roll at different times.";
        "segment.index.bytes", "log.index.size.max.bytes", index_bytes: Int(4, MAX),
            "A segment rolls when one of its indexes reaches this size.";
        "index.interval.bytes", "log.index.interval.bytes", index_interval: Int(0, MAX),
            "A batch gets an index entry if it starts more than this far after the last one that did.";
        "max.message.bytes", "message.max.bytes", max_batch_bytes: Int(0, MAX),
            "The largest batch, as sent and as stored.";
        "max.decompressed.message.bytes", "max.decompressed.message.bytes", max_record_bytes: Int(1, MAX - 8),
            "The largest record in a compressed batch, once it is decompressed.";
        "compression.type", "compression.type", compression: COMPRESSION,
            "The codec that batches are stored in. With producer, they are stored as sent.";
        "compression.gzip.level", "compression.gzip.level", gzip_level: GzipLevel,
            "The level used when the broker itself writes gzip.";
        "compression.lz4.level", "compression.lz4.level", lz4_level: Int(1, 17),
            "The level used when the broker itself writes lz4. Level 9 is the fast compressor.";
        "compression.zstd.level", "compression.zstd.level", zstd_level: Int(-131_072, 22),
            "The level used when the broker itself writes zstd.";
        "message.timestamp.type", "log.message.timestamp.type", timestamp_type: TIMESTAMP_TYPE,
            "Whether a record carries the producer's time or the broker's.";
        "message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", max_time_before: Millis(0),
            "A producer's timestamp may lie this far before the broker's clock.";
        "message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", max_time_after: Millis(0),
            "A producer's timestamp may lie this far after the broker's clock.";
        "validation", "log.validation", internal.validation: VALIDATION,
            "With header, producers are trusted: only a batch's header and CRC are checked.";
        "min.insync.replicas", "min.insync.replicas", internal.min_insync_replicas: Int(1, MAX),
            "How many replicas an acks=all write needs. At most all of them. A broker's default is a majority.";
        "unclean.leader.election.enable", "unclean.leader.election.enable", internal.unclean_election: Boolean,
            "Whether a replica that lacks records may lead when no other is up.";
    };

    /// The topic config with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|setting| setting.name == name)
    }

    /// Its value in `config`, in Kafka's spelling.
    pub fn get(&self, config: &LogConfig) -> String {
        (self.get)(config)
    }

    /// The values that it takes, in words.
    pub fn expected(&self) -> String {
        (self.expected)(&LogConfig::default())
    }

    pub(super) fn set(&self, config: &mut LogConfig, value: &str) -> Result<(), ConfigError> {
        let invalid = || ConfigError::invalid(self.name, value, &self.expected());
        (self.set)(config, value.trim()).ok_or_else(invalid)
    }
}
