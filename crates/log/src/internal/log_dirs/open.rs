//! Telling the listed directories apart: those that work, those that are offline, and new ones.
//!
//! | The directory | The roster | Then |
//! |---|---|---|
//! | Has data | Has its id | It is online, wherever it was before |
//! | Is an older copy | Has it as current | The start fails |
//! | Has data | Lacks its id | The start fails |
//! | Is empty, missing or unreadable | Has its path | It is offline, and nothing is written to it |
//! | Is empty or missing | Lacks its path | It is a new disk |
//! | Is not listed | Has it | It is offline |

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::copies::StateCopies;
use super::dir::LogDir;
use super::lane::Lane;
use super::roster::{self, Member, Roster};
use super::spread::Spread;
use super::{LogDirs, homes};
use crate::error::if_found;
use crate::fs::Disk;
use crate::internal::BrokerStore;
use crate::{Error, Id, Result, StoreOptions, layout, parallel};

/// A directory that is listed.
pub(crate) struct Listed {
    pub disk: Disk,
    pub path: PathBuf,
}

pub(crate) struct Opening<'a> {
    pub options: StoreOptions,
    /// The state files that each directory has a copy of.
    pub copied: &'a [&'static str],
    pub open: &'a (dyn Fn(&Listed, StoreOptions) -> Result<BrokerStore> + Sync),
    pub has_threads: bool,
}

/// A listed directory that has a store.
struct Found {
    store: BrokerStore,
    id: Id,
    roster: Option<Roster>,
}

impl Opening<'_> {
    pub fn run(mut self, listed: &[Listed]) -> Result<LogDirs> {
        let has = |one: &Listed, name| one.disk.stat(&layout::state_file(&one.path, name)).is_ok();
        if let [one] = listed
            && !(has(one, roster::NAME) || has(one, homes::NAME))
        {
            return (self.open)(one, self.options).map(LogDirs::from);
        }
        self.share_limits(listed.len());
        let threads = if self.has_threads { listed.len() } else { 1 };
        let mut found = parallel::map(listed, threads, |one| self.open_if_used(listed, one));
        let is_fatal =
            |error: &&Error| !matches!(error, Error::Io { .. } | Error::Malformed { .. });
        if let Some(error) = found.iter().filter_map(|one| one.as_ref().err()).find(is_fatal) {
            return Err(error.clone());
        }
        let before = self.find_roster(listed, &mut found)?;
        let is_present = |id| found.iter().flatten().flatten().any(|one| one.id == id);
        before.check_current(is_present)?;
        let mut absent = before.members.clone();
        absent.retain(|&id, _| !is_present(id));
        let (known, unknown): (Vec<_>, Vec<_>) = found
            .iter()
            .flatten()
            .flatten()
            .filter(|one| before.current.contains(&one.id))
            .partition(|one| one.roster.is_some());
        // An operator deletes the roster in an older copy, to go on with that.
        let old_copies = unknown.iter().filter(|_| !known.is_empty()).map(|one| one.id).collect();
        let source = known.iter().chain(&unknown).next();
        self.options.internal.node_id = source.map(|one| one.store.identity().node_id());
        let source = source.map(|one| one.store.dir().to_owned()).unwrap_or_default();

        let mut dirs = Vec::new();
        for (one, found) in listed.iter().zip(found) {
            let lost = absent.iter().find(|(_, member)| member.path == one.path).map(|(&id, _)| id);
            dirs.push(match (found, lost) {
                (Ok(Some(found)), _) => self.admit(found, (&before, &source), &dirs)?,
                (found, Some(id)) => {
                    absent.remove(&id);
                    let empty = || {
                        Error::malformed(
                            &one.path,
                            "it is missing or empty, so its disk may not be mounted",
                        )
                    };
                    LogDir::offline(one.path.clone(), id, found.err().unwrap_or_else(empty))
                }
                (Ok(None), None) => {
                    self.admit(self.open_store(listed, one)?, (&before, &source), &dirs)?
                }
                (Err(error), None) => return Err(error),
            });
        }
        dirs.extend(absent.into_iter().map(|(id, Member { path, .. })| {
            let cause =
                Error::malformed(&path, "it is not among the data directories that were given");
            LogDir::offline(path, id, cause)
        }));

        let member = |dir: &LogDir| {
            let mut member = Member::present_at(dir.path());
            if let Some(last) = before.members.get(&dir.id).filter(|_| dir.failure().is_some()) {
                member.absent_since = last.absent_since.or(Some(before.serial));
                member.may_be_ahead = last.may_be_ahead || before.current.contains(&dir.id);
            }
            (dir.id, member)
        };
        let wanted = Roster { members: dirs.iter().map(member).collect(), ..before.clone() };
        let unknown = wanted.members.values().find(|it| it.may_be_ahead).map(|it| it.path.clone());
        let (dirs, names) = (Vec::from_iter(dirs.into_iter().map(Arc::new)), self.names());
        let copies = StateCopies::open(&dirs, (before, wanted), &old_copies, names)?;
        let spread = Spread::open(&dirs, copies)?;
        Ok(LogDirs::new(dirs, Some(spread), !old_copies.is_empty(), unknown))
    }

    fn names(&self) -> Vec<&'static str> {
        self.copied.iter().copied().chain([homes::NAME]).collect()
    }

    /// The limits are those of the process.
    fn share_limits(&mut self, count: usize) {
        let options = &mut self.options;
        for limit in [
            &mut options.max_open_files,
            &mut options.max_maps,
            &mut options.internal.max_producers,
        ] {
            *limit = limit.div_ceil(count);
        }
        options.internal.meters = Some(Arc::default());
    }

    fn open_if_used(&self, all: &[Listed], one: &Listed) -> Result<Option<Found>> {
        let has = |name| if_found(one.disk.stat(&one.path.join(name))).map(|stat| stat.is_some());
        (has(layout::META)? || has(layout::ENDS)?).then(|| self.open_store(all, one)).transpose()
    }

    fn open_store(&self, all: &[Listed], one: &Listed) -> Result<Found> {
        let mut options = self.options.clone();
        options.internal.place = all.iter().position(|it| it.path == one.path);
        let store = (self.open)(one, options)?;
        let (id, roster) = (store.identity().directory_id()?, Roster::read(&one.disk, &one.path)?);
        Ok(Found { store, id, roster })
    }

    fn has_states(&self, store: &BrokerStore) -> bool {
        self.names().iter().any(|name| store.states().exists(name))
    }

    /// The newest roster, or else the first of a node that has had one directory, or none.
    fn find_roster(
        &self,
        listed: &[Listed],
        found: &mut [Result<Option<Found>>],
    ) -> Result<Roster> {
        let rosters = found.iter().flatten().flatten();
        let rosters =
            rosters.filter_map(|one| Some((one.id, one.store.dir(), one.roster.as_ref()?)));
        if let Some(newest) = Roster::newest(&Vec::from_iter(rosters))? {
            return Ok(newest.clone());
        } else if let Some(error) = found.iter().find_map(|one| one.as_ref().err()) {
            return Err(error.clone());
        } else if found.iter().flatten().all(Option::is_none) {
            found[0] = Ok(Some(self.open_store(listed, &listed[0])?));
        }
        let mut all = Vec::from_iter(found.iter().flatten().flatten());
        all.sort_by_key(|one| (!self.has_states(&one.store), one.store.log_names().is_empty()));
        let (source, cluster_id) = (all[0], all[0].store.identity().cluster_id());
        if source.store.states().exists(homes::NAME) {
            let path = layout::state_file(source.store.dir(), roster::NAME);
            return Err(Error::malformed(
                &path,
                "it is missing, and no other directory that was given has one",
            ));
        }
        // Those of an adopted broker have logs, but no state files yet.
        let is_sibling = |one: &&&Found| {
            !self.has_states(&source.store) && one.store.identity().cluster_id() == cluster_id
        };
        let member = |one: &&Found| (one.id, Member::present_at(one.store.dir()));
        let members = all.iter().filter(is_sibling).chain([&source]).map(member).collect();
        Ok(Roster { serial: 0, cluster_id, voter: source.id, members, current: [source.id].into() })
    }

    /// Fails unless the directory is a member or is blank.
    fn admit(
        &self,
        Found { store, id, .. }: Found,
        (roster, source): (&Roster, &Path),
        others: &[LogDir],
    ) -> Result<LogDir> {
        let (identity, dir) = (store.identity(), store.dir());
        let is_blank = || !self.has_states(&store) && store.log_names().is_empty();
        if let Some(wanted) = self.options.internal.node_id.filter(|&id| id != identity.node_id()) {
            return Err(Error::OtherNode { path: dir.into(), found: identity.node_id(), wanted });
        } else if let Some(twin) = others.iter().find(|other| other.id == id) {
            return Err(copy_of(dir, twin.path()));
        } else if !roster.members.contains_key(&id) && !is_blank() {
            return Err(roster::stranger(dir, source));
        } else if identity.cluster_id() != roster.cluster_id {
            identity.set(&roster.cluster_id, id)?;
        }
        let lane = if self.has_threads { Lane::start(dir)? } else { Lane::inline() };
        Ok(LogDir::online(store, id, lane))
    }
}

pub(crate) fn copy_of(dir: &Path, twin: &Path) -> Error {
    Error::malformed(
        dir,
        format!("it has the same directory.id as {twin:?}; give only one of the two"),
    )
}
