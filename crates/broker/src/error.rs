//! What a program that starts a broker can be told. What clients are told is in `api_error.rs`.

use std::io;
use std::path::PathBuf;

use chiplog_log::ConfigError;

/// Why a broker did not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] ConfigError),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error(
        "{0:?} has partitions but no chiplog.consensus, so it is not a chiplog broker's directory"
    )]
    Foreign(PathBuf),
    #[error(transparent)]
    Storage(#[from] chiplog_log::Error),
    #[error("cannot make a temporary directory: {0}")]
    Temporary(io::Error),
    #[error("cannot start the network threads: {0}")]
    Runtime(io::Error),
    #[error("{0}")]
    Cluster(String),
    #[error("{0}")]
    Adoption(String),
    #[error("{0}")]
    Bucket(String),
}

impl From<chiplog_cluster::Error> for Error {
    fn from(error: chiplog_cluster::Error) -> Self {
        match error {
            chiplog_cluster::Error::Storage(error) => Self::Storage(error),
            other => Self::Cluster(other.to_string()),
        }
    }
}

impl From<chiplog_transfer::Error> for Error {
    fn from(error: chiplog_transfer::Error) -> Self {
        match error {
            chiplog_transfer::Error::Storage(error) => Self::Storage(error),
            refused => Self::Adoption(refused.to_string()),
        }
    }
}
