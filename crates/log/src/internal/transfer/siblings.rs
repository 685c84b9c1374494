//! What `verify` and `repair` do about directories that belong to one node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::directory_id;
use crate::envelope::StateFile;
use crate::fs::Disk;
use crate::internal::log_dirs::homes;
use crate::internal::log_dirs::roster::{self, Roster};
use crate::{Id, Result, layout};

/// Some directories of a node that has several.
pub struct Siblings {
    dirs: Vec<(Id, PathBuf, Option<Roster>)>,
}

impl Siblings {
    /// Sorts `paths` by node, and leaves out those that are not a directory among several.
    pub fn among(paths: &[PathBuf]) -> Vec<Self> {
        let read = |path: &PathBuf| {
            let roster = Roster::read(&Disk::os(), path).ok().flatten();
            Some((directory_id(path).ok()??, path.clone(), roster))
        };
        let all = Vec::from_iter(paths.iter().filter_map(read));
        let mut nodes = BTreeMap::<Id, Vec<_>>::new();
        for dir in &all {
            let rosters = all.iter().filter_map(|(.., roster)| roster.as_ref());
            let own = dir.2.iter().chain(rosters).find(|it| it.members.contains_key(&dir.0));
            own.inspect(|roster| nodes.entry(roster.voter).or_default().push(dir.clone()));
        }
        nodes.into_values().map(|dirs| Self { dirs }).collect()
    }

    fn roster(&self) -> Result<Option<&Roster>> {
        let found = self.dirs.iter().filter_map(|(id, dir, it)| Some((*id, &**dir, it.as_ref()?)));
        Roster::newest(&Vec::from_iter(found))
    }

    /// The node's other directories. Fails if the node would refuse to start on these.
    pub fn left_out(&self) -> Result<Vec<PathBuf>> {
        let members = self.roster()?.into_iter().flat_map(|roster| &roster.members);
        let absent = members.filter(|(id, _)| self.dirs.iter().all(|dir| dir.0 != **id));
        Ok(absent.map(|(_, member)| member.path.clone()).collect())
    }

    /// Replaces each unreadable copy of the `copied` state files by a current one from another
    /// directory, and returns their paths.
    pub fn mend(&self, copied: &[&str], dry_run: bool) -> Result<Vec<PathBuf>> {
        let (disk, mut mended) = (Disk::os(), Vec::new());
        let Some(roster) = self.roster()? else { return Ok(mended) };
        let lock = |(_, dir, _): &(Id, PathBuf, _)| disk.lock(dir);
        let _locks = self.dirs.iter().filter(|_| !dry_run).map(lock).collect::<Result<Vec<_>>>()?;
        for name in copied.iter().chain(&[homes::NAME, roster::NAME]) {
            let read = |dir: &Path| StateFile::read(&disk, &layout::state_file(dir, name));
            let is_source = |(id, dir, own): &&(Id, PathBuf, Option<_>)| {
                roster.current.contains(id) && own.is_some() && matches!(read(dir), Ok(Some(_)))
            };
            let Some((_, source, _)) = self.dirs.iter().find(is_source) else { continue };
            for (_, dir, _) in self.dirs.iter().filter(|(_, dir, _)| read(dir).is_err()) {
                let (from, to) = (layout::state_file(source, name), layout::state_file(dir, name));
                if !dry_run {
                    disk.put(&to, &disk.read(&from)?)?;
                }
                mended.push(to);
            }
        }
        Ok(mended)
    }
}
