//! The broker: it joins the engine, the metadata and the protocol, and owns the network and the clock.
//!
//! This crate is internal to chiplog and may change in any release. Programs use `chiplog::Broker`.
//!
//! A running broker is a set of services. Each owns its state, and holds only the services that it
//! uses, which are all in earlier layers. `services.rs` puts them together.
//!
//! | Layer | Modules |
//! |---|---|
//! | Basics | `settings`, `api_error`, `disk`, `meters`, `limits`, `node` |
//! | The metadata, and changes to it | `metadata` |
//! | Services on top of the metadata | `auth`, `changes`, `inter_broker`, `deletion`, `backups`, `reconcile`, `replication`, `tiering` |
//! | The group and transaction coordinators | `coordination` |
//! | Mirrors | `mirrors` |
//! | Requests | `api`, `observe` |
//! | Sockets | `connection`, `port`, `sockets`, `peer_server` |
//! | Starting and stopping | `services`, `server`, `run`, `broker` |

mod api;
mod api_error;
mod auth;
mod backups;
mod broker;
mod changes;
mod connection;
mod coordination;
mod deletion;
mod disk;
mod disks;
mod error;
mod inquiry;
mod inter_broker;
pub mod internal;
mod limits;
#[cfg(test)]
mod manual;
mod metadata;
mod meters;
mod mirrors;
mod node;
pub mod observe;
mod peer_server;
mod port;
mod reconcile;
mod replication;
mod restore;
mod run;
mod server;
mod services;
mod settings;
mod share;
mod sockets;
mod tiering;
mod tuner;

pub use broker::{Broker, Starting};
pub use error::Error;
pub use settings::{Effect, Settings};
