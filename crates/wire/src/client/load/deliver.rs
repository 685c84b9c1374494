//! Timing a record from its producer to a consumer that is waiting for it.

use std::time::Instant;

use super::consume::Reader;
use super::line::Line;
use super::pace::Pace;
use super::produce::check_acknowledged;
use super::{Limit, Report, Shape};
use crate::client::{Client, Error, Point, Result, TIMEOUT, Topic};
use crate::messages::ProduceRequest;

/// A load of single writes to partition 0, each timed until a fetch has brought it back.
#[derive(Clone, Copy, Debug)]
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
    pub async fn run(self, client: &mut Client, mut topic: Topic, limit: &Limit) -> Result<Report> {
        let ends = client.resolve(&mut topic, &[0], Point::End).await?;
        let leader = client.broker(topic.leader(0)?).await?;
        let writer = Line::beside(leader)?;
        let mut reader = Reader::new(Line::beside(leader)?, topic, 1 << 20);
        reader.wanted.push_back((0, *ends.get(&0).ok_or(Error::Unanswered)?..i64::MAX));
        super::run(vec![move |limit: &Limit| self.deliver(writer, reader, limit)], limit).await
    }

    fn deliver(&self, mut writer: Line, mut reader: Reader, limit: &Limit) -> Result<Report> {
        let mut frame = writer.encode(&self.shape.request(&reader.topic, &[0], self.acks)?)?;
        let (began, mut report) = (Instant::now(), Report::default());
        let mut pace = Pace::new(began, self.rate, 1.0);
        reader.ask()?;
        while limit.allows(began.elapsed()) {
            let since = match pace.next(Instant::now()) {
                Ok(since) => since,
                Err(due) => {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    pace.woke(Instant::now());
                    continue;
                }
            };
            limit.spend((self.shape.records * self.shape.record_bytes) as u64);
            writer.send(&mut frame, since)?;
            let expected = report.records + self.shape.records as u64;
            let mut arrived = since;
            while report.records < expected {
                let before = report.records;
                arrived = reader.take(&mut report)?;
                reader.ask()?;
                // If the write was refused, that is the thing to tell.
                if writer.in_flight() > 0
                    && (report.records > before || writer.has_response_by(arrived))
                {
                    writer.receive::<ProduceRequest, _>(|r, _| {
                        check_acknowledged(&r, 1, &reader.topic)
                    })?;
                }
                if report.records > expected
                    || (report.records < expected && arrived - since > TIMEOUT)
                {
                    let (subject, read) = (reader.topic.subject(0), report.records);
                    let reason = format!(
                        "{expected} records were written to {subject}, but {read} were read"
                    );
                    return Err(Error::Missing(reason));
                }
            }
            report.note(arrived - since);
        }
        report.time = began.elapsed();
        report.bytes = report.records * self.shape.record_bytes as u64;
        Ok(report)
    }
}
