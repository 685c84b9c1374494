//! What can go wrong with a bucket.

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No message contains a key or a token.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The URL or the credentials cannot be used.
    #[error("{0}")]
    Settings(String),
    /// A request failed or timed out. A write or a deletion may still take effect.
    #[error("cannot {action} {object}: {reason}")]
    Unavailable {
        /// What was tried.
        action: &'static str,
        /// The object's URL.
        object: String,
        /// What the store or the network said.
        reason: String,
    },
    /// The object with this URL does not exist.
    #[error("{0} is missing")]
    Missing(String),
    /// The object with this URL does not have the bytes that were uploaded.
    #[error("{0} is damaged: it does not have the bytes that were uploaded")]
    Damaged(String),
    /// This cluster must neither upload to the prefix nor delete from it.
    #[error("{0}")]
    NotOurs(String),
    /// The same, because another copy of this cluster has claimed the prefix with this URL.
    #[error(
        "nothing is uploaded to {0} or deleted there: another copy of this cluster has used it since. This copy is a restored backup, its directories were copied or rolled back, or `chiplog restore` has replaced it"
    )]
    Superseded(String),
    /// The same, because the prefix with this URL has none of the cluster's claims.
    #[error(
        "nothing is uploaded to {0} or deleted there: this cluster has used it, but its objects are not there. Check that the directory is mounted, or that the endpoint is right"
    )]
    Vanished(String),
    /// The log with this name lacks records of its history, although no election was unclean.
    #[error(
        "{0} is not uploaded: its leader lacks records that the bucket has, so its directory may be an old copy. To go on from the bucket, stop this node, move the data directory away, and start it again"
    )]
    Contradicted(String),
    /// Something cannot be done, for the reason that the text gives.
    #[error("{0}")]
    Refused(String),
    /// Another node could not do its part, perhaps because the bucket fails.
    #[error("{0}")]
    Unfinished(String),
    /// The consensus did not answer, or refused a change.
    #[error("the controller has not recorded a change to the bucket: {0}")]
    Unrecorded(String),
    /// The local log cannot be read.
    #[error(transparent)]
    Log(#[from] chiplog_log::Error),
}

impl Error {
    /// Whether it says that one object is not as it was uploaded.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Damaged(_))
    }
}
