//! The sockets and the clock of replication. What is said and decided is in `chiplog_cluster::replica`.
//!
//! A node has a replica fetcher for each node that leads partitions for it, and a second while it
//! copies any of them. A fetcher has one connection, and keeps one fetch standing there for each partition, so the cost grows with what is written,
//! and not with the number of partitions.

mod fetch_server;
mod fetcher;
mod fetcher_manager;
mod handover;
mod isr;
mod keep_alive;
mod lanes;
mod pacer;
mod shutdown;
mod slow;

pub(crate) use self::fetch_server::ReplicaFetchServer;
pub(crate) use self::fetcher_manager::ReplicaFetcherManager;
pub(crate) use self::handover::complete_handovers;
pub(crate) use self::isr::ReplicaUpkeep;
pub(crate) use self::pacer::CopyLimits;
pub(crate) use self::shutdown::{controlled_shutdown, report_drained};
