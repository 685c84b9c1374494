//! Keeping a reader of old data from pushing the newest out of the page cache.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Segment;
use crate::Position;
use crate::fs::sys;

/// So much of what was fetched from the disk stays cached, for its reply and for readers close behind.
const KEPT_BYTES: usize = 32 << 20;
/// The system reads ahead, so a reader meets the disk only now and then. Misses this close are one reader's.
const NEAR_BYTES: usize = 16 << 20;

type Stretch = (Weak<Segment>, Range<Position>);

/// What a store's readers have lately brought in from the disk, oldest first, and its size.
#[derive(Default)]
pub(crate) struct History(Mutex<(VecDeque<Stretch>, usize)>);

impl History {
    /// Records that `bytes` had to be loaded, and frees the memory of what was loaded before.
    pub fn record_load(&self, segment: &Arc<Segment>, bytes: Range<Position>) {
        for (segment, bytes) in self.push(Arc::downgrade(segment), bytes) {
            let file = segment.upgrade().and_then(|segment| segment.data.get().ok());
            file.as_ref()
                .and_then(|file| file.descriptor())
                .inspect(|&file| sys::forget(file, bytes.start.0..bytes.end.0));
        }
    }

    /// Returns what no longer fits. The newest always stays, since it has yet to be sent.
    fn push(&self, segment: Weak<Segment>, mut bytes: Range<Position>) -> Vec<Stretch> {
        /// Tiny stretches count as this much, which bounds their number.
        const LEAST: usize = 32 << 10;
        let size = |bytes: &Range<Position>| bytes.start.until(bytes.end).max(LEAST);
        let (stretches, total) = &mut *self.0.lock();
        let ends = stretches
            .iter()
            .filter(|(other, _)| other.ptr_eq(&segment))
            .map(|(_, other)| other.end);
        let before =
            ends.filter(|&end| end <= bytes.start && bytes.start <= end + NEAR_BYTES).max();
        bytes.start = before.unwrap_or(bytes.start);

        let mut old = Vec::new();
        while let Some(stretch) = stretches.pop_front_if(|_| *total > KEPT_BYTES) {
            *total -= size(&stretch.1);
            old.push(stretch);
        }
        *total += size(&bytes);
        stretches.push_back((segment, bytes));
        old
    }
}

#[test]
fn a_replay_is_forgotten_from_behind_with_what_was_read_ahead_for_it() {
    let (history, mib) = (History::default(), |count: u64| Position(count << 20));
    let mut miss =
        |at| history.push(Weak::new(), mib(at)..mib(at + 1)).into_iter().map(|(_, bytes)| bytes);
    let forgotten: Vec<_> = (100..=148).step_by(4).flat_map(&mut miss).collect();
    assert_eq!(
        forgotten,
        [mib(100)..mib(101), mib(101)..mib(105), mib(105)..mib(109), mib(109)..mib(113)]
    );
    // What lies between two readers is neither's.
    let forgotten: Vec<_> = (500..600).flat_map(&mut miss).collect();
    assert!(forgotten.iter().all(|bytes| bytes.end <= mib(149) || bytes.start >= mib(500)));
}
