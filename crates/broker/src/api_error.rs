//! The one place where errors get Kafka's codes.

use chiplog_cluster::Refusal;
use chiplog_log::internal::PartitionError;
use chiplog_log::{BatchError, ConfigError, Error};
use chiplog_wire::{Code, StrBytes, text};

/// What a client is told about something that did not work.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    pub code: Code,
    pub message: Option<StrBytes>,
    /// The records at fault, each with its place in its batch and what is wrong with it.
    pub records: Vec<(i32, StrBytes)>,
}

impl ApiError {
    pub fn new(code: Code, message: impl ToString) -> Self {
        let mut message = message.to_string();
        // Messages quote the client, and a protocol string has a 16-bit length.
        message.truncate(message.floor_char_boundary(2000));
        Self { code, message: Some(text(message)), records: Vec::new() }
    }

    /// For a batch whose records have these `faults`. As in Kafka, a wrong time decides the code.
    pub fn of_records(faults: Vec<BatchError>) -> Option<Self> {
        let worst = faults.iter().find(|fault| matches!(fault, BatchError::Timestamp { .. }));
        let error = Self::from(Error::Batch(worst.or(faults.first())?.clone()));
        let records =
            faults.iter().filter_map(|fault| Some((fault.record()?, text(fault.to_string()))));
        Some(Self { records: records.collect(), ..error })
    }

    /// For something that a request names twice. The APIs differ in their code for that.
    pub fn repeated(code: Code) -> Self {
        Self::new(code, "the request names this resource more than once")
    }

    /// The code and the message that a response has for `result`.
    pub fn fields<T>(result: &Result<T, Self>) -> (i16, Option<StrBytes>) {
        result.as_ref().err().map_or((0, None), |error| (error.code.code(), error.message.clone()))
    }
}

/// A log that fails logs that itself, and so does a store that is full.
pub(crate) fn is_already_logged(error: &Error) -> bool {
    matches!(error, Error::Failed { .. } | Error::Full(_))
}

impl From<Code> for ApiError {
    fn from(code: Code) -> Self {
        Self { code, message: None, records: Vec::new() }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Batch(BatchError::Checksum { .. } | BatchError::Header(_)) => {
                Code::CorruptMessage
            }
            Error::Batch(BatchError::TooLarge { .. } | BatchError::Expands { .. }) => {
                Code::MessageTooLarge
            }
            Error::Batch(BatchError::Timestamp { .. } | BatchError::TimestampType) => {
                Code::InvalidTimestamp
            }
            Error::Batch(BatchError::Compress(_)) => Code::UnknownServerError,
            Error::Batch(_) => Code::InvalidRecord,
            Error::ExceedsSegment { .. } => Code::RecordListTooLarge,
            Error::Partition(PartitionError::OutOfSequence { .. }) => {
                Code::OutOfOrderSequenceNumber
            }
            Error::Partition(PartitionError::StaleProducer { .. }) => Code::InvalidProducerEpoch,
            Error::Partition(PartitionError::StaleCoordinator { .. }) => {
                Code::TransactionCoordinatorFenced
            }
            Error::Partition(PartitionError::OutsideTransaction(_))
            | Error::Partition(PartitionError::TransactionEnded(_)) => Code::InvalidTxnState,
            Error::OutOfRange { .. } => Code::OffsetOutOfRange,
            // The client looks again, and finds out whether the topic is gone or the broker is.
            Error::Closed(_)
            | Error::Partition(PartitionError::Truncated(_))
            | Error::Partition(PartitionError::NotLeader(_)) => Code::NotLeaderOrFollower,
            Error::Name { .. } => Code::InvalidTopicException,
            Error::Config(_) => Code::InvalidConfig,
            _ => Code::KafkaStorageError,
        };
        let records = match &error {
            Error::Batch(fault) => fault.record().map(|index| (index, text(fault.to_string()))),
            _ => None,
        };
        Self { records: records.into_iter().collect(), ..Self::new(code, error) }
    }
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::new(Code::InvalidConfig, error)
    }
}

impl From<chiplog_cluster::Error> for ApiError {
    fn from(error: chiplog_cluster::Error) -> Self {
        use chiplog_cluster::Error::{CannotJoin, NoQuorum, Refused, Stopped, Storage};
        let code = match &error {
            Refused(Refusal::Exists) => Code::TopicAlreadyExists,
            Refused(Refusal::Collides) => Code::InvalidTopicException,
            Refused(Refusal::Unknown) => Code::UnknownTopicOrPartition,
            Refused(Refusal::NotMore(_)) => Code::InvalidPartitions,
            Refused(Refusal::TooMany(..)) => Code::PolicyViolation,
            Refused(Refusal::ReplicationFactor(_)) => Code::InvalidReplicationFactor,
            Refused(Refusal::Assignment(_)) => Code::InvalidReplicaAssignment,
            Refused(Refusal::Config(_)) => Code::InvalidConfig,
            Refused(Refusal::NoSuchNode(_)) => Code::BrokerIdNotRegistered,
            Refused(Refusal::NodeExists(_)) => Code::DuplicateVoter,
            Refused(
                Refusal::NodeInUse(..)
                | Refusal::LastNode
                | Refusal::Bucket(_)
                | Refusal::Mirror(_),
            ) => Code::InvalidRequest,
            Refused(Refusal::ElectionNotNeeded) => Code::ElectionNotNeeded,
            Refused(Refusal::NoCandidate) => Code::EligibleLeadersNotAvailable,
            Refused(Refusal::NoReassignment) => Code::NoReassignmentInProgress,
            NoQuorum => Code::RequestTimedOut,
            Storage(_) => Code::KafkaStorageError,
            // On this code a client looks for a controller, and asks again.
            Refused(Refusal::Stale) | Stopped | CannotJoin(_) => Code::NotController,
        };
        Self::new(code, error)
    }
}

impl From<chiplog_bucket::Error> for ApiError {
    fn from(error: chiplog_bucket::Error) -> Self {
        match error {
            chiplog_bucket::Error::Refused(_) => Self::new(Code::InvalidRequest, error),
            _ => Self::new(Code::KafkaStorageError, error),
        }
    }
}
