//! The error for bytes that are not the protocol.

/// Why a frame cannot be understood. Nothing after it on that connection can be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Malformed {
    #[error(
        "a frame claims {size} bytes, and the limit is {limit}; the peer may be speaking TLS or HTTP"
    )]
    Size { size: i32, limit: usize },
    #[error("API {0} is not supported")]
    Api(i16),
    #[error("version {version} of API {key} is not supported")]
    Version { key: i16, version: i16 },
    #[error("a message is malformed: {0}")]
    Layout(&'static str),
    #[error("a message has more than {0} elements")]
    Elements(usize),
    #[error("a message is malformed: {0}")]
    Content(String),
}
