//! Deleting the files of segments that have left a log.

use std::sync::Arc;
use std::time::Duration;

use crate::error::if_found;
use crate::segment::{Home, Segment};
use crate::{Offset, Result, layout};

/// Renames the files of segments that have left the log, durably, and unlinks them later. The
/// snapshot named `spared` stays, because another segment will have that base.
pub(super) fn discard(
    home: &Home,
    segments: &[Arc<Segment>],
    spared: Option<Offset>,
) -> Result<()> {
    let (env, dir) = (&home.env, &home.dir);
    let mut renamed = Vec::new();
    let mut rename = |base, extension| {
        let path = layout::file(dir, base, extension);
        let deleted = path.with_added_extension(layout::DELETED);
        if_found(env.disk.rename(&path, &deleted))
            .map(|found| renamed.extend(found.map(|()| deleted)))
    };
    let result = segments.iter().try_for_each(|segment| {
        let snapshot = (Some(segment.base) != spared).then_some(layout::SNAPSHOT);
        let mut extensions = [layout::LOG].into_iter().chain(layout::INDEXES).chain(snapshot);
        extensions.try_for_each(|extension| rename(segment.base, extension))
    });
    let delay = if env.space.is_full() { Duration::ZERO } else { home.config.load().delete_delay };
    env.deletions.add(env.now().plus(delay), renamed);
    result.and_then(|()| env.disk.sync_dir(dir))
}
