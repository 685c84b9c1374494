//! Finding out whether the objects of some histories exist, without downloading their batches.

use std::collections::{BTreeMap, BTreeSet};

use chiplog_log::internal::Id;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;

use super::RemoteReader;
use crate::names::{self, TOPICS};
use crate::objects::REQUESTED_TOGETHER;
use crate::recorded::{Home, PartitionKey};
use crate::{Error, Objects, Result};

/// Stands for an object of a span, in far less memory than its path: the nonce, and whether it has the batches.
type Key = (Id, bool);

/// The objects that have yet to be seen.
#[derive(Default)]
struct Unseen {
    packs: BTreeSet<Path>,
    of_spans: BTreeSet<Key>,
    /// The topics in whose directories those spans lie.
    homes: BTreeSet<Id>,
}

/// For each partition that has any, one object that is missing, or a manifest that is damaged.
pub async fn find_losses(
    objects: &Objects,
    readers: &[RemoteReader],
) -> Result<BTreeMap<PartitionKey, Error>> {
    let (mut unseen, mut losses) = (Unseen::default(), BTreeMap::new());
    visit_objects(readers, &mut losses, |home, path| {
        match home {
            Home::Pack => _ = unseen.packs.insert(path.clone()),
            Home::Topic(topic) => {
                unseen.homes.insert(topic);
                unseen.of_spans.extend(key(path));
            }
        }
        Ok(())
    })
    .await?;
    unseen.look_for_packs(objects).await?;
    unseen.look_for_spans(objects).await?;
    if !unseen.packs.is_empty() || !unseen.of_spans.is_empty() {
        let check = |_, path: &Path| match unseen.includes(path) {
            true => Err(Error::Missing(objects.url_of(path))),
            false => Ok(()),
        };
        visit_objects(readers, &mut losses, check).await?;
    }
    Ok(losses)
}

impl Unseen {
    /// Few of the packs are needed, so they are not listed.
    async fn look_for_packs(&mut self, objects: &Objects) -> Result<()> {
        let look = |path: Path| async move { (objects.get_range(&path, 0..1).await, path) };
        let looks = stream::iter(self.packs.clone()).map(look);
        let mut looks = looks.buffer_unordered(REQUESTED_TOGETHER);
        while let Some((read, path)) = looks.next().await {
            if !read.as_ref().is_err_and(Error::is_loss) {
                read?;
                self.packs.remove(&path);
            }
        }
        Ok(())
    }

    /// For many topics, one listing takes fewer requests than one for each.
    async fn look_for_spans(&mut self, objects: &Objects) -> Result<()> {
        let listings = match self.homes.len() > REQUESTED_TOGETHER {
            true => vec![objects.list(TOPICS)],
            false => self.homes.iter().map(|&id| objects.list(&names::spans_of(id))).collect(),
        };
        let mut paths = stream::select_all(listings);
        while let Some(path) = paths.try_next().await? {
            key(&path).map(|key| self.of_spans.remove(&key));
        }
        Ok(())
    }

    fn includes(&self, path: &Path) -> bool {
        self.packs.contains(path) || key(path).is_some_and(|key| self.of_spans.contains(&key))
    }
}

fn key(path: &Path) -> Option<Key> {
    Some((names::parse_upload(path)?.nonce, path.extension() == Some("log")))
}

/// Adds to the `losses` the first that each partition has, or that `visit` finds in it.
async fn visit_objects(
    readers: &[RemoteReader],
    losses: &mut BTreeMap<PartitionKey, Error>,
    mut visit: impl FnMut(Home, &Path) -> Result<()>,
) -> Result<()> {
    let spans_of = |number: usize| async move {
        let (reader, mut spans) = (&readers[number], Vec::new());
        (reader.partition, reader.visit_spans(|id, _| spans.push(id)).await.map(|()| spans))
    };
    let mut all = stream::iter(0..readers.len()).map(spans_of).buffer_unordered(REQUESTED_TOGETHER);
    while let Some((partition, spans)) = all.next().await {
        let visit_span =
            |id| names::objects_of(partition.index, id).try_for_each(|path| visit(id.home, &path));
        match spans.and_then(|spans| spans.into_iter().try_for_each(visit_span)) {
            Err(loss) if loss.is_loss() => _ = losses.entry(partition).or_insert(loss),
            visited => visited?,
        }
    }
    Ok(())
}
