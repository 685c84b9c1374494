//! Removing every record of deleted topics at once, without waiting for the window.

use std::collections::BTreeSet;

use chiplog_log::internal::Id;
use futures_util::TryStreamExt;

use crate::names::{self, PACKS};
use crate::{Error, Objects, Result, pack};

/// Each is in memory meanwhile.
const PACKS_TOGETHER: usize = 4;

/// No restore point may name anything of these `topics` any more.
pub async fn purge_records(objects: &Objects, topics: &BTreeSet<Id>) -> Result<()> {
    let packs: Vec<_> = objects.list_with_sizes(PACKS).try_collect().await?;
    let packs = packs.into_iter().filter(|(path, _)| names::parse_upload(path).is_some()).map(Ok);
    let erase = |pack| async move {
        match pack::erase(objects, pack, topics).await {
            // A sweep was quicker.
            Err(Error::Missing(_)) => Ok(()),
            erased => erased,
        }
    };
    let packs = futures_util::stream::iter(Vec::from_iter(packs));
    packs.try_for_each_concurrent(PACKS_TOGETHER, erase).await?;
    for &topic in topics {
        let spans: Vec<_> = objects.list(&names::spans_of(topic)).try_collect().await?;
        objects.delete(&spans).await?;
    }
    Ok(())
}
