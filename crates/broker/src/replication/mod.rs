//! The sockets and the clock of replication. What is said and decided is in `chiplog_cluster::replica`.
//!
//! A node has one replica fetcher, with one connection, for each node that leads partitions for it.
//! It keeps one fetch standing there for each partition, so the cost grows with what is written,
//! and not with the number of partitions.

mod fetch_server;
mod fetcher;
mod handover;
mod isr;
mod keep_alive;
mod shutdown;

pub(crate) use self::fetch_server::ReplicaFetchServer;
pub(crate) use self::fetcher::ReplicaFetcherManager;
pub(crate) use self::handover::complete_handovers;
pub(crate) use self::isr::maintain_isrs;
pub(crate) use self::shutdown::{controlled_shutdown, report_drained};
