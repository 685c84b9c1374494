//! What `chiplog.*` files have in common.
//!
//! An envelope is the magic `chiplog\0`, a CRC-32C of the rest, a 32-bit format version, and the
//! contents. A state file is two equal envelopes, so that damage to one loses nothing. Each begins
//! a page, and its contents begin with their 32-bit length.

use std::path::Path;

use chiplog_record::crc32c;

use crate::error::if_found;
use crate::fs::{Disk, Mode, PAGE};
use crate::{Error, Position, Result};

const MAGIC: &[u8; 8] = b"chiplog\0";
/// What an envelope adds to its contents.
pub(crate) const BYTES: usize = 16;

pub(crate) fn seal(version: u32, contents: &[u8]) -> Vec<u8> {
    let rest = [&version.to_be_bytes(), contents].concat();
    [MAGIC, &crc32c(&rest).to_be_bytes()[..], &rest].concat()
}

/// The version and the contents, if they are intact.
pub(crate) fn unseal(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (crc, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (version, contents) = rest.split_first_chunk()?;
    (u32::from_be_bytes(*crc) == crc32c(rest)).then_some((u32::from_be_bytes(*version), contents))
}

pub(crate) fn other_version(path: &Path, found: u32, known: u32) -> Error {
    Error::Format { path: path.into(), reason: format!("it has format {found}, not {known}") }
}

/// What a state file holds.
pub(crate) struct StateFile {
    pub version: u32,
    pub contents: Vec<u8>,
    /// Set if only one copy is intact.
    pub flaw: Option<Error>,
}

impl StateFile {
    pub fn read(disk: &Disk, path: &Path) -> Result<Option<Self>> {
        let Some(stat) = if_found(disk.stat(path))? else { return Ok(None) };
        let mut bytes = vec![0; stat.size as usize];
        disk.open(path, Mode::Read)?.salvage(Position(0), &mut bytes)?;
        let copy = |at: usize| {
            let length = u32::from_be_bytes(*bytes.get(at + BYTES..)?.first_chunk()?) as usize;
            let (version, rest) = unseal(bytes[at..].get(..BYTES + 4 + length)?)?;
            Some((version, &rest[4..]))
        };
        let (version, contents) = (0..bytes.len())
            .step_by(PAGE)
            .find_map(copy)
            .ok_or_else(|| Error::malformed(path, "both of its copies are damaged"))?;
        let flaw = (bytes != Self::encode(version, contents))
            .then(|| Error::malformed(path, "one of its two copies is damaged"));
        Ok(Some(Self { version, contents: contents.into(), flaw }))
    }

    /// Fails unless the file at `path`, which this is from, has the `known` version.
    pub fn contents_if(self, known: u32, path: &Path) -> Result<Vec<u8>> {
        match self.version {
            version if version == known => Ok(self.contents),
            version => Err(other_version(path, version, known)),
        }
    }

    pub fn write(disk: &Disk, path: &Path, version: u32, contents: &[u8]) -> Result<()> {
        disk.replace(path, &Self::encode(version, contents))
    }

    fn encode(version: u32, contents: &[u8]) -> Vec<u8> {
        let copy = seal(version, &[&(contents.len() as u32).to_be_bytes(), contents].concat());
        let gap = vec![0; copy.len().next_multiple_of(PAGE) - copy.len()];
        [&copy[..], &gap, &copy].concat()
    }
}
