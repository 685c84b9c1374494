//! Verifying and repairing the files of a store that need not be open.

mod directory;
mod markers;
mod partition;
mod plan;
mod repair;
mod report;

pub use self::directory::verify;
#[cfg(any(test, feature = "simulation"))]
pub(crate) use self::directory::{Scope, verify_on};
#[cfg(any(test, feature = "simulation"))]
pub(crate) use self::repair::repair_on;
pub use self::repair::{Announce, Repaired, repair};
pub use self::report::{Change, Finding, Harm, Progress, Report};
