//! Mirrors: live copies of another cluster's topics, with the same offsets.
//!
//! A mirror reads its *source* as an ordinary client, and writes nothing there. What a leader does
//! with the batches is decided in [`chiplog_cluster::mirroring`].
//!
//! Each row uses only the rows above it.
//!
//! | Path | Job |
//! |---|---|
//! | `messages.rs`, `error.rs`, `plan.rs`, `configs.rs` | What operators ask and are told, and what a mirror takes. No I/O |
//! | `host.rs` | What a mirror needs of its node |
//! | `source.rs` | Questions to the source, apart from fetches |
//! | `copying/` | Fetching the partitions that this node leads |
//! | `survey.rs`, `offsets.rs` | How far all nodes have come, and copying groups' offsets up to there |
//! | `following.rs` | One node's work for the whole mirror: topics, configs, ACLs and offsets |
//! | `status.rs`, `promotion.rs` | The commands |
//! | `service.rs` | Starting and ending all of that, as the metadata says |
//!
//! This crate is internal to chiplog and may change in any release.

mod configs;
mod copying;
mod error;
mod following;
mod host;
pub mod messages;
mod offsets;
mod plan;
mod promotion;
mod service;
mod source;
mod status;
mod survey;

pub use error::{Error, Result};
pub use host::{Host, Led, MirroredOffset};
pub use plan::{FILE_SETTINGS, is_for_source};
pub use service::Mirrors;
