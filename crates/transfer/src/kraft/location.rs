//! Where Kafka's metadata log is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chiplog_log::internal::transfer::{Directory, KRAFT};

use crate::{Error, Result, failed};

/// The directory of the metadata log. It is in `dir`, unless `given` names it or its parent.
pub(crate) fn find(dir: &Path, given: Option<&Path>) -> Result<PathBuf> {
    let parent = given.unwrap_or(dir);
    let found = if parent.ends_with(KRAFT) { parent.into() } else { parent.join(KRAFT) };
    found.is_dir().then_some(found).ok_or_else(|| {
        Error::Refused(format!(
            "{parent:?} does not contain Kafka's metadata log, {KRAFT}; pass --metadata-dir with the directory that contains it"
        ))
    })
}

/// Opens the directory that `log` is in, if that is another of Kafka's. Fails if it is of another cluster.
pub(crate) fn hold(
    directory: &Directory,
    log: &Path,
    open: fn(&Path) -> chiplog_log::Result<Directory>,
) -> Result<Option<Directory>> {
    let find = |path: &Path| path.canonicalize().map_err(failed("find", path));
    let parent = find(std::path::absolute(log).unwrap_or_default().parent().unwrap_or(log))?;
    if parent == find(directory.path())? || !parent.join("meta.properties").exists() {
        return Ok(None);
    }
    let other = open(&parent)?;
    let (ours, its) = (directory.cluster_id(), other.cluster_id());
    if ours != its {
        return Err(Error::Refused(format!(
            "{parent:?} belongs to cluster {its}, but {:?} belongs to cluster {ours}; pass --metadata-dir with a directory of cluster {ours}",
            directory.path()
        )));
    }
    Ok(Some(other))
}

/// The log's segments and snapshots, with their sizes.
pub(crate) fn files(dir: &Path) -> Result<BTreeMap<String, u64>> {
    let list = || -> std::io::Result<_> {
        let mut files = BTreeMap::new();
        for entry in dir.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.ends_with(".log") || name.ends_with(".checkpoint") {
                files.insert(name, entry.metadata()?.len());
            }
        }
        Ok(files)
    };
    Ok(list().map_err(failed("list", dir))?)
}
