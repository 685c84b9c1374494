//! Having the node that makes the restore points purge the topics that the metadata names.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::Error;
use chiplog_cluster::restore::purge;
use chiplog_log::internal::Id;
use tokio::time::sleep;

use super::points::RestorePoints;
use crate::tiering::Work;

const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(5)];

pub(crate) async fn run_purges(points: Arc<RestorePoints>) {
    let (mut changes, mut pause) = (points.metadata.changes(), PAUSES[0]);
    let mut seen = None;
    loop {
        points.tiering.await_ownership().await;
        let all = points.metadata.load().metadata.restorable.clone();
        let is_new = points.is_maker() && seen.as_ref().is_none_or(|seen| !all.ptr_eq(seen));
        let purging = all.iter().take_while(|_| is_new).filter(|(_, topic)| topic.is_purging);
        let topics = BTreeSet::from_iter(purging.map(|(&id, _)| id));
        if topics.is_empty() {
            points.tiering.report(Work::Purge, None);
            seen = points.is_maker().then_some(all);
            let _ = changes.changed().await;
        } else if let Err(reason) = purge_now(&points, topics).await {
            let failure = Error::Refused(format!("cannot purge a topic: {reason}"));
            points.tiering.report(Work::Purge, Some(&failure));
            sleep(pause).await;
            pause = PAUSES[1].min(2 * pause);
        } else {
            pause = PAUSES[0];
        }
    }
}

async fn purge_now(points: &RestorePoints, topics: BTreeSet<Id>) -> Result<(), String> {
    points.make_here(false).await?;
    let tiering = &points.tiering;
    let claims = tiering.claims();
    let purged = purge(&tiering.registry, &tiering.catalog, &claims, topics).await;
    purged.map_err(|error| error.to_string())
}
