//! The Kafka protocol: frames in, replies out, and the encodings that `kafka-protocol` lacks.
//!
//! This crate is internal to chiplog and may change in any release.

pub mod advice;
pub mod assignment;
mod budget;
pub mod fetch;
pub mod fields;
mod frames;
mod malformed;
mod message;
pub mod mirror;
mod replies;
pub mod restore;
pub mod resume;
mod shape;
pub mod share_fetch;
mod transport;
mod versions;
pub mod why;

pub use budget::Budget;
pub use frames::Frames;
pub use kafka_protocol::ResponseError as Code;
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::{Message, Request, StrBytes};
pub use malformed::Malformed;
pub use message::RequestHead;
pub use replies::{Payload, Replies};
pub use shape::MAX_ELEMENTS;
pub use transport::{Traffic, Transport};
pub use versions::versions_of;

/// What DescribeQuorum calls the log of the metadata.
pub const QUORUM_TOPIC: &str = "__cluster_metadata";

/// A protocol string with a copy of `text`.
pub fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// Kafka's numbers for the resource types, sources and operations of the config APIs.
pub mod configs {
    /// The resource is a topic.
    pub const TOPIC: i8 = 2;
    /// The resource is a broker.
    pub const BROKER: i8 = 4;
    /// The resource is a broker's loggers.
    pub const LOGGERS: i8 = 8;
    /// The resource is a subscription to clients' metrics.
    pub const CLIENT_METRICS: i8 = 16;
    /// The resource is a group.
    pub const GROUP: i8 = 32;

    /// The value was set on the topic.
    pub const FROM_TOPIC: i8 = 1;
    /// The value was set on one broker while it ran.
    pub const FROM_RUNNING_BROKER: i8 = 2;
    /// The value was set for the whole cluster.
    pub const FROM_CLUSTER: i8 = 3;
    /// The value was set when the broker started.
    pub const FROM_BROKER: i8 = 4;
    /// The value was never set.
    pub const FROM_DEFAULT: i8 = 5;
    /// The value is a logger's level.
    pub const FROM_LOGGER: i8 = 6;
    /// The value was set on the subscription.
    pub const FROM_CLIENT_METRICS: i8 = 7;
    /// The value was set on the group.
    pub const FROM_GROUP: i8 = 8;

    /// Give the config this value.
    pub const SET: i8 = 0;
    /// Return the config to its default.
    pub const DELETE: i8 = 1;
    /// Add these words to a list.
    pub const APPEND: i8 = 2;
    /// Take these words off a list.
    pub const SUBTRACT: i8 = 3;
}

/// What ListOffsets takes in place of a time.
pub mod times {
    /// The high watermark, or under `read_committed` the LSO.
    pub const LATEST: i64 = -1;
    /// The log start offset.
    pub const EARLIEST: i64 = -2;
    /// The record with the latest time.
    pub const MAX_TIMESTAMP: i64 = -3;
    /// The start of what is not only in tiered storage.
    pub const EARLIEST_LOCAL: i64 = -4;
    /// The end of what is in tiered storage.
    pub const LATEST_TIERED: i64 = -5;
    /// The start of what has yet to go to tiered storage.
    pub const EARLIEST_PENDING_UPLOAD: i64 = -6;
}
