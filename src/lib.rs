//! A Kafka-compatible broker that runs inside your program.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let mut settings = chiplog::Settings::default();
//! settings.data_dir(dir.path()).listen("127.0.0.1:0")?;
//! settings.set("num.partitions", "3")?;
//!
//! let broker = chiplog::Broker::start(settings)?;
//! println!("point a Kafka client at {}", broker.address());
//! broker.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For a log without the network, see the `chiplog-log` crate.

pub use chiplog_broker::{Broker, Effect, Error, Settings, Starting};
pub use chiplog_log::ConfigError;
