//! Internal to chiplog: what adopting, exporting and backing up do to files. It may change in any release.

mod backup;
mod cut;
mod directory;
mod forecast;
mod handover;
mod manifest;
mod reading;

use std::path::Path;

pub use self::backup::{Backup, Copied};
pub use self::cut::{Cut, Hold};
pub use self::directory::{Directory, Listing};
pub use self::forecast::Expired;
pub(crate) use self::manifest::restore;
pub use self::reading::Reading;
use crate::envelope::State;
use crate::fs::Disk;
use crate::{Result, Store};

/// The name of Kafka's metadata log.
pub const KRAFT: &str = crate::layout::KRAFT;
/// The name of the state that `chiplog adopt` leaves.
pub const ADOPTION: &str = "adoption";
/// The file at which a running broker takes requests for a cut.
pub const SOCKET: &str = crate::layout::SOCKET;

/// Like [`Store::read_state`], in a directory that is not open. It mends nothing.
pub fn read_state(dir: &Path, name: &str, version: u32) -> Result<Option<Vec<u8>>> {
    let path = Store::state_path(dir, name);
    State::read(&Disk::os(), &path)?.map(|state| state.contents_if(version, &path)).transpose()
}

/// Like [`Store::write_state`], in a directory that the caller holds.
pub fn write_state(dir: &Path, name: &str, version: u32, state: &[u8]) -> Result<()> {
    State::write(&Disk::os(), &Store::state_path(dir, name), version, state)
}
