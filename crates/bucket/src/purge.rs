//! Removing every record of deleted topics at once, without waiting for the window.

use std::collections::BTreeSet;

use chiplog_log::internal::Id;
use futures_util::TryStreamExt;

use crate::{Catalog, Result, names, pack};

/// No restore point may name anything of these `topics` any more. A pack that cannot be read is an
/// error, but only once all else is gone.
pub async fn purge_records(catalog: &Catalog, topics: &BTreeSet<Id>) -> Result<()> {
    let objects = catalog.objects();
    for &topic in topics {
        let spans: Vec<_> = objects.list(&names::spans_of(topic)).try_collect().await?;
        objects.delete(&spans).await?;
    }
    let of_others = |topic, section| Vec::from_iter((!topics.contains(&topic)).then_some(section));
    pack::erase(catalog, |_| Some(of_others)).await?.pop().map_or(Ok(()), Err)
}
