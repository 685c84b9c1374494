//! Writing, as fast as the broker answers or at a fixed rate.

use std::time::Instant;

use super::line::{Frame, Line};
use super::pace::Pace;
use super::{Limit, Report, Shape};
use crate::client::{Client, Error, Point, Result, Retry, TIMEOUT, Topic, check};
use crate::messages::{ProduceRequest, ProduceResponse};

/// A load of writes. Each request has one batch for every partition that its broker leads.
#[derive(Clone, Copy, Debug)]
pub struct Produce {
    /// Its batches.
    pub shape: Shape,
    /// 1, or -1 for all replicas.
    pub acks: i16,
    /// How many connections each broker gets.
    pub connections: usize,
    /// How many requests a connection sends before it waits for a response.
    pub in_flight: usize,
    /// Requests a second, for all connections together. `None` is as many as the broker takes.
    pub rate: Option<f64>,
}

impl Produce {
    /// Fails unless every write is acknowledged, and the topic has grown by as much.
    pub async fn run(self, client: &mut Client, mut topic: Topic, limit: &Limit) -> Result<Report> {
        let before: i64 = client.resolve_all(&mut topic, Point::End).await?.values().sum();
        let lines = client.lines(&topic, self.connections).await?;
        let (count, mut jobs) = (lines.len() as f64, Vec::new());
        for (place, (line, led)) in lines.into_iter().enumerate() {
            let frame = line.encode(&self.shape.request(&topic, &led, self.acks)?)?;
            let (topic, phase) = (topic.clone(), place as f64 / count);
            jobs.push(move |limit: &Limit| {
                let pace = self.rate.map(|rate| Pace::new(Instant::now(), rate / count, phase));
                self.write(line, frame, led.len(), &topic, pace, limit)
            });
        }
        let report = super::run(jobs, limit).await?;

        // With `acks=1`, followers may have yet to catch up.
        let mut retry = Retry::within(TIMEOUT);
        loop {
            let after: i64 = client.resolve_all(&mut topic, Point::End).await?.values().sum();
            let (grown, written) = (after - before, report.records);
            if grown >= written as i64 {
                return Ok(report);
            }
            let name = topic.name.as_str();
            let reason = format!("{written} records were acknowledged, but {name} grew by {grown}");
            if !retry.pause().await {
                return Err(Error::Missing(reason));
            }
        }
    }

    fn write(
        &self,
        mut line: Line,
        mut frame: Frame,
        batches: usize,
        topic: &Topic,
        mut pace: Option<Pace>,
        limit: &Limit,
    ) -> Result<Report> {
        let records = (batches * self.shape.records) as u64;
        let bytes = records * self.shape.record_bytes as u64;
        let (began, mut report) = (Instant::now(), Report::default());
        loop {
            let now = Instant::now();
            // Many unread responses would fill the socket, and the broker would stop reading.
            let may_send = line.in_flight() < self.in_flight
                && !(line.in_flight() >= 16 && line.has_response_by(now));
            if may_send && limit.allows(now - began) {
                match pace.as_mut().map_or(Ok(now), |pace| pace.next(now)) {
                    Ok(since) => {
                        limit.spend(bytes);
                        line.send(&mut frame, since)?;
                        continue;
                    }
                    Err(due) if !line.has_response_by(due) => {
                        pace.iter_mut().for_each(|pace| pace.woke(Instant::now()));
                        continue;
                    }
                    Err(_) => {}
                }
            } else if line.in_flight() == 0 {
                break;
            }
            line.receive::<ProduceRequest, _>(|response, latency| {
                report.note(latency);
                check_acknowledged(&response, batches, topic)
            })?;
        }
        let requests = report.requests();
        (report.records, report.bytes) = (requests * records, requests * bytes);
        (report.time, report.wire_bytes) = (began.elapsed(), requests * frame.size() as u64);
        Ok(report)
    }
}

pub(super) fn check_acknowledged(
    response: &ProduceResponse,
    batches: usize,
    topic: &Topic,
) -> Result<()> {
    let answers = || response.responses.iter().flat_map(|topic| &topic.partition_responses);
    for answer in answers() {
        check(answer.error_code, answer.error_message.as_ref(), || topic.subject(answer.index))?;
    }
    if answers().count() == batches { Ok(()) } else { Err(Error::Unanswered) }
}
