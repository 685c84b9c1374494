//! Why a load stops early.

use std::io;

use chiplog_record::Escaped;

/// A result whose error is a load's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a load failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Client(#[from] chiplog_client::Error),
    /// The broker has lost or repeated records.
    #[error("{}", Escaped(.0))]
    Missing(String),
    /// Each connection needs a thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}
