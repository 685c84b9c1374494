//! This node's mirrors. They need the cargo feature `mirror`. Without it, nothing is copied, and
//! mirrored topics stay as they are.

#[cfg(not(feature = "mirror"))]
mod absent;
#[cfg(feature = "mirror")]
mod host;
#[cfg(feature = "mirror")]
mod service;

use std::sync::Arc;

use chiplog_cluster::NodeId;
use chiplog_log::internal::LogDirs;
use serde::Serialize;

#[cfg(not(feature = "mirror"))]
pub(crate) use self::absent::MirrorService;
#[cfg(feature = "mirror")]
pub(crate) use self::service::MirrorService;
use crate::coordination::GroupCoordinator;
use crate::inter_broker::InterBrokerClient;
use crate::metadata::{ConfigManager, ControllerChannel, MetadataCache};
use crate::share::ShareOffsets;

/// The services that mirrors use.
#[cfg_attr(not(feature = "mirror"), expect(dead_code))]
pub(crate) struct MirrorHost {
    pub node: NodeId,
    pub dirs: LogDirs,
    pub metadata: Arc<MetadataCache>,
    pub controller: Arc<ControllerChannel>,
    pub configs: Arc<ConfigManager>,
    pub groups: Arc<GroupCoordinator>,
    pub shares: Arc<ShareOffsets>,
    pub brokers: Arc<InterBrokerClient>,
}

/// A mirror, summed up over some of its partitions. It names no topic.
#[derive(Default, Serialize)]
#[allow(missing_docs, reason = "the fields are those of the console's JSON")]
pub struct MirrorFacts {
    pub name: String,
    pub from: String,
    pub is_stopped: bool,
    pub partitions: usize,
    pub lag_records: u64,
    /// The greatest of any partition.
    pub lag_ms: u64,
    /// The partitions that cannot go on.
    pub stopped: usize,
    /// Those whose last fetch has failed.
    pub failing: usize,
    /// Whether topics, configs, ACLs or offsets cannot be followed.
    pub has_trouble: bool,
    pub fetched_bytes: u64,
}
