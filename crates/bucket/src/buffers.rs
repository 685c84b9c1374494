//! Memory for the blocks of uploads. It is used again, because fresh pages cost more than sending them.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// About as many as three spans have.
const MOST_KEPT: usize = 128;

/// All clones share the same buffers.
#[derive(Clone, Default)]
pub struct BlockBuffers(Arc<Mutex<Vec<Vec<u8>>>>);

/// It goes back when it is dropped.
struct Lent {
    buffer: Vec<u8>,
    owner: BlockBuffers,
}

impl BlockBuffers {
    /// Frees those that are not in use.
    pub fn release(&self) {
        self.0.lock().clear();
    }

    /// So many bytes, which `fill` must all set.
    pub(crate) fn filled<E>(
        &self,
        size: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Bytes, E> {
        let mut buffer = self.0.lock().pop().unwrap_or_default();
        buffer.reserve_exact(size.saturating_sub(buffer.len()));
        buffer.resize(size.max(buffer.len()), 0);
        fill(&mut buffer[..size])?;
        Ok(Bytes::from_owner(Lent { buffer, owner: self.clone() }).slice(..size))
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut kept = self.owner.0.lock();
        if kept.len() < MOST_KEPT {
            kept.push(std::mem::take(&mut self.buffer));
        }
    }
}
