//! What can go wrong.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use chiplog_record::{Escaped, ProducerEpoch, ProducerId, Sequence};

use crate::{BatchError, ConfigError, Id, LeaderEpoch, LogName, Offset, Position};

/// What can go wrong in a store.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// The operating system refused.
    #[error("cannot {action} {}: {source}", shown(path))]
    Io { action: &'static str, path: PathBuf, source: Arc<io::Error> },
    /// Another store, or Kafka, has the directory.
    #[error("{} is in use by another chiplog or by Kafka", shown(.0))]
    Locked(PathBuf),
    /// A segment holds something other than the batches that were written to it.
    #[error("{} is damaged at byte {position}: {fault}", shown(path))]
    Damaged { path: PathBuf, position: Position, fault: BatchError },
    /// Records that were written are in no segment, though nothing deleted them.
    #[error("{} cannot be found next to {}", Offsets(missing), shown(path))]
    Lost { path: PathBuf, missing: Range<Offset> },
    /// One of the small files is not in its format.
    #[error("{} cannot be used: {reason}", shown(path))]
    Malformed { path: PathBuf, reason: String },
    /// A later version of chiplog has written the file. It is not damaged, and is left as it is.
    #[error(
        "{} is intact, but this version of chiplog cannot read it ({reason}); use the version that wrote it, or a later one",
        shown(path)
    )]
    Format { path: PathBuf, reason: String },
    /// The disk has too little room left. Nothing was stored, and a retry works once there is more.
    #[error("{} takes no writes until there is more room on its disk", shown(.0))]
    Full(PathBuf),
    /// The log is damaged, or a sync failed. A retry could succeed with the data already lost, so writes stop.
    #[error("{log} takes no writes until it is {}, because: {cause}", if cause.is_damage() { "repaired" } else { "opened again" })]
    Failed { log: LogName, cause: Arc<Error> },
    /// A pass of retention or compaction failed. The log is as good as before, and is tried again.
    #[error("{job} of {log} failed: {cause}")]
    Cleaning { log: LogName, job: &'static str, cause: Arc<Error> },
    /// The log was removed, or its store was closed.
    #[error("{0} is closed")]
    Closed(LogName),
    /// The offset is before the log's start or after its end.
    #[error("offset {requested} is outside the log, which starts at {} and ends before {}", available.start, available.end)]
    OutOfRange { requested: Offset, available: Range<Offset> },
    /// The batch was refused, and nothing of it was stored.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// The batch would not fit even in an empty segment.
    #[error("the batch has {size} bytes, but segment.bytes is {limit}")]
    ExceedsSegment { size: usize, limit: u32 },
    /// The directory is another node's.
    #[error("{} belongs to node {found}, and this is node {wanted}", shown(path))]
    OtherNode { path: PathBuf, found: i32, wanted: i32 },
    /// The name cannot be a topic's.
    #[error("\"{}\" is not a valid topic name: {reason}", Escaped(name))]
    Name { name: String, reason: &'static str },
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// An outcome of the calls in [`internal`](crate::internal). What it holds may change in any release.
    #[error(transparent)]
    Partition(#[from] PartitionError),
}

/// Why a log refused one of the broker's calls.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum PartitionError {
    /// What was being read or waited for may have been cut off the log.
    #[error("{0} was truncated")]
    Truncated(LogName),
    /// A read with [`Patience::CacheOnly`](crate::internal::Patience::CacheOnly) would have waited for the disk.
    #[error("the bytes are not in the page cache")]
    NotCached,
    /// An idempotent producer skipped or repeated sequence numbers.
    #[error("producer {producer} sent sequence {got}, but {expected} comes next")]
    OutOfSequence { producer: ProducerId, got: Sequence, expected: Sequence },
    /// A newer incarnation of the producer has written since.
    #[error("producer {producer} sent epoch {got}, but is at epoch {current}")]
    StaleProducer { producer: ProducerId, got: ProducerEpoch, current: ProducerEpoch },
    /// A producer wrote outside its open transaction.
    #[error("producer {0} has a transaction open, but sent a batch outside it")]
    OutsideTransaction(ProducerId),
    /// The transaction that a batch was verified for has ended since.
    #[error("the transaction of producer {0} has ended")]
    TransactionEnded(ProducerId),
    /// A later coordinator has written a marker for the producer.
    #[error("coordinator epoch {got} is older than {current}, which wrote for producer {producer}")]
    StaleCoordinator { producer: ProducerId, got: i32, current: i32 },
    /// The log has seen a later leader.
    #[error("leader epoch {got} is older than the log's epoch {current}")]
    StaleLeader { got: LeaderEpoch, current: LeaderEpoch },
    /// The log [follows](crate::internal::PartitionLog::follow) another.
    #[error("{0} follows another replica")]
    NotLeader(LogName),
    /// The directory with this name belongs to another topic of the same name.
    #[error("{} belongs to topic id {found}, not {wanted}", shown(path))]
    OtherTopic { path: PathBuf, found: Id, wanted: Id },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { action, path: path.into(), source: Arc::new(source) }
    }

    pub(crate) fn malformed(path: &Path, reason: impl ToString) -> Self {
        Self::Malformed { path: path.into(), reason: reason.to_string() }
    }

    /// For a file that no longer holds what this store wrote to it.
    pub(crate) fn changed(path: &Path) -> Self {
        Self::malformed(path, "it has changed since it was written")
    }

    /// The kind of the operating system's error, if this is one.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        if let Self::Io { source, .. } = self { Some(source.kind()) } else { None }
    }

    /// Whether a file could not even be opened, for a reason that passes.
    pub(crate) fn is_out_of_descriptors(&self) -> bool {
        use rustix::io::Errno;
        matches!(self, Self::Io { source, .. } if matches!(Errno::from_io_error(source), Some(Errno::MFILE | Errno::NFILE)))
    }

    pub(crate) fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::Io { source, .. } if is_lack_of_room(source))
    }

    /// Whether what was written to some file may be lost, whatever a retry would say.
    pub(crate) fn is_failed_sync(&self) -> bool {
        matches!(self, Self::Io { action: "sync", .. }) && !self.is_out_of_descriptors()
    }

    fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Lost { .. })
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }
}

/// Prints a range as people count.
pub(crate) struct Offsets<'a>(pub &'a Range<Offset>);

impl fmt::Display for Offsets<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.start.0, self.0.end.0.saturating_sub(1)) {
            (first, last) if first == last => write!(f, "offset {first}"),
            (first, last) => write!(f, "offsets {first} to {last}"),
        }
    }
}

pub(crate) fn shown(path: &Path) -> Escaped<&[u8]> {
    Escaped(path.as_os_str().as_encoded_bytes())
}

/// Turns "no such file" into `None`.
pub(crate) fn if_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
