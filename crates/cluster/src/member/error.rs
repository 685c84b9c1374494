//! How a member fails.

use crate::Refusal;

/// Why commands were not applied, or why a node did not start.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Storage(#[from] chiplog_log::Error),
    #[error(
        "a majority of the voters did not confirm the request in time; it may still take effect"
    )]
    NoQuorum,
    #[error("{0}")]
    CannotJoin(String),
    #[error("the broker is stopping")]
    Stopped,
}

/// Why a request from a member failed. The sender gets only the message.
pub(super) type ControlFailure = Box<dyn std::error::Error + Send + Sync>;
