//! Questions about an offset before a log's end, for a caller that copies the log elsewhere.

use super::flush::Flusher;
use super::replay::{follow, restore};
use super::state::LogState;
use crate::inventory::Inventory;
use crate::producers::Producers;
use crate::{Offset, Patience, Result};

/// Producer state as it was when the log ended at `offset`. It reads the headers since the snapshot
/// before that, which are at most those of one segment as a rule.
pub(crate) fn producers_before(
    state: &LogState,
    flusher: &Flusher,
    offset: Offset,
) -> Result<Producers> {
    let upkeep = flusher.lock();
    let mut files = Inventory::take(&state.env().disk, &state.home.dir)?;
    let (mut producers, restored) = restore(&state.home, &mut files, offset)?;
    let from = restored.unwrap_or_default();
    let segments = state.view().segments.starting_at(from);
    drop(upkeep);
    let inherited = state.home.config.load().internal.inherited;
    for segment in segments.iter().take_while(|segment| segment.base < offset) {
        let Some((mut scan, first)) = segment.seek(from, segment.size(), Patience::Wait)? else {
            continue;
        };
        let mut next = Some(first);
        while let Some(batch) = next.filter(|batch| batch.last_offset < offset) {
            follow(&mut producers, &batch, &mut scan)?;
            producers.forget_if_before(&batch, inherited);
            next = scan.next()?;
        }
    }
    Ok(producers)
}
