//! Refusing to begin a data directory under the mount point of a disk that is not mounted.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::shown;
use crate::{Error, Result, layout};

/// Fails if `dir` has no data, and `/etc/fstab` puts it on a file system that is not mounted.
pub(super) fn check_if_new(dir: &Path) -> Result<()> {
    let tables = ["/etc/fstab", "/proc/self/mounts"].map(fs::read_to_string);
    let ([Ok(wanted), Ok(mounted)], false) = (tables, dir.join(layout::META).exists()) else {
        return Ok(());
    };
    unmounted_above(dir, &wanted, &mounted).map_or(Ok(()), |point| {
        let reason = format!(
            "it has no data, and {} is in /etc/fstab but is not mounted; mount it",
            shown(&point)
        );
        Err(Error::malformed(dir, reason))
    })
}

fn unmounted_above(dir: &Path, wanted: &str, mounted: &str) -> Option<PathBuf> {
    let real = dir.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(dir.strip_prefix(existing).ok()?))
    })?;
    let innermost = |table| {
        let resolved = mount_points(table).map(|point| point.canonicalize().unwrap_or(point));
        resolved.filter(|point| real.starts_with(point)).max()
    };
    let mounted = mount_points(mounted).filter(|point| real.starts_with(point)).max();
    innermost(wanted).filter(|point| point.parent().is_some() && Some(point) > mounted.as_ref())
}

fn mount_points(table: &str) -> impl Iterator<Item = PathBuf> {
    let entries = table.lines().filter(|line| !line.trim_start().starts_with('#'));
    let points = entries.filter_map(|line| line.split_whitespace().nth(1));
    points.filter(|point| point.starts_with('/')).map(|point| point.replace("\\040", " ").into())
}

#[test]
fn only_a_mount_point_above_the_directory_counts() {
    let wanted = "UUID=1 / ext4\n# UUID=2 /no/old xfs\nUUID=3 none swap\n\nUUID=4\t/no/disk\\040a/ xfs\nUUID=5 /no/b xfs";
    let mounted = "/dev/a / ext4\n/dev/c /no/b xfs\ntmpfs /no/disk\\040a/own tmpfs";
    let found = |dir: &str| unmounted_above(dir.as_ref(), wanted, mounted);
    assert_eq!(found("/no/disk a/chiplog"), Some("/no/disk a".into()));
    let others = ["/no/b/chiplog", "/no/old/chiplog", "/no/disk ab", "/no/disk a/own/x", "/no"];
    assert_eq!(others.map(found), [const { None }; 5]);
}
