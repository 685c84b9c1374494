//! How a log behaves.

mod settings;
mod tiering;
mod value;

use std::time::Duration;

use chiplog_record::{Compression, Escaped, Rules};

pub use settings::Setting;
pub use tiering::{Limits, TieringConfig};
pub use value::ValueKind;

use crate::{Codec, Offset, TimestampType, Validation};

/// Kafka's "never": 2⁶³−1 milliseconds.
pub(crate) const FOREVER: Duration = Duration::from_millis(i64::MAX as u64);

/// A log's settings. Set the fields, or call [`set`](Self::set) with Kafka's topic config names.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogConfig {
    /// `durability`: what a commit waits for.
    pub durability: Durability,
    /// `flush.messages`: with [`Durability::Cached`], sync once this many records are unsynced.
    pub flush_messages: u64,
    /// `flush.ms`: with [`Durability::Cached`], sync this long after a write.
    pub flush_interval: Duration,
    /// `cleanup.policy`: whether old segments are deleted, and whether keys are compacted.
    pub cleanup: Cleanup,
    /// `retention.ms`: a segment is deleted once its newest record is older than this. Unlike in
    /// Kafka and in the broker, the default is no limit.
    pub retention: Option<Duration>,
    /// `retention.bytes`: a segment is deleted if the log has this much without it.
    pub retention_bytes: Option<u64>,
    /// `delete.retention.ms`: how long a tombstone stays after it was first compacted.
    pub tombstone_retention: Duration,
    /// `min.cleanable.dirty.ratio`: compaction starts when more than this share of the log is new.
    pub min_dirty_ratio: f64,
    /// `min.compaction.lag.ms`: younger records are not compacted.
    pub min_compaction_lag: Duration,
    /// `max.compaction.lag.ms`: a record this old starts a pass, whatever the ratio.
    pub max_compaction_lag: Duration,
    /// `file.delete.delay.ms`: how long a `.deleted` file stays.
    pub delete_delay: Duration,
    /// `preallocate`: whether a new segment reserves its full size on disk.
    pub preallocate: bool,
    /// `segment.bytes`: the largest segment.
    pub segment_bytes: u32,
    /// `segment.ms`: the longest span of record time in a segment.
    pub segment_span: Duration,
    /// `segment.jitter.ms`: up to this much is taken off the span, so that logs roll apart.
    pub segment_jitter: Duration,
    /// `segment.index.bytes`: the largest index.
    pub index_bytes: u32,
    /// `index.interval.bytes`: the distance between index entries.
    pub index_interval: u32,
    /// `max.message.bytes`: the largest batch.
    pub max_batch_bytes: u32,
    /// `max.decompressed.message.bytes`: the largest record in a compressed batch.
    pub max_record_bytes: u32,
    /// `compression.type`: how batches are stored. `None` keeps the producer's choice.
    pub compression: Option<Codec>,
    /// `compression.gzip.level`.
    pub gzip_level: i32,
    /// `compression.lz4.level`.
    pub lz4_level: i32,
    /// `compression.zstd.level`.
    pub zstd_level: i32,
    /// `message.timestamp.type`: whose clock dates a record.
    pub timestamp_type: TimestampType,
    /// `message.timestamp.before.max.ms`: how far in the past a record's time may lie.
    pub max_time_before: Duration,
    /// `message.timestamp.after.max.ms`: how far in the future a record's time may lie.
    pub max_time_after: Duration,
    /// What only chiplog's broker sets. Its fields may change in any release.
    pub internal: PartitionConfig,
}

/// The part of a [`LogConfig`] that only the broker sets.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PartitionConfig {
    /// `validation`: how much of a batch is checked.
    pub validation: Validation,
    /// `min.insync.replicas`: for the log's caller, who counts the replicas.
    pub min_insync_replicas: u32,
    /// `unclean.leader.election.enable`: for the log's caller, who elects the leaders.
    pub unclean_election: bool,
    /// Whether the high watermark waits for
    /// [`set_high_watermark`](crate::internal::PartitionLog::set_high_watermark).
    /// Otherwise it follows the commits. Only such a log may be given batches with gaps between them.
    pub replicated: bool,
    /// Whether appends go on when the disk is nearly full, for as long as the store's reserve
    /// allows, and whether a batch that is larger than a segment gets a segment of its own. It is
    /// meant for small logs that reading the others depends on.
    pub essential: bool,
    /// Compaction keeps every record whose key begins with these bytes.
    pub lasting_keys: Option<[u8; 2]>,
    /// Set if the log's history is kept elsewhere. Retention then goes by these limits, and deletes
    /// only what is [uploaded](crate::internal::PartitionLog::set_uploaded).
    pub local_retention: Option<Limits>,
    /// `local.retention.*` and `remote.copy.lag.*`: for the log's caller, who uploads.
    pub tiering: TieringConfig,
    /// The records before this offset were written to another topic, and were restored or mirrored.
    /// Their producers mean nothing here. [`STILL_COPYING`](Self::STILL_COPYING) if all are.
    pub inherited: Offset,
}

impl PartitionConfig {
    /// Such a log takes only [copies](crate::internal::Appends::append_copied), also as the leader.
    pub const STILL_COPYING: Offset = Offset(u64::MAX);
}

/// How a log gets rid of records. With neither, it keeps everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleanup {
    /// Old segments are deleted, within the retention limits.
    pub delete: bool,
    /// Only the latest record of each key is kept.
    pub compact: bool,
}

impl Cleanup {
    /// Deletion alone.
    pub const DELETE: Self = Self { delete: true, compact: false };
    /// Compaction alone.
    pub const COMPACT: Self = Self { delete: false, compact: true };
}

/// What a commit waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Stable storage. What is committed survives a power cut.
    #[default]
    Synced,
    /// The page cache, as in Kafka. A power cut may lose the end of the log.
    Cached,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            durability: Durability::Synced,
            flush_messages: i64::MAX as u64,
            flush_interval: FOREVER,
            cleanup: Cleanup::DELETE,
            retention: None,
            retention_bytes: None,
            tombstone_retention: Duration::from_hours(24),
            min_dirty_ratio: 0.5,
            min_compaction_lag: Duration::ZERO,
            max_compaction_lag: FOREVER,
            delete_delay: Duration::from_mins(1),
            preallocate: false,
            segment_bytes: 1 << 30,
            segment_span: Duration::from_hours(7 * 24),
            segment_jitter: Duration::ZERO,
            index_bytes: 10 << 20,
            index_interval: 4096,
            max_batch_bytes: 1_048_588,
            max_record_bytes: i32::MAX as u32 - 8,
            compression: None,
            gzip_level: -1,
            lz4_level: 9,
            zstd_level: 3,
            timestamp_type: TimestampType::CreateTime,
            max_time_before: FOREVER,
            max_time_after: Duration::from_hours(1),
            internal: PartitionConfig {
                inherited: Offset(0),
                validation: Validation::Full,
                min_insync_replicas: 1,
                unclean_election: false,
                replicated: false,
                essential: false,
                lasting_keys: None,
                local_retention: None,
                tiering: TieringConfig::default(),
            },
        }
    }
}

impl LogConfig {
    /// Changes one setting, given as Kafka's name for it and a value in Kafka's spelling.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let unknown =
            || ConfigError::unknown(name, Setting::ALL.iter().map(|setting| setting.name));
        Setting::named(name).ok_or_else(unknown)?.set(self, value)
    }

    /// Checks that every field is in range, and that they agree with each other.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.min_compaction_lag > self.max_compaction_lag.min(FOREVER) {
            let (least, most) =
                (self.min_compaction_lag.as_millis(), self.max_compaction_lag.as_millis());
            let expected = format!("from 0 to max.compaction.lag.ms, which is {most}");
            return Err(ConfigError::invalid(
                "min.compaction.lag.ms",
                &least.to_string(),
                &expected,
            ));
        }
        let mut copy = self.clone();
        Setting::ALL.iter().try_for_each(|setting| setting.set(&mut copy, &setting.get(self)))
    }

    /// The span of record time after which a segment rolls.
    pub(crate) fn longest_span(&self) -> Duration {
        self.segment_span.min(if self.cleanup.compact {
            self.max_compaction_lag
        } else {
            Duration::MAX
        })
    }

    /// `codec`, at the level set for it.
    pub(crate) fn compression_with(&self, codec: Codec) -> Compression {
        let level = match codec {
            Codec::Gzip => Some(self.gzip_level),
            Codec::Lz4 => Some(self.lz4_level),
            Codec::Zstd => Some(self.zstd_level),
            _ => None,
        };
        Compression { codec, level }
    }

    pub(crate) fn rules(&self, max_expanded: usize) -> Rules {
        Rules {
            max_expanded,
            max_record_bytes: self.max_record_bytes as usize,
            max_bytes: self.max_batch_bytes as usize,
            compression: self.compression.map(|codec| self.compression_with(codec)),
            timestamp_type: self.timestamp_type,
            max_before: self.max_time_before,
            max_after: self.max_time_after,
            keyed: self.cleanup.compact,
            validation: self.internal.validation,
        }
    }
}

/// A setting was refused. A program that has settings of its own can report them in the same way.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    /// An error with this message.
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(Escaped(message.as_ref()).to_string())
    }

    /// There is no setting called `name`. The message suggests the nearest of the `known` names.
    pub fn unknown<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let name = excerpt(name);
        let distances = known.into_iter().map(|known| (strsim::levenshtein(&name, known), known));
        let nearest = distances.min().filter(|(distance, _)| *distance <= name.len() / 2);
        let hint = nearest.map(|(_, known)| format!("; did you mean {known}?"));
        Self(format!("there is no setting \"{name}\"{}", hint.unwrap_or_default()))
    }

    /// `value` is not what `name` takes.
    pub fn invalid(name: &str, value: &str, expected: &str) -> Self {
        Self(format!("{name} cannot be \"{}\": it must be {expected}", excerpt(value)))
    }
}

fn excerpt(text: &str) -> String {
    Escaped(&text[..text.floor_char_boundary(100)]).to_string()
}
