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
/// The system reads ahead, so a reader meets the disk only now and then, but this often at least.
const NEAR_BYTES: usize = 16 << 20;
/// The readers of so many of the latest stretches are followed.
const FOLLOWED: usize = 128;

/// Bytes that were loaded from the disk.
struct Stretch {
    segment: Weak<Segment>,
    bytes: Range<Position>,
    /// How far its reader has gone on since, without a gap.
    reader: Position,
}

/// What a store's readers have lately brought in from the disk, oldest first, and its size.
#[derive(Default)]
pub(crate) struct History(Mutex<(VecDeque<Stretch>, usize)>);

impl History {
    /// Records that `bytes` had to be loaded, and frees the memory of what was loaded before.
    pub fn record_load(&self, segment: &Arc<Segment>, bytes: Range<Position>) {
        for Stretch { segment, bytes, .. } in self.push(Arc::downgrade(segment), bytes) {
            let file = segment.upgrade().and_then(|segment| segment.data.get().ok());
            file.as_ref()
                .and_then(|file| file.descriptor())
                .inspect(|&file| sys::forget(file, bytes.start.0..bytes.end.0));
        }
    }

    /// Records that `bytes` were read from the page cache, perhaps because they were read ahead.
    pub fn record_hit(&self, segment: &Weak<Segment>, bytes: Range<Position>) {
        if let Some(stretch) = leading_to(&mut self.0.lock().0, segment, bytes.start) {
            stretch.reader = bytes.end;
        }
    }

    /// Returns what no longer fits. The newest always stays, since it has yet to be sent.
    fn push(&self, segment: Weak<Segment>, mut bytes: Range<Position>) -> Vec<Stretch> {
        /// Tiny stretches count as this much, which bounds their number.
        const LEAST: usize = 32 << 10;
        let size = |bytes: &Range<Position>| bytes.start.until(bytes.end).max(LEAST);
        let (stretches, total) = &mut *self.0.lock();
        // Only a reader that has read all that lies between has had it read ahead. For lookups at
        // random, forgetting what lies between would cause ever more misses.
        bytes.start =
            leading_to(stretches, &segment, bytes.start).map_or(bytes.start, |s| s.bytes.end);

        let mut old = Vec::new();
        while let Some(stretch) = stretches.pop_front_if(|_| *total > KEPT_BYTES) {
            *total -= size(&stretch.bytes);
            old.push(stretch);
        }
        *total += size(&bytes);
        stretches.push_back(Stretch { segment, reader: bytes.end, bytes });
        old
    }
}

/// The latest stretch whose reader has come to `position`.
fn leading_to<'a>(
    stretches: &'a mut VecDeque<Stretch>,
    segment: &Weak<Segment>,
    position: Position,
) -> Option<&'a mut Stretch> {
    let mut latest = stretches.iter_mut().rev().take(FOLLOWED);
    latest
        .find(|stretch| stretch.reader == position && stretch.segment.ptr_eq(segment))
        .filter(|stretch| position <= stretch.bytes.end + NEAR_BYTES)
}

#[test]
fn what_was_read_ahead_is_forgotten_behind_a_replay_but_not_between_lookups() {
    let mib = |count: u64| Position(count << 20);
    let forgotten = |reads_on: bool| {
        let (history, mut forgotten) = (History::default(), Vec::new());
        for at in (100..400).step_by(4) {
            let old = history.push(Weak::new(), mib(at)..mib(at + 1));
            forgotten.extend(old.into_iter().map(|stretch| stretch.bytes));
            reads_on.then(|| history.record_hit(&Weak::new(), mib(at + 1)..mib(at + 4)));
        }
        forgotten
    };
    assert_eq!(forgotten(true)[..3], [mib(100)..mib(101), mib(101)..mib(105), mib(105)..mib(109)]);
    assert_eq!(forgotten(false)[..2], [mib(100)..mib(101), mib(104)..mib(105)]);
}
