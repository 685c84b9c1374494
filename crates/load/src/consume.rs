//! Reading what a topic holds, as fast as the broker sends it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use chiplog_client::{self as client, Client, Point, TopicDescription, check};
use chiplog_record::{Batch, Batches, OffsetExt};
use chiplog_wire::messages::{FetchRequest, FetchResponse};

use crate::connection::BlockingConnection;
use crate::jobs::{self, connect_to_leaders, resolve_all};
use crate::{Error, Limit, LoadReport, Result};

/// A load of reads. Each consumer reads the whole topic, and checks the order of its batches. Their
/// CRCs cost as much as receiving them, so only the first consumer's first pass checks those.
#[derive(Clone, Copy, Debug)]
pub struct Consume {
    /// How many consumers there are.
    pub consumers: usize,
    /// The most that one request asks for.
    pub fetch_bytes: i32,
    /// Where they begin. They read up to where the topic ends when the load starts.
    pub from: Point,
    /// Whether they begin again there, until the limit ends the load.
    pub repeats: bool,
}

impl Consume {
    /// Fails on a batch that is damaged or out of order.
    pub async fn run(
        self,
        client: &mut Client,
        mut topic: TopicDescription,
        limit: &Limit,
    ) -> Result<LoadReport> {
        let starts = resolve_all(client, &mut topic, self.from).await?;
        let ends = resolve_all(client, &mut topic, Point::End).await?;
        let mut jobs = Vec::new();
        for (place, (connection, led)) in
            connect_to_leaders(client, &topic, self.consumers).await?.into_iter().enumerate()
        {
            let range = |index: &i32| Some((*index, *starts.get(index)?..*ends.get(index)?));
            let whole: Vec<_> =
                led.iter().filter_map(range).filter(|(_, r)| !r.is_empty()).collect();
            let mut fetcher = LoadFetcher::new(connection, topic.clone(), self.fetch_bytes);
            jobs.push(move |limit: &Limit| {
                let (began, mut report) = (Instant::now(), LoadReport::default());
                fetcher.verifies = place % self.consumers == 0;
                fetcher.wanted.extend(whole.iter().cloned());
                while !fetcher.wanted.is_empty() && limit.allows(began.elapsed()) {
                    let before = report.bytes;
                    let asked = Instant::now();
                    fetcher.send_fetch()?;
                    let arrived = fetcher.receive(&mut report)?;
                    report.record_latency(arrived - asked);
                    limit.spend(report.bytes - before);
                    if self.repeats && fetcher.wanted.is_empty() {
                        fetcher.verifies = false;
                        fetcher.wanted.extend(whole.iter().cloned());
                    }
                }
                report.time = began.elapsed();
                Ok(report)
            });
        }
        jobs::run(jobs, limit).await
    }
}

/// What is left to read of each partition, in the order in which they are asked for.
type Wanted = VecDeque<(i32, Range<i64>)>;

pub(crate) struct LoadFetcher {
    connection: BlockingConnection,
    pub topic: TopicDescription,
    pub wanted: Wanted,
    fetch_bytes: i32,
    verifies: bool,
}

impl LoadFetcher {
    pub fn new(connection: BlockingConnection, topic: TopicDescription, fetch_bytes: i32) -> Self {
        Self { connection, topic, wanted: Wanted::new(), fetch_bytes, verifies: true }
    }

    /// Sends a fetch. The partitions take turns to come first, so that none is starved.
    pub fn send_fetch(&mut self) -> Result<()> {
        self.wanted.rotate_left(1);
        let offsets = self.wanted.iter().map(|(index, range)| (*index, range.start));
        let request =
            self.topic.fetch_request(offsets, self.fetch_bytes).with_max_bytes(self.fetch_bytes);
        Ok(self.connection.send(&mut self.connection.encode(&request)?, Instant::now())?)
    }

    /// Receives the response, and returns when it arrived.
    pub fn receive(&mut self, report: &mut LoadReport) -> Result<Instant> {
        self.connection.receive::<FetchRequest, _>(|response, _| {
            let arrived = Instant::now();
            count_batches(&mut self.wanted, &self.topic, &response, self.verifies, report)
                .map(|()| arrived)
        })?
    }
}

/// Checks and counts the batches of `response`, and moves past them.
fn count_batches(
    wanted: &mut Wanted,
    topic: &TopicDescription,
    response: &FetchResponse,
    verifies: bool,
    report: &mut LoadReport,
) -> Result<()> {
    check(response.error_code, None, || format!("topic {}", topic.name.as_str()))?;
    let mut asked = wanted.iter_mut();
    for answer in response.responses.iter().flat_map(|topic| &topic.partitions) {
        let subject = || topic.subject(answer.partition_index);
        check(answer.error_code, None, subject)?;
        let found = asked.find(|(index, _)| *index == answer.partition_index);
        let (_, range) = found.ok_or(client::Error::Unanswered)?;
        for batch in Batches(answer.records.as_deref().unwrap_or_default()) {
            let verify = |batch: &Batch<'_>| if verifies { batch.verify() } else { Ok(()) };
            let header = match batch.and_then(|batch| verify(&batch).map(|()| batch.header)) {
                // Kafka cuts its reply at the byte limit, in the middle of a batch.
                Err(chiplog_record::Error::Incomplete) => break,
                Err(fault) => return Err(client::Error::Batch { subject: subject(), fault }.into()),
                Ok(header) if header.base_offset.raw() >= range.end => {
                    range.start = range.end;
                    break;
                }
                Ok(header) => header,
            };
            if header.last_offset.raw() < range.start {
                let (got, wanted) = (header.last_offset, range.start);
                let reason = format!(
                    "{} returned offset {got}, but offset {wanted} was requested",
                    subject()
                );
                return Err(Error::Missing(reason));
            }
            range.start = header.next_offset().raw();
            report.records += if header.control { 0 } else { header.count as u64 };
            report.bytes += header.size as u64;
        }
    }
    wanted.retain(|(_, range)| !range.is_empty());
    report.wire_bytes = report.bytes;
    Ok(())
}
