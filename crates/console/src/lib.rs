//! HTTP on the console's address: the pages, their JSON, the sandbox, metrics and probes of health.
//!
//! This crate is internal to chiplog and may change in any release.

mod access;
mod app;
mod door;
mod explorer;
mod guard;
mod history;
mod metrics;
mod options;
mod pages;
mod refusal;
mod sandbox;
mod server;

pub use options::Options;
pub use server::{Console, Error, Port};
