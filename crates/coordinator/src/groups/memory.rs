//! The memory that the groups of all shards take together. Beyond its limit, none of them grows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use chiplog_wire::Code;

use super::{Group, Membership};
use crate::Effects;

/// What a group and a member take besides their texts, and what any member may be assigned.
const GROUP_BYTES: usize = 1024;
pub(super) const MEMBER_BYTES: usize = 512;

/// How much they take. The shards of one broker share it.
#[derive(Clone, Debug, Default)]
pub struct GroupMemory(Arc<AtomicUsize>);

/// One group's part, until it is dropped.
#[derive(Debug, Default)]
pub(super) struct Held {
    of: Option<GroupMemory>,
    membership: usize,
    counted: usize,
}

impl Effects<'_> {
    /// Fails if something may not grow from so many bytes to so many. Its client then tries again.
    pub(super) fn check_growth(&self, before: usize, after: usize) -> Result<(), Code> {
        let used = self.memory.map_or(0, |memory| memory.0.load(Relaxed));
        let fits = after <= before || used + (after - before) <= self.config.max_group_memory;
        fits.then_some(()).ok_or(Code::CoordinatorNotAvailable)
    }
}

impl Group {
    /// After any change to its members.
    pub(super) fn weigh_members(&mut self, id: &str, effects: &Effects<'_>) {
        let members = match &self.membership {
            Membership::Classic(group) => group.weight(),
            Membership::Consumer(group) => group.weight(),
        };
        self.held.membership = 2 * id.len() + members;
        self.weigh_offsets(effects);
    }

    /// After any change to its offsets.
    pub(super) fn weigh_offsets(&mut self, effects: &Effects<'_>) {
        let Some(memory) = effects.memory else { return };
        let now = GROUP_BYTES + self.held.membership + self.offsets.weight();
        let before = std::mem::replace(&mut self.held.counted, now);
        if now != before {
            self.held
                .of
                .get_or_insert_with(|| memory.clone())
                .0
                .fetch_add(now.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.of.iter().for_each(|memory| _ = memory.0.fetch_sub(self.counted, Relaxed));
    }
}
