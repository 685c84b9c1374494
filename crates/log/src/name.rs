//! The name of a log.

use std::fmt;
use std::sync::Arc;

/// A topic and a partition, which together name a log and its directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogName {
    topic: Arc<str>,
    partition: u32,
}

impl LogName {
    /// Fails with the rule of Kafka's that the name breaks.
    pub(crate) fn checked(topic: &str, partition: u32) -> Result<Self, &'static str> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        Err(match topic {
            "" => "it is empty",
            "." | ".." => "it means a directory",
            "__cluster_metadata" => "Kafka keeps its metadata under it",
            _ if topic.len() > 249 => "it is longer than 249 characters",
            _ if !topic.bytes().all(legal) => "use only ASCII letters, digits, '.', '_' and '-'",
            _ if i32::try_from(partition).is_err() => "its partition number is too large",
            _ => return Ok(Self { topic: topic.into(), partition }),
        })
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}
