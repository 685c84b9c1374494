//! `chiplog bench`.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use chiplog_client::{self as client, Client, NewTopic, Point, TopicDescription, admin};
use chiplog_load::{Consume, Deliver, Limit, LoadReport, Produce, Shape};
use chiplog_record::Codec;
use chiplog_wire::Code;
use clap::value_parser;
use serde_json::json;

use super::output::{Output, counted, say};
use super::{CliError, Remote, Result, units};

const DEFAULT_TIME: Duration = Duration::from_secs(10);
/// Kafka's limit for a request, which also keeps a load's memory in bounds.
const LARGEST_REQUEST: usize = 100 << 20;
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

#[derive(clap::Args)]
pub struct BenchArgs {
    #[command(subcommand)]
    command: BenchCommand,
    /// Stop after this time [default: 10s, unless --size is given or a topic is read once]
    #[arg(short, long, global = true, value_name = "SPAN", value_parser = units::span)]
    duration: Option<Duration>,
    /// Stop after this amount of data
    #[arg(long, global = true, value_name = "SIZE", value_parser = units::size)]
    size: Option<usize>,
    /// Print the results as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum BenchCommand {
    /// Produce as fast as the broker responds, or at a fixed rate
    Produce {
        #[command(flatten)]
        writes: BenchWriteArgs,
        /// The number of partitions for a new topic. Each request has one batch for each partition [default: 8]
        #[arg(short, long, value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The total size of the values in each batch, before compression. A batch has at least one record
        #[arg(long, value_name = "SIZE", default_value = "16KiB", value_parser = units::size)]
        batch_size: usize,
        /// The number of connections to each broker
        #[arg(long, default_value = "1", value_parser = value_parser!(u16).range(1..))]
        connections: u16,
        /// The number of requests that a connection sends before it waits for a response
        #[arg(long, default_value = "5", value_parser = value_parser!(u16).range(1..=1000))]
        in_flight: u16,
        /// Send this many requests per second. Latency is measured from each request's scheduled time
        #[arg(long, value_parser = rate)]
        rate: Option<f64>,
    },
    /// Consume a topic as fast as the broker can send, and check each batch
    Consume {
        /// The topic to read
        topic: String,
        /// The number of consumers. Each consumer reads the whole topic
        #[arg(long, default_value = "1", value_parser = value_parser!(u16).range(1..))]
        consumers: u16,
        /// The maximum size that one fetch request asks for
        #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = units::size)]
        fetch_size: usize,
        /// Where to begin: start, an offset, a time such as 2026-01-31T08:00Z, or a duration before now such as 2h
        #[arg(long, value_name = "POINT", default_value = "start", value_parser = units::point)]
        from: Point,
        /// At the end of the topic, begin again, until --duration or --size is reached
        #[arg(long)]
        repeat: bool,
    },
    /// Measure the end-to-end latency of single records, from a producer to a waiting consumer
    Latency {
        #[command(flatten)]
        writes: BenchWriteArgs,
        /// Records per second. Latency is measured from each record's scheduled time
        #[arg(long, default_value = "1000", value_parser = rate)]
        rate: f64,
    },
}

#[derive(clap::Args)]
struct BenchWriteArgs {
    /// Write to this topic and keep it afterwards. A missing topic is created [default: a new topic that is deleted afterwards]
    #[arg(long)]
    topic: Option<String>,
    /// A config for a new topic, such as durability=cached
    #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = units::setting)]
    configs: Vec<(String, String)>,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = record_size)]
    record_size: usize,
    /// Cut the values from this file [default: made-up JSON]
    #[arg(long, value_name = "FILE", value_parser = payload)]
    payload_file: Option<Bytes>,
    /// The compression codec: none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = units::codec)]
    compression: Codec,
    /// Which replicas must acknowledge a write
    #[arg(
        long,
        value_enum,
        default_value = "all",
        ignore_case = true,
        allow_negative_numbers = true
    )]
    acks: Acks,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Acks {
    /// Only the leader
    #[value(name = "1")]
    Leader = 1,
    /// Every replica in the ISR
    #[value(alias = "-1")]
    All = -1,
}

impl BenchArgs {
    pub async fn run(self) -> Result<()> {
        let has_end = self.size.is_some()
            || matches!(self.command, BenchCommand::Consume { repeat: false, .. });
        let time = self.duration.or((!has_end).then_some(DEFAULT_TIME));
        let limit = Limit::new(time, self.size.map(|size| size as u64));
        let (interrupted, stopper) = (super::stop_signal()?, limit.clone());
        let mut client = self.remote.connect().await?;
        tokio::spawn(async move {
            interrupted.await;
            stopper.stop();
            // A broker that hangs would block the orderly stop, so a second signal exits at once.
            if let Ok(again) = super::stop_signal() {
                again.await;
                say(
                    "chiplog: interrupted twice; if the benchmark created a topic, that topic was not deleted",
                );
                std::process::exit(1);
            }
        });

        let report = match self.command {
            BenchCommand::Produce {
                writes,
                partitions,
                batch_size,
                connections,
                in_flight,
                rate,
            } => {
                let load = Produce {
                    shape: writes.shape(batch_size),
                    acks: writes.acks as i16,
                    connections: connections.into(),
                    in_flight: in_flight.into(),
                    rate,
                };
                check_request(&load.shape, partitions.unwrap_or(1) as usize)?;
                let run = async |client: &mut Client, topic: TopicDescription| {
                    let (name, count) = (topic.name.as_str(), topic.partitions.len());
                    if partitions.is_some_and(|wanted| wanted as usize != count) {
                        return Err(CliError::Usage(format!(
                            "topic {name} exists with {}; leave out --partitions, or name another topic",
                            counted(count, "partition")
                        )));
                    }
                    check_request(&load.shape, count)?;
                    Ok(load.run(client, topic, &limit).await?)
                };
                writes.on_topic(&mut client, partitions.unwrap_or(8), run).await?
            }
            BenchCommand::Latency { writes, rate } => {
                let load = Deliver { shape: writes.shape(0), acks: writes.acks as i16, rate };
                check_request(&load.shape, 1)?;
                let run =
                    async |client: &mut Client, topic| Ok(load.run(client, topic, &limit).await?);
                writes.on_topic(&mut client, 1, run).await?
            }
            BenchCommand::Consume { topic, consumers, fetch_size, from, repeat } => {
                let fetch_bytes = fetch_size.min(LARGEST_REQUEST) as i32;
                let load =
                    Consume { consumers: consumers.into(), fetch_bytes, from, repeats: repeat };
                let topic = client.topic(&topic, false).await?;
                load.run(&mut client, topic, &limit).await?
            }
        };
        print(&report, self.json)
    }
}

impl BenchWriteArgs {
    fn shape(&self, batch_bytes: usize) -> Shape {
        let records = (batch_bytes / self.record_size).max(1);
        Shape {
            record_bytes: self.record_size,
            records,
            codec: self.compression,
            payload: self.payload_file.clone(),
        }
    }

    /// Runs `load` on the topic that was named, or on one that lasts as long as the load.
    async fn on_topic(
        &self,
        client: &mut Client,
        partitions: i32,
        load: impl AsyncFnOnce(&mut Client, TopicDescription) -> Result<LoadReport>,
    ) -> Result<LoadReport> {
        let name = self.topic.clone();
        let name = name.unwrap_or_else(|| format!("chiplog-bench-{:08x}", fastrand::u32(..)));
        let (partitions, configs) = (Some(partitions), self.configs.clone());
        let new = NewTopic { name: name.clone(), partitions, replicas: None, configs };
        let exists = |error: &client::Error| error.code() == Some(Code::TopicAlreadyExists);
        match admin::create_topic(client, &new, false).await {
            Err(error) if exists(&error) && !self.configs.is_empty() => {
                return Err(CliError::Usage(format!(
                    "topic {name} exists, and --config applies only to a new topic"
                )));
            }
            Err(error) if exists(&error) && self.topic.is_some() => {}
            created => _ = created?,
        }
        let report = match client.topic(&name, true).await {
            Ok(topic) => load(client, topic).await,
            Err(error) => Err(error.into()),
        };
        if self.topic.is_none()
            && let Err(error) = admin::delete_topic(client, &name).await
        {
            say(format!("Could not delete topic {name}: {error}"));
        }
        report
    }
}

fn check_request(shape: &Shape, partitions: usize) -> Result<()> {
    // Even the smallest record takes some bytes.
    let batch = shape.records.saturating_mul(shape.record_bytes.max(8));
    if batch.saturating_mul(partitions) <= LARGEST_REQUEST {
        return Ok(());
    }
    let (most, batches) =
        (units::show_size(LARGEST_REQUEST as i64), counted(partitions, "partition"));
    Err(CliError::Usage(format!(
        "a request for {batches} would be larger than {most}; use smaller batches"
    )))
}

fn record_size(text: &str) -> std::result::Result<usize, String> {
    units::size(text)
        .and_then(|size| if size > 0 { Ok(size) } else { Err("expected 1 or more".into()) })
}

fn rate(text: &str) -> std::result::Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate| (0.01..=1e9).contains(rate));
    rate.ok_or("expected a number from 0.01 to 1000000000")
}

fn print(report: &LoadReport, as_json: bool) -> Result<()> {
    let (mut out, seconds) = (Output::new(), report.time.as_secs_f64());
    let LoadReport { records, bytes, wire_bytes, .. } = *report;
    if as_json {
        let micros = |(name, share): (&str, f64)| {
            (name.into(), json!(report.latency(share).as_nanos() as f64 / 1e3))
        };
        out.json(&json!({
            "seconds": seconds,
            "requests": report.requests(),
            "records": records,
            "bytes": bytes,
            "wire_bytes": wire_bytes,
            "latency_us": serde_json::Map::from_iter(PERCENTILES.map(micros)),
        }))?;
    } else if report.requests() == 0 {
        say("There was nothing to measure.");
    } else {
        let (size, rate) =
            (|bytes| units::show_size(bytes as i64), |count: u64| count as f64 / seconds);
        let (requests, moved) = (report.requests(), counted(records, "record"));
        out.line(format!("{moved} and {} in {:.1?}", size(bytes as f64), report.time))?;
        let speed = size(rate(bytes));
        out.line(format!(
            "{speed}/s, {:.0} records/s, {:.0} requests/s",
            rate(records),
            rate(requests)
        ))?;
        let latencies =
            PERCENTILES.map(|(name, share)| format!("{name} {:.1?}", report.latency(share)));
        out.line(format!("latency: {}", latencies.join(", ")))?;
    }
    Ok(out.flush()?)
}

/// No request can hold more of the file than this reads.
fn payload(path: &str) -> std::result::Result<Bytes, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|f| f.take(LARGEST_REQUEST as u64).read_to_end(&mut bytes));
    match read.map_err(|error| error.to_string())? {
        0 => Err("the file is empty".into()),
        _ => Ok(bytes.into()),
    }
}
