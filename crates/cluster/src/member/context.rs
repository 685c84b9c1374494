//! The few facts that every part of a member needs.

use std::sync::Arc;

use crate::{Pace, Timing, Voter};

/// Who this node is, and how long it waits for things.
#[derive(Clone)]
pub(super) struct MemberContext {
    pub me: Voter,
    /// Whether the node was started without `--cluster`.
    pub is_single: bool,
    pub timing: Timing,
    pub pace: Arc<Pace>,
}
