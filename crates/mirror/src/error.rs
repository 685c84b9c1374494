//! Why a mirror's work or command has failed.

/// A result whose error is a mirror's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No message has a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request to the source has failed.
    #[error("at the source: {0}")]
    Source(#[from] chiplog_client::Error),
    /// This cluster's metadata could not be changed.
    #[error(transparent)]
    Cluster(#[from] chiplog_cluster::Error),
    /// Anything else.
    #[error("{0}")]
    Refused(String),
}

pub(crate) fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Refused(reason.into()))
}
