//! The segments of one log.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use crate::Offset;
use crate::segment::Segment;

/// Oldest first, and never empty. The last is the active one.
#[derive(Clone)]
pub(crate) struct Segments(VecDeque<Arc<Segment>>);

impl Segments {
    pub fn active(&self) -> &Arc<Segment> {
        &self.0[self.0.len() - 1]
    }

    /// The index of the segment that `offset` falls in.
    pub fn locate(&self, offset: Offset) -> usize {
        self.locate_watched(offset, |_| ())
    }

    /// The same, and tells `watch` each base that it compares.
    pub fn locate_watched(&self, offset: Offset, mut watch: impl FnMut(Offset)) -> usize {
        let early = |segment: &Arc<Segment>| {
            watch(segment.base);
            segment.base <= offset
        };
        self.0.partition_point(early).saturating_sub(1)
    }

    /// The index of the segment with exactly this base.
    pub fn index_of(&self, base: Offset) -> Option<usize> {
        self.0.binary_search_by_key(&base, |segment| segment.base).ok()
    }

    /// Whether this very segment is here, and no other in its place.
    pub fn holds(&self, segment: &Arc<Segment>) -> bool {
        Arc::ptr_eq(&self.0[self.locate(segment.base)], segment)
    }

    /// The segments from the one that `offset` falls in.
    pub fn starting_at(&self, offset: Offset) -> Vec<Arc<Segment>> {
        self.0.range(self.locate(offset)..).cloned().collect()
    }

    /// Each closed segment, with the one after it.
    pub fn closed(&self) -> impl Iterator<Item = (&Arc<Segment>, &Arc<Segment>)> {
        self.0.iter().zip(self.0.iter().skip(1))
    }

    /// Makes `segment` the active one.
    pub fn push(&mut self, segment: Arc<Segment>) {
        self.0.push_back(segment);
    }

    /// Puts `new` in the place of `old`, which are neighbours here.
    pub fn replace(&mut self, old: &[Arc<Segment>], new: impl IntoIterator<Item = Arc<Segment>>) {
        let first = self.locate(old[0].base);
        let later = self.0.split_off(first + old.len());
        self.0.truncate(first);
        self.0.extend(new.into_iter().chain(later));
    }

    /// Takes out the oldest `count`, none of which may be the active one.
    pub fn remove_first(&mut self, count: usize) -> impl Iterator<Item = Arc<Segment>> {
        debug_assert!(count < self.0.len());
        self.0.drain(..count)
    }

    /// Keeps the oldest `count`, at least one, and returns the others.
    pub fn keep_first(&mut self, count: usize) -> VecDeque<Arc<Segment>> {
        debug_assert!(count > 0);
        self.0.split_off(count)
    }
}

impl Deref for Segments {
    type Target = VecDeque<Arc<Segment>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FromIterator<Arc<Segment>> for Segments {
    /// There must be at least one, and they must be in order.
    fn from_iter<I: IntoIterator<Item = Arc<Segment>>>(segments: I) -> Self {
        Self(segments.into_iter().collect())
    }
}
