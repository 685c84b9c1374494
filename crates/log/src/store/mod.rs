//! A data directory and the logs in it, in parts. Each part knows only parts above it in this table.
//!
//! | Part | Owns |
//! |---|---|
//! | `LogSet` | Which logs there are, and which of them are open |
//! | `Parking` | The logs that stay closed until they are used, and the background's visits to them |
//! | `DirectoryIdentity` | `meta.properties` |
//! | `StateFiles` | The `chiplog.*` files that hold the state of the store's owner |
//! | `ClockWatch` | `chiplog.wait`, which says why deletion by age waits |
//! | `GroupCommit` | The commit step and the release step |
//! | `Cleaner`, `Scrubber`, `Deleter` | Retention and compaction, the scrub, and removing files |
//! | `TaskRunner` | Background tasks: flushes, checkpoints, and calling the above when they are due |
//! | `Engine` | Putting the parts together, after replaying the journal, and closing them |
//! | `OpenStore` | The lock on the directory, and the threads |

mod cleaner;
mod commit;
mod deletion;
mod deletion_wait;
mod engine;
mod eviction;
mod identity;
mod logs;
mod open;
mod options;
mod parking;
mod release;
mod scrub;
mod state;
mod tasks;
mod threads;
mod write_back;

pub use self::cleaner::{Cleaned, CleanerOptions};
pub(crate) use self::engine::Engine;
pub use self::identity::DirectoryIdentity;
pub(crate) use self::logs::LogSet;
pub(crate) use self::open::OpenStore;
pub use self::options::{BrokerOptions, StoreOptions};
pub use self::scrub::ScrubOptions;
pub use self::state::{State, StateFiles};
