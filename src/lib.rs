//! A Kafka-compatible broker that runs inside your program.
//!
//! For a test, start one that leaves nothing behind:
//!
//! ```
//! let mut broker = chiplog::Broker::temporary()?;
//! println!("point a Kafka client at {}", broker.address());
//! broker.restart()?; // on the same port, with the same data
//! # Ok::<(), chiplog::Error>(())
//! ```
//!
//! To keep the data, give it a directory:
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let mut settings = chiplog::Settings::default();
//! settings.data_dir(dir.path()).listen("127.0.0.1:0")?.topic("orders", 3)?;
//! settings.set("log.retention.hours", "24")?;
//!
//! let broker = chiplog::Broker::start(settings)?;
//! broker.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The default features, `cli` and `console`, are only for the `chiplog` command. For a log without
//! the network, see the `chiplog-log` crate.

pub use chiplog_broker::{Broker, Effect, Error, Settings, Starting};
pub use chiplog_log::ConfigError;
