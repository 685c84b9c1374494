//! The directory that a backup replaces.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use crate::error::if_found;
use crate::fs::{DirEntry, Disk};
use crate::identity::Meta;
use crate::manifest::Manifest;
use crate::{Error, LogName, Result, layout};

/// The path without links, so that it is the directory that is replaced, and no link to it.
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
    let whole = path.canonicalize().or_else(|_| std::path::absolute(path));
    let whole = PathBuf::from_iter(whole.map_err(|e| Error::io("find", path, e))?.components());
    match whole.is_symlink() {
        true => Err(Error::malformed(path, "it is a link to something that is not there")),
        false => Ok(whole),
    }
}

fn is_mount_point(dir: &Path) -> bool {
    let device = |dir: &Path| dir.metadata().ok().map(|metadata| metadata.dev());
    dir.parent().is_none_or(|parent| device(parent) != device(dir))
}

/// Whether `path` is the root of a file system that has nothing but backups.
pub(super) fn is_free_volume(path: &Path) -> bool {
    const OF_FSCK: &str = "lost+found";
    let Ok((dir, entries)) = resolve(path).and_then(|dir| Ok((dir, Disk::os().list(path)?))) else {
        return false;
    };
    let is_spare =
        |entry: &DirEntry| entry.name == OF_FSCK || entry.name.starts_with(super::IN_VOLUME);
    (is_mount_point(&dir) || dir.join(OF_FSCK).is_dir()) && entries.iter().all(is_spare)
}

/// Fails if replacing `dir` would delete anything but an earlier backup of this cluster.
pub(super) fn check(disk: &Disk, dir: &Path, cluster_id: &str) -> Result<()> {
    let Some(entries) = if_found(disk.list(dir))? else { return Ok(()) };
    let refuse = |reason: &str| Err(Error::malformed(dir, reason));
    if is_mount_point(dir) {
        return refuse(
            "a backup replaces its directory, and this is a mount point; name a directory in it",
        );
    } else if entries.iter().all(|entry| entry.name == layout::LOCK) {
        return Ok(());
    }
    let Some(manifest) = Manifest::read(disk, dir)? else {
        return refuse(
            "it is not empty, and is not a backup that can be updated. A backup cannot be updated once a broker has started on it; name another directory",
        );
    };
    if Meta::read(disk, dir, &[])?.0.is_some_and(|meta| meta.cluster_id != cluster_id) {
        return refuse("it is the backup of another cluster");
    }
    let belongs = |DirEntry { name, is_dir, .. }: &DirEntry| match is_dir {
        true => LogName::from_dir_name(name).is_some_and(|log| manifest.0.contains_key(&log)),
        false => {
            name.starts_with(layout::OWN)
                || name.ends_with("-checkpoint")
                || [layout::META, layout::LOCK].contains(&name.as_str())
        }
    };
    entries.iter().find(|entry| !belongs(entry)).map_or(Ok(()), |DirEntry { name, .. }| {
        refuse(&format!("{name:?} in this directory is not part of the backup, and would be deleted; move it elsewhere"))
    })
}

/// Gives `next` the owner and the mode of `dir`. A first backup is for its owner alone.
pub(super) fn pass_on_rights(dir: &Path, next: &Path) -> Result<()> {
    let old = dir.metadata().ok();
    // Only root can give a directory away.
    old.iter().for_each(|old| _ = chown(next, Some(old.uid()), Some(old.gid())));
    let mode = old.map_or(Permissions::from_mode(0o700), |old| old.permissions());
    fs::set_permissions(next, mode).map_err(|error| Error::io("set the mode of", next, error))
}
