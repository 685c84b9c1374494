//! A list whose copies share what they have in common.

use std::ops::Index;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const CHUNK: usize = 64;

/// A list that is cheap to copy, to change in one place, and to compare with an earlier copy. A
/// short one takes little more memory than a `Vec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunked<T>(Vec<Arc<Vec<T>>>);

#[allow(missing_docs, reason = "as for a slice")]
impl<T> Chunked<T> {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.0.get(index / CHUNK)?.get(index % CHUNK)
    }

    pub fn first(&self) -> Option<&T> {
        self.get(0)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + Clone {
        self.0.iter().flat_map(|chunk| chunk.iter())
    }

    /// The indexes at which this has an item that `before` lacks, or one that is not the same.
    pub fn changes_since<'a>(
        &'a self,
        before: Option<&'a Self>,
        is_same: impl Fn(&T, &T) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = usize> + 'a {
        self.0.iter().enumerate().flat_map(move |(number, new)| {
            let old = before.and_then(|before| before.0.get(number));
            let count = if old.is_some_and(|old| Arc::ptr_eq(old, new)) { 0 } else { new.len() };
            let differs = move |&at: &usize| {
                old.and_then(|old| old.get(at)).is_none_or(|old| !is_same(old, &new[at]))
            };
            (0..count).filter(differs).map(move |at| number * CHUNK + at)
        })
    }

    /// Replaces the item at `index`, and returns it. An index that is past the end appends.
    pub fn set(&mut self, index: usize, item: T) -> Option<T>
    where
        T: Clone,
    {
        if index < self.len() {
            let chunk = Arc::make_mut(&mut self.0[index / CHUNK]);
            return Some(std::mem::replace(&mut chunk[index % CHUNK], item));
        }
        match self.0.last_mut().filter(|last| last.len() < CHUNK) {
            Some(last) => {
                let last = Arc::make_mut(last);
                last.reserve_exact(1);
                last.push(item);
            }
            None => self.0.push(Arc::new(vec![item])),
        }
        None
    }
}

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<usize> for Chunked<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index / CHUNK][index % CHUNK]
    }
}

impl<T> FromIterator<T> for Chunked<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = items.into_iter().peekable();
        let chunk = || {
            items.peek()?;
            Some(Arc::new(Box::from_iter(items.by_ref().take(CHUNK)).into_vec()))
        };
        Self(Box::from_iter(std::iter::from_fn(chunk)).into_vec())
    }
}

impl<T: Serialize> Serialize for Chunked<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Chunked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}

#[test]
fn a_copy_tells_exactly_what_has_changed_in_it() {
    let before = Chunked::from_iter(0..2 * CHUNK - 1);
    let mut after = before.clone();
    assert_eq!([after.set(3, 3), after.set(CHUNK, 0)], [Some(3), Some(CHUNK)]);
    assert_eq!([after.set(2 * CHUNK - 1, 7), after.set(2 * CHUNK, 8)], [None, None]);
    let changes = after.changes_since(Some(&before), |a, b| a == b);
    assert_eq!(Vec::from_iter(changes), [CHUNK, 2 * CHUNK - 1, 2 * CHUNK]);
    assert_eq!((after.len(), after[2 * CHUNK], before[CHUNK]), (2 * CHUNK + 1, 8, CHUNK));
    assert_eq!(after.changes_since(None, |a, b| a == b).count(), after.len());
}
