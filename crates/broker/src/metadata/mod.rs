//! The cluster's metadata as this node serves it, and the way to change it.

mod cache;
mod configs;
mod controller;
mod partition;
mod snapshot;

pub(crate) use chiplog_coordinator::{INTERNAL, OFFSETS, TRANSACTIONS};

pub(crate) use self::cache::{ChangeFeed, MetadataCache};
pub(crate) use self::configs::ConfigManager;
pub(crate) use self::controller::ControllerChannel;
pub(crate) use self::partition::{HostedReplica, OpenOnUse, Opened, PartitionSnapshot};
pub(crate) use self::snapshot::{TopicSnapshot, Topics};
