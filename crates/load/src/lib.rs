//! The loads that `chiplog bench` measures a broker with.
//!
//! A load must cost less than the broker does. So a request is encoded once and sent many times,
//! and each connection has a thread and a blocking socket, whose waits are finer than a runtime's timers.
//!
//! This crate is internal to chiplog and may change in any release.

mod batch;
mod connection;
mod consume;
mod deliver;
mod error;
mod jobs;
mod pace;
mod produce;
mod report;

pub use batch::Shape;
pub use consume::Consume;
pub use deliver::Deliver;
pub use error::{Error, Result};
pub use pace::Limit;
pub use produce::Produce;
pub use report::LoadReport;
