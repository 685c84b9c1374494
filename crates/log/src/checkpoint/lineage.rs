//! Telling a directory that has moved on from one that was put back to an earlier state.

use std::collections::VecDeque;

use bytes::BufMut;

use crate::binary::Decode;

/// A backup that is older than so many starts, stops and other backups looks like a stranger's.
const REMEMBERED: usize = 1024;

/// A random number for each start, stop and backup that a directory has been through, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage(VecDeque<u32>);

impl Lineage {
    /// Adds a number that no earlier copy of the directory has.
    pub fn advance(&mut self) {
        if self.0.len() >= REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(uuid::Uuid::new_v4().as_fields().0);
    }

    /// For the directories of one node, taken as one.
    pub fn join(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Whether this directory was once in the state of `earlier`. `None` if that has no lineage.
    pub fn descends_from(&self, earlier: &Self) -> Option<bool> {
        earlier.0.back().map(|number| self.0.contains(number))
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        self.0.iter().for_each(|&number| out.put_u32(number));
    }

    pub(super) fn decode(rest: &mut &[u8]) -> Option<Self> {
        (0..rest.number()?).map(|_| rest.number()).collect::<Option<_>>().map(Self)
    }
}
