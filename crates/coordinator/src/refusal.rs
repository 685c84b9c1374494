//! How a request about a group is refused.

use chiplog_wire::Code;

/// An error code, and a message for the client to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRefusal(pub Code, pub Option<String>);

impl GroupRefusal {
    /// One with a message.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(code, Some(message.into()))
    }
}

impl From<Code> for GroupRefusal {
    fn from(code: Code) -> Self {
        Self(code, None)
    }
}
