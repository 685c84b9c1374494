//! `chiplog.disks`: the directories that a node has, and which of them have its newest state.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::BufMut;

use crate::binary::{Decode, Encode};
use crate::envelope::StateFile;
use crate::error::shown;
use crate::fs::Disk;
use crate::{Error, Id, Result, layout};

pub(crate) const NAME: &str = "disks";
pub(crate) const FORMAT: u32 = 1;
/// A crash leaves the serials of the current copies at most so far apart.
pub(crate) const CRASH_LAG: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Roster {
    /// It rises with every change, at every start, and every few seconds.
    pub serial: u64,
    pub cluster_id: String,
    /// What tells this incarnation of the node from another. With one directory, that is its id.
    pub voter: Id,
    /// By their directory ids.
    pub members: BTreeMap<Id, Member>,
    /// The members that have every change to the node's state that was acknowledged.
    pub current: BTreeSet<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub path: PathBuf,
    /// The serial that the node found when it first started without this directory.
    pub absent_since: Option<u64>,
    /// Whether it was current at that start. The node may then have run with this directory alone
    /// before, and made logs that the others do not know.
    pub may_be_ahead: bool,
}

impl Member {
    pub fn present_at(path: &Path) -> Self {
        Self { path: path.into(), absent_since: None, may_be_ahead: false }
    }
}

impl Roster {
    /// A damaged one counts as none, because the other directories have theirs.
    pub fn read(disk: &Disk, dir: &Path) -> Result<Option<Self>> {
        let path = layout::state_file(dir, NAME);
        let read = StateFile::read(disk, &path).and_then(|file| {
            let Some(file) = file else { return Ok(None) };
            let roster = Self::decode(&file.contents_if(FORMAT, &path)?);
            roster.map(Some).ok_or_else(|| Error::malformed(&path, "it is not a list of disks"))
        });
        match read {
            Err(damage @ Error::Malformed { .. }) => {
                tracing::warn!("{damage}");
                Ok(None)
            }
            read => read,
        }
    }

    /// The newest of those that were `found`, each in the directory with that id and path. Fails if
    /// two directories have each taken changes that the other lacks, or one is an older copy of itself.
    pub fn newest<'a>(found: &[(Id, &Path, &'a Self)]) -> Result<Option<&'a Self>> {
        for &(_, path, ours) in found {
            let went_on = |&&(id, _, theirs): &&(Id, &Path, &Self)| {
                let since = ours.members.get(&id).and_then(|member| member.absent_since);
                since.is_some_and(|since| theirs.serial > since)
                    && theirs.current.is_disjoint(&ours.current)
            };
            if let Some((_, other, _)) = found.iter().find(went_on) {
                let reason = format!(
                    "it and {} were each used without the other, so their metadata differs; delete chiplog.disks in the one whose changes to the metadata you give up",
                    shown(other)
                );
                return Err(Error::malformed(path, reason));
            }
        }
        let Some(&(_, other, newest)) = found.iter().max_by_key(|(.., roster)| roster.serial)
        else {
            return Ok(None);
        };
        let is_old = |&&(id, _, own): &&(Id, &Path, &Self)| {
            newest.current.contains(&id) && own.serial + CRASH_LAG < newest.serial
        };
        found.iter().find(is_old).map_or(Ok(Some(newest)), |(_, path, _)| {
            let reason = format!(
                "it is an older copy of the directory that was last used with {}; put the newer one back, or delete chiplog.disks in the copy to give up what it lacks",
                shown(other)
            );
            Err(Error::malformed(path, reason))
        })
    }

    /// Fails unless one of the `present` directories has the newest state.
    pub fn check_current(&self, present: impl Fn(Id) -> bool) -> Result<()> {
        let path = self.current.iter().find_map(|id| Some(&self.members.get(id)?.path));
        match path.filter(|_| !self.current.iter().any(|&id| present(id))) {
            Some(path) => Err(Error::malformed(
                path,
                "it is missing, and no other directory has the node's newest metadata; mount it, or give it up with `chiplog disk drop`",
            )),
            None => Ok(()),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.serial.to_be_bytes().to_vec();
        out.put_bytes_of(self.cluster_id.as_bytes());
        out.put_slice(&self.voter.0);
        for (id, Member { path, absent_since, may_be_ahead }) in &self.members {
            out.put_slice(&id.0);
            out.put_bytes_of(path.as_os_str().as_bytes());
            out.put_u8(u8::from(self.current.contains(id)) | u8::from(*may_be_ahead) << 1);
            out.put_i64(absent_since.map_or(-1, |serial| serial as i64));
        }
        out
    }

    fn decode(mut rest: &[u8]) -> Option<Self> {
        let (serial, cluster_id) = (rest.counter()?, str::from_utf8(rest.bytes_of()?).ok()?.into());
        let (voter, mut members, mut current) =
            (Id(rest.array()?), BTreeMap::new(), BTreeSet::new());
        while !rest.is_empty() {
            let (id, path) = (Id(rest.array()?), OsStr::from_bytes(rest.bytes_of()?).into());
            let [flags] = rest.array()?;
            current.extend((flags & 1 != 0).then_some(id));
            let absent_since = i64::from_be_bytes(rest.array()?).try_into().ok();
            members.insert(id, Member { path, absent_since, may_be_ahead: flags & 2 != 0 });
        }
        Some(Self { serial, cluster_id, voter, members, current })
    }
}

/// For a directory that has data, and is no member of the node that `other` belongs to.
pub(crate) fn stranger(dir: &Path, other: &Path) -> Error {
    let reason = format!(
        "it and {} do not belong to the same node: one is another node's, was dropped, or was begun while the other was not mounted; see which has your topics, and leave out the other",
        shown(other)
    );
    Error::malformed(dir, reason)
}
