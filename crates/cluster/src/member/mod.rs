//! One node's part in the cluster. It has a thread of its own, so that no load delays a heartbeat.
//!
//! `parts.rs` builds these parts and connects them. Each may use only those above it.
//!
//! | Part | Owns |
//! |---|---|
//! | `phase`, `lease` | The member's phase, and how long it may serve |
//! | `progress` | How far the broker has followed the metadata |
//! | `elections` | When this node may stand for election, and whom it may vote for |
//! | `controller` | While this node leads: the nodes' heartbeats and clocks, and changes of voters |
//! | `handler` | Nothing. It routes each request to one of the above |
//! | `listener` | The peer socket, and the connections that are in their handshake |
//! | `channel` | Nothing. It finds the controller, and retries requests to it |
//! | `formation` | Founding or joining the cluster |
//! | `lifecycle` | Registration, heartbeats and controlled shutdown, which advance the phase and renew the lease |

mod channel;
mod context;
mod controller;
mod elections;
mod error;
mod formation;
mod handle;
mod handler;
mod lease;
mod lifecycle;
mod listener;
mod local_store;
mod options;
mod parts;
mod phase;
mod progress;
mod succession;
mod waiting;

pub use self::error::Error;
pub use self::handle::ClusterMember;
pub use self::lease::Lease;
pub use self::listener::PeerConnection;
pub use self::options::{Adopted, MemberOptions};
#[cfg(test)]
pub(crate) use self::parts::MemberParts;
pub use self::progress::BrokerProgress;
