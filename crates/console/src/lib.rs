//! The console's HTTP server: the pages and their JSON, the sandbox, metrics and health probes.
//!
//! This crate is internal to chiplog and may change in any release.

mod access;
mod connection;
mod explorer;
mod guard;
mod history;
mod http_error;
mod login;
mod metrics;
mod options;
mod pages;
mod routes;
mod sandbox;
mod server;
mod tokens;
mod workers;

pub use options::ConsoleOptions;
pub use server::{Console, ConsolePort, Error};
