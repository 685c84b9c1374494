//! The handles that an embedding program holds. They keep the store open, and pass calls on to its parts.

mod log;
mod reader;
mod store;

pub use self::log::Log;
pub use self::reader::{Reader, Start};
pub use self::store::Store;
