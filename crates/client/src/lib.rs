//! A client for any broker that speaks Kafka's protocol.
//!
//! A [`Client`] knows the brokers, and keeps a connection to each. It knows no request but Metadata.
//! [`admin`] and [`offsets`] are functions that send their requests through one. The producer and
//! the consumers each own one.
//!
//! This crate is internal to chiplog and may change in any release.

pub mod admin;
mod assignor;
mod client;
mod connection;
mod consumer;
mod coordinator;
mod error;
mod group_consumer;
pub mod login;
pub mod offsets;
mod producer;
mod retry;
mod security;
mod share_consumer;
mod topic;

use std::time::Duration;

pub use admin::{
    ClusterStatus, ConfigValue, GroupDescription, GroupOffsets, MemberDescription, NewTopic,
    NodeStatus, Placement,
};
pub use client::Client;
pub use connection::{BrokerConnection, LARGEST_RESPONSE, PendingResponse, Versions};
pub use consumer::Consumer;
pub use error::{Error, Result, check};
pub use group_consumer::GroupConsumer;
pub use offsets::Point;
pub use producer::{IdempotentProducer, MaxAge, NewRecord, ProducerOptions};
pub use retry::Retry;
pub use security::Security;
pub use share_consumer::ShareConsumer;
pub use topic::{TopicDescription, TopicPartitionInfo};

/// How long a request may take, and for how long it is retried after a retriable error.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout that requests give the broker, a little less than the client will wait.
const TIMEOUT_MS: i32 = TIMEOUT.as_millis() as i32 - 5000;
