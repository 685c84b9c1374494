//! `chiplog.homes`: the directory that has each log.
//!
//! A home is saved before its log is made. So a log whose directory is offline is known to exist,
//! and a directory that returns cannot bring back a log that has been copied afresh elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use bytes::BufMut;

use crate::binary::{Decode, Encode};
use crate::store::State;
use crate::{Error, Id, LogName, Result, layout};

pub(crate) const NAME: &str = "homes";
/// A state file of version 1 cannot have additions.
pub(crate) const FORMAT: u32 = 2;
const NONE: Id = Id([0; 16]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub topic_id: Option<Id>,
    /// A directory that was dropped is no member of the roster.
    pub dir: Id,
    pub moving_to: Option<Id>,
}

#[derive(Default)]
pub(crate) struct Homes {
    all: BTreeMap<LogName, Home>,
    counts: BTreeMap<Id, usize>,
    moving: BTreeSet<LogName>,
    unsaved: BTreeSet<LogName>,
}

impl Homes {
    /// `state` is from the directory `dir`.
    pub fn decode(state: Option<State>, dir: &Path) -> Result<Self> {
        let mut homes = Self::default();
        for part in state.iter().flat_map(|s| [&s.contents].into_iter().chain(&s.additions)) {
            homes.amend(part).ok_or_else(|| {
                Error::malformed(&layout::state_file(dir, NAME), "it is not a list of partitions")
            })?;
        }
        homes.unsaved.clear();
        Ok(homes)
    }

    fn amend(&mut self, mut rest: &[u8]) -> Option<()> {
        while !rest.is_empty() {
            let name = rest.name()?;
            let mut id = || rest.array().map(|id| Some(Id(id)).filter(|&id| id != NONE));
            let (topic_id, dir, moving_to) = (id()?, id()?, id()?);
            self.set(&name, dir.map(|dir| Home { topic_id, dir, moving_to }));
        }
        Some(())
    }

    pub fn encode<'a>(&self, names: impl IntoIterator<Item = &'a LogName>) -> Vec<u8> {
        let mut out = Vec::new();
        for name in names {
            out.put_name(name);
            let ids = self.get(name).map(|home| [home.topic_id, Some(home.dir), home.moving_to]);
            ids.unwrap_or_default().iter().for_each(|id| out.put_slice(&id.unwrap_or(NONE).0));
        }
        out
    }

    pub fn all(&self) -> &BTreeMap<LogName, Home> {
        &self.all
    }

    pub fn get(&self, name: &LogName) -> Option<Home> {
        self.all.get(name).copied()
    }

    pub fn count_in(&self, dir: Id) -> usize {
        self.counts.get(&dir).copied().unwrap_or(0)
    }

    pub fn moving(&self) -> impl Iterator<Item = (&LogName, Id)> {
        self.moving.iter().filter_map(|name| Some((name, self.get(name)?.moving_to?)))
    }

    pub fn set(&mut self, name: &LogName, home: Option<Home>) {
        let before = self.all.remove(name);
        self.moving.remove(name);
        before.inspect(|before| *self.counts.entry(before.dir).or_default() -= 1);
        if let Some(home) = home {
            *self.counts.entry(home.dir).or_default() += 1;
            self.moving.extend(home.moving_to.map(|_| name.clone()));
            self.all.insert(name.clone(), home);
        }
        self.unsaved.extend((before != home).then(|| name.clone()));
    }

    pub fn take_unsaved(&mut self) -> BTreeSet<LogName> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn return_unsaved(&mut self, names: BTreeSet<LogName>) {
        self.unsaved.extend(names);
    }
}

/// Without the file in `dir`, nobody knows which logs the directories have that are not there.
pub(crate) fn missing(dir: &Path) -> Error {
    let reason = "it is missing, so the node needs all of its data directories";
    Error::malformed(&layout::state_file(dir, NAME), reason)
}
