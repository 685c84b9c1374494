//! Making sure that the objects of some histories exist, without downloading their batches.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::RemoteReader;
use crate::names;
use crate::objects::REQUESTED_TOGETHER;
use crate::recorded::Home;
use crate::{Error, Objects, Result};

/// Fails with the first object that is missing, or with a manifest that is damaged.
pub async fn check_presence(objects: &Objects, readers: Vec<RemoteReader>) -> Result<()> {
    let mut needed = BTreeMap::<_, BTreeSet<_>>::new();
    let mut all = stream::iter(readers).map(objects_of).buffer_unordered(REQUESTED_TOGETHER);
    while let Some(objects) = all.try_next().await? {
        objects
            .into_iter()
            .for_each(|(home, path)| _ = needed.entry(home).or_default().insert(path));
    }
    // Few of the packs are needed, so they are not listed.
    let packs = stream::iter(needed.remove(&Home::Pack).unwrap_or_default()).map(Ok);
    let look = |path| async move { objects.get_range(&path, 0..1).await.map(drop) };
    packs.try_for_each_concurrent(REQUESTED_TOGETHER, look).await?;
    let topics = stream::iter(needed).map(Ok);
    let list = |(home, mut paths): (_, BTreeSet<Path>)| async move {
        let Home::Topic(topic) = home else { return Ok(()) };
        let mut listing = objects.list(&names::spans_of(topic));
        while let Some(path) = listing.try_next().await? {
            paths.remove(&path);
        }
        paths.first().map_or(Ok(()), |path| Err(Error::Missing(objects.url_of(path))))
    };
    topics.try_for_each_concurrent(REQUESTED_TOGETHER, list).await
}

async fn objects_of(reader: RemoteReader) -> Result<Vec<(Home, Path)>> {
    let (index, mut all) = (reader.partition.index, Vec::new());
    reader
        .visit_spans(|id| all.extend(names::objects_of(index, id).map(|it| (id.home, it))))
        .await?;
    Ok(all)
}
