//! Removing every record of deleted topics at once, without waiting for the window.

use std::collections::BTreeSet;

use chiplog_log::internal::Id;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::names::{self, PACKS};
use crate::{Error, Objects, Result, pack};

/// Each is in memory meanwhile.
const PACKS_TOGETHER: usize = 4;

/// No restore point may name anything of these `topics` any more. A pack that cannot be read is an
/// error, but only once all else is gone.
pub async fn purge_records(objects: &Objects, topics: &BTreeSet<Id>) -> Result<()> {
    for &topic in topics {
        let spans: Vec<_> = objects.list(&names::spans_of(topic)).try_collect().await?;
        objects.delete(&spans).await?;
    }
    let mut packs: Vec<_> =
        objects.describe(PACKS).map_ok(|pack| (pack.location, pack.size)).try_collect().await?;
    packs.retain(|(path, _)| names::parse_upload(path).is_some());
    let erasures = stream::iter(packs).map(|pack| pack::erase(objects, pack, topics));
    let (mut erasures, mut outcome) = (erasures.buffer_unordered(PACKS_TOGETHER), Ok(()));
    while let Some(erased) = erasures.next().await {
        match erased {
            // A sweep was quicker.
            Err(Error::Missing(_)) => {}
            Err(Error::Damaged(_)) => outcome = erased,
            erased => erased?,
        }
    }
    outcome
}
