//! Loads for measuring a broker.
//!
//! They are to cost less than the broker does. So a request is encoded once and sent many times,
//! and each connection has a thread and a blocking socket, whose waits are finer than a runtime's timers.

mod batch;
mod consume;
mod deliver;
mod line;
mod pace;
mod produce;
mod report;

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::thread;

pub use self::batch::Shape;
pub use self::consume::Consume;
pub use self::deliver::Deliver;
use self::line::Line;
pub use self::pace::Limit;
pub use self::produce::Produce;
pub use self::report::Report;
use super::{Client, Error, Point, Result, Topic};

impl Client {
    /// `count` lines to each of the topic's leaders, each with the partitions that it leads.
    async fn lines(&mut self, topic: &Topic, count: usize) -> Result<Vec<(Line, Vec<i32>)>> {
        let mut lines = Vec::new();
        for (leader, led) in topic.by_leader(topic.select(&[])?.into_iter().map(|at| (at, at)))? {
            let connection = self.broker(leader).await?;
            for _ in 0..count {
                lines.push((Line::beside(connection)?, led.clone()));
            }
        }
        Ok(lines)
    }

    /// Where each of the topic's partitions has `point`. This waits for those that are new.
    async fn resolve_all(&mut self, topic: &mut Topic, point: Point) -> Result<BTreeMap<i32, i64>> {
        let partitions = topic.select(&[])?;
        self.resolve(topic, &partitions, point).await
    }
}

/// Runs each job on a thread of its own, and adds up their reports. If one fails, all stop.
async fn run<J>(jobs: Vec<J>, limit: &Limit) -> Result<Report>
where
    J: FnOnce(&Limit) -> Result<Report> + Send + 'static,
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
