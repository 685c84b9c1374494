//! The broker: it joins the engine, the metadata and the protocol, and owns the network and the clock.
//!
//! This crate is internal to chiplog and may change in any release. Programs use `chiplog::Broker`.

mod api;
mod broker;
mod connection;
mod coordination;
mod cuts;
mod failure;
mod limits;
mod meters;
mod node;
pub mod observe;
mod port;
mod reconcile;
mod replication;
mod server;
mod settings;
mod topics;

pub use broker::{Broker, Error, Starting};
pub use settings::{Effect, Settings};
