//! A node's identity in the consensus.

use std::fmt;

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use crate::NodeId;

/// A node with one particular data directory. A voter must never lose its log, so the same node
/// with a new directory is a different voter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[allow(missing_docs, reason = "the names say it")]
pub struct Voter {
    pub node: NodeId,
    pub directory: Id,
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.node, self.directory)
    }
}

impl From<Voter> for String {
    fn from(voter: Voter) -> Self {
        voter.to_string()
    }
}

impl TryFrom<String> for Voter {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |(node, directory): (&str, &str)| {
            Some(Self { node: NodeId(node.parse().ok()?), directory: Id::parse(directory)? })
        };
        text.split_once(':').and_then(parse).ok_or("a voter is not NODE:DIRECTORY")
    }
}
