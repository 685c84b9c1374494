//! Timing a record from its producer to a consumer that is waiting for it.

use std::time::Instant;

use chiplog_client::{self as client, Client, Point, TIMEOUT, TopicDescription, offsets};
use chiplog_wire::messages::ProduceRequest;

use crate::connection::BlockingConnection;
use crate::consume::LoadFetcher;
use crate::pace::Timetable;
use crate::produce::check_acknowledged;
use crate::{Error, Limit, LoadReport, Result, Shape, jobs};

/// A load of single writes to partition 0, each timed until a fetch has brought it back.
#[derive(Clone, Debug)]
pub struct Deliver {
    /// Its batches.
    pub shape: Shape,
    /// 1, or -1 for all replicas.
    pub acks: i16,
    /// Writes a second.
    pub rate: f64,
}

impl Deliver {
    /// Fails if a record does not come back, or if someone else writes to the partition.
    pub async fn run(
        self,
        client: &mut Client,
        mut topic: TopicDescription,
        limit: &Limit,
    ) -> Result<LoadReport> {
        let ends = offsets::resolve(client, &mut topic, &[0], Point::End).await?;
        let leader = client.broker(topic.leader(0)?).await?;
        let writer = BlockingConnection::beside(leader)?;
        let mut fetcher = LoadFetcher::new(BlockingConnection::beside(leader)?, topic, 1 << 20);
        fetcher.wanted.push_back((0, *ends.get(&0).ok_or(client::Error::Unanswered)?..i64::MAX));
        jobs::run(vec![move |limit: &Limit| self.deliver(writer, fetcher, limit)], limit).await
    }

    fn deliver(
        &self,
        mut writer: BlockingConnection,
        mut fetcher: LoadFetcher,
        limit: &Limit,
    ) -> Result<LoadReport> {
        let mut frame = writer.encode(&self.shape.request(&fetcher.topic, &[0], self.acks)?)?;
        let (began, mut report) = (Instant::now(), LoadReport::default());
        let mut timetable = Timetable::new(began, self.rate, 1.0);
        fetcher.send_fetch()?;
        while limit.allows(began.elapsed()) {
            let since = match timetable.next(Instant::now()) {
                Ok(since) => since,
                Err(due) => {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    timetable.woke(Instant::now());
                    continue;
                }
            };
            limit.spend((self.shape.records * self.shape.record_bytes) as u64);
            writer.send(&mut frame, since)?;
            let expected = report.records + self.shape.records as u64;
            let mut arrived = since;
            while report.records < expected {
                let before = report.records;
                arrived = fetcher.receive(&mut report)?;
                fetcher.send_fetch()?;
                // If the broker rejected the write, report its error and not the missing records.
                if writer.in_flight() > 0
                    && (report.records > before || writer.has_response_by(arrived))
                {
                    writer.receive::<ProduceRequest, _>(|r, _| {
                        check_acknowledged(&r, 1, &fetcher.topic)
                    })??;
                }
                if report.records > expected
                    || (report.records < expected && arrived - since > TIMEOUT)
                {
                    let (subject, read) = (fetcher.topic.subject(0), report.records);
                    let reason = format!(
                        "{expected} records were written to {subject}, but {read} were read"
                    );
                    return Err(Error::Missing(reason));
                }
            }
            report.record_latency(arrived - since);
        }
        report.time = began.elapsed();
        report.bytes = report.records * self.shape.record_bytes as u64;
        Ok(report)
    }
}
