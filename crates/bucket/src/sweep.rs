//! Deleting the objects that nothing names.
//!
//! A span is *dead* if no manifest names it, and its upload can no longer be recorded. Each sweep
//! writes a list of the dead spans. A later sweep deletes those that are still dead, once the list
//! is old enough. So what was deleted by mistake stays for a while, and no deletion rests on the
//! dates that the store reports.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use chiplog_record::crc32c;
use futures_util::TryStreamExt;
use object_store::path::Path;

use crate::claims::{Claims, Registry};
use crate::names::{self, CONDEMNED, PROBES, TOPICS};
use crate::objects::DELETED_TOGETHER;
use crate::reader::RemoteReader;
use crate::recorded::{OwnershipChange, PartitionKey};
use crate::{Catalog, Error, Result};

/// Sweeps a cluster's prefix. Sweeps must be further apart than an upload takes, because each
/// gives up the uploads that began before the previous one.
pub struct Sweeper<'a> {
    /// Where the manifests are read.
    pub catalog: &'a Arc<Catalog>,
    /// Each sweep begins with a new claim.
    pub claims: &'a Claims,
    /// How long a span stays after it was found dead.
    pub delay: Duration,
}

/// What a sweep did.
#[derive(Clone, Debug, Default)]
pub struct Swept {
    /// The objects of spans that it deleted.
    pub deleted: usize,
    /// The dead spans that it left for a later sweep.
    pub condemned: usize,
    /// One for each partition whose manifest cannot be read. Nothing of such a partition is dead.
    pub failures: Vec<Error>,
}

/// What must not be deleted.
#[derive(Default)]
struct Named {
    spans: BTreeSet<Id>,
    partitions: BTreeSet<PartitionKey>,
}

impl Sweeper<'_> {
    /// Sweeps once. `now` is the time by which the cluster judges age.
    pub async fn sweep(&self, registry: &impl Registry, now: Timestamp) -> Result<Swept> {
        let (objects, mut swept) = (self.catalog.objects(), Swept::default());
        let serial = self.claims.renew(registry).await?.serial();
        registry.commit(OwnershipChange::BeginSweep { serial }).await?;
        // From here on, no manifest can come to name an older upload that none names now.
        let oldest_upload = registry.ownership().await?.oldest_upload;
        let found_at = now.max(self.claims.platform.time());
        let named = self.named(registry, &mut swept.failures).await;

        let old_lists = self.old_objects(CONDEMNED, now).await?;
        let condemned = match old_lists.last() {
            Some(newest) => decode(&objects.get(newest).await?),
            None => BTreeSet::new(),
        };
        let (mut listing, mut dead, mut due) = (objects.list(TOPICS), BTreeSet::new(), Vec::new());
        while let Some(path) = listing.try_next().await? {
            let Some((partition, serial, nonce)) = names::parse_span(&path) else { continue };
            let is_named = named.spans.contains(&nonce) || named.partitions.contains(&partition);
            if is_named || serial >= oldest_upload {
                continue;
            } else if !condemned.contains(&nonce) {
                dead.insert(nonce);
                continue;
            }
            swept.deleted += 1;
            due.push(path);
            if due.len() == DELETED_TOGETHER {
                objects.delete(&std::mem::take(&mut due)).await?;
            }
        }
        objects.delete(&due).await?;
        if !dead.is_empty() {
            let path = names::dated(CONDEMNED, found_at, self.claims.platform.random());
            objects.put(&path, encode(&dead).into()).await?;
        }
        objects.delete(&[old_lists, self.old_objects(PROBES, now).await?].concat()).await?;
        Ok(Swept { condemned: dead.len(), ..swept })
    }

    async fn named(&self, registry: &impl Registry, failures: &mut Vec<Error>) -> Named {
        let mut named = Named::default();
        for (partition, log) in registry.remote_logs() {
            let Some(reader) = RemoteReader::new(self.catalog, partition, &log) else { continue };
            match reader.named_spans().await {
                Ok(spans) => named.spans.extend(spans),
                Err(error) => {
                    named.partitions.insert(partition);
                    failures.push(error);
                }
            }
        }
        named
    }

    /// The objects in `directory` that were made at least the delay ago, oldest first.
    async fn old_objects(&self, directory: &str, now: Timestamp) -> Result<Vec<Path>> {
        let mut paths: Vec<_> = self.catalog.objects().list(directory).try_collect().await?;
        paths.retain(|path| names::parse_date(path).is_some_and(|t| t.plus(self.delay) <= now));
        paths.sort_by_key(names::parse_date);
        Ok(paths)
    }
}

/// A CRC-32C of the rest, and then the nonces.
fn encode(nonces: &BTreeSet<Id>) -> Vec<u8> {
    let bytes = Vec::from_iter(nonces.iter().flat_map(|nonce| nonce.0));
    [&crc32c(&bytes).to_be_bytes()[..], &bytes].concat()
}

/// A damaged list condemns nothing. Its spans are found dead again, and only stay longer.
fn decode(bytes: &[u8]) -> BTreeSet<Id> {
    let intact =
        bytes.split_first_chunk().filter(|(crc, rest)| crc32c(rest).to_be_bytes() == **crc);
    intact.into_iter().flat_map(|(_, rest)| rest.as_chunks().0).copied().map(Id).collect()
}
