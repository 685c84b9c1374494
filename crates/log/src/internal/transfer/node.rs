//! All directories of a stopped node of ours, and giving one of them up.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Directory, LogFiles, StoreCut, read_state, write_state};
use crate::fs::Disk;
use crate::internal::log_dirs::homes::{self, Homes};
use crate::internal::log_dirs::open::copy_of;
use crate::internal::log_dirs::roster::{self, Roster};
use crate::{Error, Id, LogName, Result, layout};

/// Directories of one node, as they were found. No broker can open them while this lives.
pub struct NodeDirs {
    /// In order of their ids. Never empty.
    dirs: Vec<Directory>,
    /// The place of one that has the newest state that any of them has.
    newest: usize,
    roster: Option<Roster>,
    homes: Homes,
}

impl NodeDirs {
    /// Fails unless `dirs`, of which there is at least one, belong together.
    pub fn new(mut dirs: Vec<Directory>) -> Result<Self> {
        dirs.sort_by_key(Directory::directory_id);
        let read = |dir: &Directory| Roster::read(&Disk::os(), dir.path());
        let rosters = dirs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let found = dirs.iter().zip(&rosters);
        let found =
            found.filter_map(|(dir, own)| Some((dir.directory_id()?, dir.path(), own.as_ref()?)));
        let roster = Roster::newest(&Vec::from_iter(found))?.cloned();
        let is_in = |dir: &Directory, is_in: fn(&Roster, &Id) -> bool| {
            roster.as_ref().zip(dir.directory_id()).is_some_and(|(roster, id)| is_in(roster, &id))
        };
        let is_member = |dir: &&Directory| is_in(dir, |roster, id| roster.members.contains_key(id));
        if let Some([dir, twin]) =
            dirs.array_windows().find(|[a, b]| a.directory_id() == b.directory_id())
        {
            return Err(copy_of(dir.path(), twin.path()));
        } else if let Some(other) = dirs.iter().rfind(|dir| dirs.len() > 1 && !is_member(dir)) {
            let own = dirs.iter().find(|dir| dir.path() != other.path()).unwrap_or(other);
            return Err(roster::stranger(other.path(), own.path()));
        }
        let rank = |&place: &usize| {
            let is_current = is_in(&dirs[place], |roster, id| roster.current.contains(id));
            let serial = rosters[place].as_ref().map(|own| own.serial);
            (is_current, serial)
        };
        let newest = (0..dirs.len()).max_by_key(rank).unwrap_or(0);
        let dir = dirs[newest].path();
        let state = read_state(dir, homes::NAME, homes::FORMAT)?;
        if state.is_none() && roster.as_ref().is_some_and(|it| it.members.len() > dirs.len()) {
            return Err(homes::missing(dir));
        }
        let homes = Homes::decode(state, dir)?;
        if roster.is_none() && !homes.all().is_empty() {
            return Err(Error::malformed(&layout::state_file(dir, roster::NAME), "it is missing"));
        }
        for dir in &mut dirs {
            let id = dir.directory_id();
            let is_home = |name: &LogName| homes.get(name).is_none_or(|home| Some(home.dir) == id);
            dir.stored.names.retain(is_home);
            dir.stored.vanished.retain(is_home);
            dir.stored.table.logs.retain(|name, _| is_home(name));
        }
        Ok(Self { dirs, newest, roster, homes })
    }

    /// Fails unless they have all of the node's logs, and its newest state.
    pub fn check_whole(&self) -> Result<()> {
        let Some(roster) = &self.roster else { return Ok(()) };
        let is_needed = |id: Id| !self.has(id) && self.homes.count_in(id) > 0;
        match roster.members.iter().find(|&(&id, _)| is_needed(id)) {
            Some((_, member)) => Err(left_out(&member.path)),
            None => roster.check_current(|id| self.has(id)),
        }
    }

    fn has(&self, id: Id) -> bool {
        self.dirs.iter().any(|dir| dir.directory_id() == Some(id))
    }

    /// Each of them.
    pub fn all(&self) -> &[Directory] {
        &self.dirs
    }

    /// The one to read the node's state files from.
    pub fn newest(&self) -> &Directory {
        &self.dirs[self.newest]
    }

    /// Every log, with its directory.
    pub fn logs(&self) -> Result<BTreeMap<LogName, (&Directory, LogFiles)>> {
        let mut all = BTreeMap::new();
        for dir in &self.dirs {
            all.extend(dir.logs()?.into_iter().map(|(name, log)| (name, (dir, log))));
        }
        Ok(all)
    }

    /// As [`Directory::cut`].
    pub fn cut(&self) -> Result<StoreCut> {
        self.dirs.iter().map(Directory::cut).collect::<Result<_>>().map(StoreCut::merge)
    }

    /// The paths of the node's other directories, as the node last saw them.
    pub fn others(&self) -> Vec<PathBuf> {
        let members = self.roster.iter().flat_map(|roster| &roster.members);
        members.filter(|&(&id, _)| !self.has(id)).map(|(_, member)| member.path.clone()).collect()
    }

    /// The logs of one of those, and whether only that one has the node's newest state.
    pub fn loss_of(&self, other: &Path) -> Option<(Vec<LogName>, bool)> {
        let (roster, id) = self.find_other(other)?;
        let logs = self.homes.all().iter().filter(|(_, home)| home.dir == id);
        Some((logs.map(|(name, _)| name.clone()).collect(), roster.current.iter().eq([&id])))
    }

    fn find_other(&self, path: &Path) -> Option<(&Roster, Id)> {
        let roster = self.roster.as_ref()?;
        let found =
            roster.members.iter().find(|&(&id, member)| !self.has(id) && member.path == path);
        Some((roster, *found?.0))
    }

    /// Has the node give up one of the [`others`](Self::others), with all that is in it.
    pub fn drop_other(self, other: &Path) -> Result<()> {
        let Some((roster, id)) = self.find_other(other) else { return Ok(()) };
        let mut roster = roster.clone();
        roster.members.remove(&id);
        if let Some(kept) = self.others().iter().find(|it| *it != other && has_roster(it)) {
            return Err(left_out(kept));
        }
        roster.current.retain(|&id| self.has(id));
        if roster.current.is_empty() {
            roster.current.extend(self.newest().directory_id());
        }
        // It outranks a roster that a crash has left on only one of the other directories.
        roster.serial += roster::CRASH_LAG;
        self.dirs.iter().try_for_each(|dir| {
            write_state(dir.path(), roster::NAME, roster::FORMAT, &roster.encode())?;
            dir.pass_to_owner(&layout::state_file(dir.path(), roster::NAME))
        })
    }
}

fn has_roster(dir: &Path) -> bool {
    Roster::read(&Disk::os(), dir).is_ok_and(|roster| roster.is_some())
}

/// For a directory of the node that a command needs, and was not given.
pub fn left_out(dir: &Path) -> Error {
    Error::malformed(
        dir,
        "it has partitions of the same node, but was not given; give all of the node's data directories",
    )
}
