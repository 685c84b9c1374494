//! Making sure now and then that the objects of the newest restore point still exist. Later points
//! build on them, so one that is lost would otherwise spoil those too.

use std::sync::Arc;

use chiplog_bucket::Error;
use chiplog_cluster::points::audit;
use tokio::time::sleep;

use super::points::RestorePoints;
use crate::tiering::Work;

pub(crate) async fn run_audits(points: Arc<RestorePoints>) {
    let tiering = &points.tiering;
    loop {
        sleep(points.settings.bucket.sweep_interval).await;
        tiering.await_ownership().await;
        let losses = match points.is_maker() {
            true => audit(&tiering.registry, &tiering.catalog).await,
            false => Ok(Default::default()),
        };
        match losses {
            Ok(losses) => {
                tiering.report(Work::Audit, losses.values().next());
                points.spoiled.lock().extend(losses.into_keys());
            }
            Err(Error::Unrecorded(_)) => {}
            Err(error) => tiering.report(Work::Audit, Some(&error)),
        }
    }
}
