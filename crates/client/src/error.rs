//! The client's errors, and the words for a broker's codes.

use std::io;

use chiplog_record::Escaped;
use chiplog_wire::{Code, Malformed, StrBytes};

/// A result whose error is the client's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot reach a broker at {}: {source}", Escaped(address))]
    Unreachable { address: String, source: io::Error },
    #[error("lost the connection to {}: {reason}", Escaped(address))]
    Disconnected { address: String, reason: String },
    #[error("cannot understand the broker: {0}")]
    Malformed(#[from] Malformed),
    #[error("the broker's response lacks an item that was requested")]
    Unanswered,
    #[error("the broker supports no version of {0} that this client speaks")]
    Unsupported(String),
    #[error("{}: {}", Escaped(subject), Escaped(reason))]
    Refused { code: Code, subject: String, reason: String },
    #[error("topic {} was deleted and created again", Escaped(.0))]
    Replaced(String),
    #[error("{}: {fault}", Escaped(subject))]
    Batch { subject: String, fault: chiplog_record::Error },
}

impl Error {
    pub(crate) fn refused(code: Code, subject: String) -> Self {
        let reason = match code {
            Code::NonEmptyGroup | Code::UnknownMemberId => "it has active members; stop them first",
            Code::UnknownTopicOrPartition | Code::UnknownTopicId | Code::GroupIdNotFound => {
                "it does not exist"
            }
            Code::InvalidTopicException => {
                "a topic's name has 1 to 249 ASCII letters, digits, '.', '_' and '-'"
            }
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed => "no ACL allows this operation",
            Code::LeaderNotAvailable => "it is offline; the broker's log says why",
            Code::KafkaStorageError => "the broker's storage failed; its log says why",
            Code::MessageTooLarge => "a batch is larger than the topic's max.message.bytes",
            _ => {
                return Self::Refused {
                    code,
                    subject,
                    reason: format!("the broker answered {code} ({})", code.code()),
                };
            }
        };
        Self::Refused { code, subject, reason: reason.into() }
    }

    /// The broker's error code, if it gave one.
    pub fn code(&self) -> Option<Code> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub(crate) fn is_retriable(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Disconnected { .. })
            || self.code().is_some_and(|code| code.is_retriable())
    }
}

/// Turns an error code, and the broker's message if it sent one, into an error about `subject`.
pub fn check(
    code: i16,
    message: Option<&StrBytes>,
    subject: impl FnOnce() -> String,
) -> Result<()> {
    let Some(code) = Code::try_from_code(code) else { return Ok(()) };
    Err(match message.filter(|message| !message.is_empty()) {
        Some(reason) => Error::Refused { code, subject: subject(), reason: reason.to_string() },
        None => Error::refused(code, subject()),
    })
}
