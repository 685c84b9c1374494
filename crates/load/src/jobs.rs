//! Dividing a load among the topic's leaders, and running the parts side by side.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::thread;

use chiplog_client::{Client, Point, TopicDescription, offsets};

use crate::connection::BlockingConnection;
use crate::{Error, Limit, LoadReport, Result};

/// Opens `count` connections to each of the topic's leaders. Each comes with the partitions that its broker leads.
pub(crate) async fn connect_to_leaders(
    client: &mut Client,
    topic: &TopicDescription,
    count: usize,
) -> Result<Vec<(BlockingConnection, Vec<i32>)>> {
    let mut connections = Vec::new();
    for (leader, led) in topic.by_leader(topic.select(&[])?.into_iter().map(|at| (at, at)))? {
        let first = client.broker(leader).await?;
        for _ in 0..count {
            connections.push((BlockingConnection::beside(first)?, led.clone()));
        }
    }
    Ok(connections)
}

/// The offset of `point` in each of the topic's partitions. This waits for partitions that are new.
pub(crate) async fn resolve_all(
    client: &mut Client,
    topic: &mut TopicDescription,
    point: Point,
) -> Result<BTreeMap<i32, i64>> {
    let partitions = topic.select(&[])?;
    Ok(offsets::resolve(client, topic, &partitions, point).await?)
}

/// Runs each job on a thread of its own, and adds up their reports. If one fails, all stop.
pub(crate) async fn run<J>(jobs: Vec<J>, limit: &Limit) -> Result<LoadReport>
where
    J: FnOnce(&Limit) -> Result<LoadReport> + Send + 'static,
{
    let limit = limit.clone();
    let all = tokio::task::spawn_blocking(move || {
        thread::scope(|scope| {
            let start = |job: J| {
                let work = || job(&limit).inspect_err(|_| limit.stop());
                let thread = thread::Builder::new().spawn_scoped(scope, work);
                thread.inspect_err(|_| limit.stop()).map_err(Error::Thread)
            };
            let threads = jobs.into_iter().map(start).collect::<Result<Vec<_>>>()?;
            let reports =
                threads.into_iter().map(|t| t.join().unwrap_or_else(|p| resume_unwind(p)));
            reports.sum()
        })
    });
    all.await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
