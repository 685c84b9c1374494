//! Writing, as fast as the broker answers or at a fixed rate.

use std::time::Instant;

use chiplog_client::{self as client, Client, Point, Retry, TIMEOUT, TopicDescription, check};
use chiplog_wire::messages::{ProduceRequest, ProduceResponse};

use crate::connection::{BlockingConnection, EncodedRequest};
use crate::jobs::{self, connect_to_leaders, resolve_all};
use crate::pace::Timetable;
use crate::{Error, Limit, LoadReport, Result, Shape};

/// A load of writes. Each request has one batch for every partition that its broker leads.
#[derive(Clone, Debug)]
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
    pub async fn run(
        self,
        client: &mut Client,
        mut topic: TopicDescription,
        limit: &Limit,
    ) -> Result<LoadReport> {
        let before: i64 = resolve_all(client, &mut topic, Point::End).await?.values().sum();
        let connections = connect_to_leaders(client, &topic, self.connections).await?;
        let (count, mut jobs) = (connections.len() as f64, Vec::new());
        for (place, (connection, led)) in connections.into_iter().enumerate() {
            let frame = connection.encode(&self.shape.request(&topic, &led, self.acks)?)?;
            let (load, topic, phase) = (self.clone(), topic.clone(), place as f64 / count);
            jobs.push(move |limit: &Limit| {
                let timetable =
                    load.rate.map(|rate| Timetable::new(Instant::now(), rate / count, phase));
                load.write(connection, frame, led.len(), &topic, timetable, limit)
            });
        }
        let report = jobs::run(jobs, limit).await?;

        // With `acks=1`, followers may have yet to catch up.
        let mut retry = Retry::within(TIMEOUT);
        loop {
            let after: i64 = resolve_all(client, &mut topic, Point::End).await?.values().sum();
            let (grown, written) = (after - before, report.records);
            if grown >= written as i64 {
                return Ok(report);
            }
            let name = topic.name.as_str();
            let reason = format!(
                "{written} records were acknowledged, but topic {name} grew by only {grown}"
            );
            if !retry.pause().await {
                return Err(Error::Missing(reason));
            }
        }
    }

    fn write(
        &self,
        mut connection: BlockingConnection,
        mut frame: EncodedRequest,
        batches: usize,
        topic: &TopicDescription,
        mut timetable: Option<Timetable>,
        limit: &Limit,
    ) -> Result<LoadReport> {
        let records = (batches * self.shape.records) as u64;
        let bytes = records * self.shape.record_bytes as u64;
        let (began, mut report) = (Instant::now(), LoadReport::default());
        loop {
            let now = Instant::now();
            // Many unread responses would fill the socket, and the broker would stop reading.
            let may_send = connection.in_flight() < self.in_flight
                && !(connection.in_flight() >= 16 && connection.has_response_by(now));
            if may_send && limit.allows(now - began) {
                match timetable.as_mut().map_or(Ok(now), |timetable| timetable.next(now)) {
                    Ok(since) => {
                        limit.spend(bytes);
                        connection.send(&mut frame, since)?;
                        continue;
                    }
                    Err(due) if !connection.has_response_by(due) => {
                        timetable.iter_mut().for_each(|timetable| timetable.woke(Instant::now()));
                        continue;
                    }
                    Err(_) => {}
                }
            } else if connection.in_flight() == 0 {
                break;
            }
            connection.receive::<ProduceRequest, _>(|response, latency| {
                report.record_latency(latency);
                check_acknowledged(&response, batches, topic)
            })??;
        }
        let requests = report.requests();
        (report.records, report.bytes) = (requests * records, requests * bytes);
        (report.time, report.wire_bytes) = (began.elapsed(), requests * frame.size() as u64);
        Ok(report)
    }
}

pub(crate) fn check_acknowledged(
    response: &ProduceResponse,
    batches: usize,
    topic: &TopicDescription,
) -> Result<()> {
    let answers = || response.responses.iter().flat_map(|topic| &topic.partition_responses);
    for answer in answers() {
        check(answer.error_code, answer.error_message.as_ref(), || topic.subject(answer.index))?;
    }
    if answers().count() == batches { Ok(()) } else { Err(client::Error::Unanswered.into()) }
}
