//! Reading the batches of some files in turn, each checked against its CRC.

use std::path::PathBuf;

use chiplog_record::Batch;

use crate::fs::{Disk, Mode};
use crate::segment::Scan;
use crate::{Error, Position, Result};

/// So much after a fault is searched for a batch that would show it to be no torn write.
const SEARCHED: usize = 16 << 20;

/// A walk over batches. A torn write at the end of the last file ends it; any other fault is an error.
pub struct BatchReader {
    disk: Disk,
    files: std::vec::IntoIter<PathBuf>,
    scan: Option<Scan>,
    bytes: Vec<u8>,
}

impl BatchReader {
    /// Over these files, which are in the format of segments.
    pub fn of(files: Vec<PathBuf>) -> Self {
        Self::on(Disk::os(), files)
    }

    pub(super) fn on(disk: Disk, files: Vec<PathBuf>) -> Self {
        Self { disk, files: files.into_iter(), scan: None, bytes: Vec::new() }
    }

    /// The batch that the last [`advance`](Self::advance) came to.
    pub fn current(&self) -> Option<Batch<'_>> {
        Batch::parse(&self.bytes).ok()
    }

    /// Steps to the next batch, if there is one.
    pub fn advance(&mut self) -> Result<Option<Batch<'_>>> {
        self.bytes.clear();
        while self.bytes.is_empty() {
            let Some(scan) = &mut self.scan else {
                let Some(path) = self.files.next() else { break };
                let all = Position(0)..Position(self.disk.stat(&path)?.size);
                self.scan =
                    Some(Scan::in_any_order(self.disk.open(&path, Mode::Read)?.into(), all));
                continue;
            };
            match take(scan, &mut self.bytes) {
                Ok(true) => {}
                Ok(false) => self.scan = None,
                Err(Error::Damaged { .. }) if self.files.len() == 0 && is_torn(scan)? => {
                    self.scan = None
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.current())
    }
}

fn take(scan: &mut Scan, bytes: &mut Vec<u8>) -> Result<bool> {
    let Some(header) = scan.next()? else { return Ok(false) };
    // First, so that a damaged length costs no memory.
    scan.verify(&header)?;
    bytes.extend_from_slice(scan.peek(scan.position(), header.size)?);
    Ok(true)
}

/// Whether no intact batch follows the one that `scan` has stopped at.
fn is_torn(scan: &mut Scan) -> Result<bool> {
    let rest = scan.peek(scan.position(), SEARCHED)?;
    let is_batch = |at| Batch::parse(&rest[at..]).is_ok_and(|batch| batch.verify().is_ok());
    Ok(!(1..rest.len()).any(is_batch))
}
