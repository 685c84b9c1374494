//! Counting the memory of the groups in all shards. Once it reaches its limit, no group may grow.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use chiplog_wire::Code;

use crate::Effects;

/// The bytes that a group takes, apart from its id, members and offsets.
const GROUP_BYTES: usize = 1024;
/// The bytes that a member takes, apart from its strings. An assignment this small is always
/// allowed.
pub(super) const MEMBER_BYTES: usize = 512;
/// The most bytes of one member's subscription and metadata.
pub(super) const MAX_MEMBER_BYTES: usize = 1 << 20;
/// The same for all members of a group, so that a classic group's record fits in a batch.
pub(super) const MAX_GROUP_BYTES: usize = 32 << 20;

/// The bytes that all groups take. The shards of one broker share this counter.
#[derive(Clone, Debug, Default)]
pub struct GroupMemory(Arc<AtomicUsize>);

/// One group's share of the [`GroupMemory`]. Dropping it releases that share.
#[derive(Debug, Default)]
pub(super) struct Held {
    of: Option<GroupMemory>,
    membership: usize,
    counted: usize,
}

impl Effects<'_> {
    /// Fails if growing from `before` to `after` bytes would exceed the limit. The client then
    /// retries.
    pub(super) fn check_growth(&self, before: usize, after: usize) -> Result<(), Code> {
        let used = self.memory.map_or(0, |memory| memory.0.load(Relaxed));
        let fits = after <= before || used + (after - before) <= self.config.max_group_memory;
        fits.then_some(()).ok_or(Code::CoordinatorNotAvailable)
    }
}

impl Held {
    /// Sets the size of the group's id and members. It counts from the next
    /// [`update`](Self::update).
    pub fn set_membership(&mut self, bytes: usize) {
        self.membership = bytes;
    }

    /// Charges the group to `memory`, now that its offsets take so many bytes.
    pub fn update(&mut self, offsets: usize, memory: &GroupMemory) {
        let now = GROUP_BYTES + self.membership + offsets;
        let before = std::mem::replace(&mut self.counted, now);
        if now != before {
            let GroupMemory(total) = self.of.get_or_insert_with(|| memory.clone());
            total.fetch_add(now.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.of.iter().for_each(|memory| _ = memory.0.fetch_sub(self.counted, Relaxed));
    }
}
