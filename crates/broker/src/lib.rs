//! The broker: it joins the engine, the metadata and the protocol, and owns the network and the clock.
//!
//! This crate is internal to chiplog and may change in any release. Programs use `chiplog::Broker`.

mod api;
mod broker;
mod connection;
mod coordination;
mod cuts;
mod deletion;
mod disk;
mod error;
mod failure;
mod limits;
#[cfg(test)]
mod manual;
mod meters;
mod node;
pub mod observe;
mod port;
mod reconcile;
mod replication;
mod run;
mod server;
mod settings;
mod sockets;
mod topics;

pub use broker::{Broker, Starting};
pub use error::Error;
pub use settings::{Effect, Settings};
