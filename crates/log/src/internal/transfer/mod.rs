//! What adopting, exporting and backing up do to files.

mod backup;
mod cut;
mod directory;
mod forecast;
mod handover;
mod node;
mod reading;
mod siblings;

use std::path::Path;

pub use self::backup::{Backup, Copied, KeptBackup};
pub use self::cut::{Hold, StoreCut};
pub use self::directory::{Directory, LogFiles};
pub use self::forecast::Expired;
pub use self::node::{NodeDirs, left_out};
pub use self::reading::BatchReader;
pub use self::siblings::Siblings;
use crate::envelope::StateFile;
use crate::fs::Disk;
use crate::identity::Meta;
use crate::store::State;
use crate::{Id, Result, layout};

/// The name of Kafka's metadata log.
pub const KRAFT: &str = layout::KRAFT;
/// The name of the state that `chiplog adopt` leaves.
pub const ADOPTION: &str = "adoption";
/// The file at which a running broker takes requests for a cut.
pub const SOCKET: &str = layout::SOCKET;

/// Like [`StateFiles::read`](super::StateFiles::read), in a directory that is not open. It repairs nothing.
pub fn read_state(dir: &Path, name: &str, version: u32) -> Result<Option<State>> {
    let path = layout::state_file(dir, name);
    StateFile::read(&Disk::os(), &path)?.map(|file| State::of(file, version, &path)).transpose()
}

/// Like [`StateFiles::write`](super::StateFiles::write), in a directory that the caller holds.
pub fn write_state(dir: &Path, name: &str, version: u32, state: &[u8]) -> Result<()> {
    StateFile::write(&Disk::os(), &layout::state_file(dir, name), version, state)
}

/// The `directory.id` of a directory that may be in use.
pub fn directory_id(dir: &Path) -> Result<Option<Id>> {
    Ok(Meta::read(&Disk::os(), dir, &[])?.0.and_then(|meta| meta.directory_id))
}
