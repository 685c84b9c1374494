//! `chiplog bench`.

use std::time::Duration;

use chiplog_record::Codec;
use chiplog_wire::Code;
use chiplog_wire::client::load::{Consume, Deliver, Limit, Produce, Report, Shape};
use chiplog_wire::client::{self, Client, NewTopic, Point, Topic};
use clap::value_parser;
use serde_json::json;

use super::output::{Output, counted, say};
use super::{Failure, Remote, Result, units};

const DEFAULT_TIME: Duration = Duration::from_secs(10);
/// Kafka's limit for a request, which also keeps a load's memory in bounds.
const LARGEST_REQUEST: usize = 100 << 20;
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    load: Load,
    /// Stop after this long [default: 10s, unless --size is given or a topic is read once]
    #[arg(short, long, global = true, value_name = "SPAN", value_parser = units::span)]
    duration: Option<Duration>,
    /// Stop after this much
    #[arg(long, global = true, value_name = "SIZE", value_parser = units::size)]
    size: Option<usize>,
    /// Print the figures as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Load {
    /// Write as fast as the broker answers, or at a fixed rate
    Produce {
        #[command(flatten)]
        writes: Writes,
        /// The partitions of a new topic. Each request has a batch for each [default: 8]
        #[arg(short, long, value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The values in each batch, before compression. A batch has at least one record
        #[arg(long, value_name = "SIZE", default_value = "16KiB", value_parser = units::size)]
        batch_size: usize,
        /// Connections to each broker
        #[arg(long, default_value = "1", value_parser = value_parser!(u16).range(1..))]
        connections: u16,
        /// Requests that a connection sends before it waits
        #[arg(long, default_value = "5", value_parser = value_parser!(u16).range(1..=1000))]
        in_flight: u16,
        /// Send so many requests a second, and time each from when it was due
        #[arg(long, value_parser = rate)]
        rate: Option<f64>,
    },
    /// Read a topic as fast as the broker sends it, and check each batch
    Consume {
        /// The topic
        topic: String,
        /// Consumers, each of which reads all of it
        #[arg(long, default_value = "1", value_parser = value_parser!(u16).range(1..))]
        consumers: u16,
        /// The most that one request asks for
        #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = units::size)]
        fetch_size: usize,
        /// start, an offset, a time such as 2026-01-31T08:00Z, or a span before now such as 2h
        #[arg(long, value_name = "POINT", default_value = "start", value_parser = units::point)]
        from: Point,
        /// Begin again at the end, until --duration or --size is reached
        #[arg(long)]
        repeat: bool,
    },
    /// Time single records from their producer to a consumer that waits for them
    Latency {
        #[command(flatten)]
        writes: Writes,
        /// Records a second. Each is timed from when it was due
        #[arg(long, default_value = "1000", value_parser = rate)]
        rate: f64,
    },
}

#[derive(clap::Args)]
struct Writes {
    /// Write to this topic, which is created if need be, and keep it [default: a new topic that is deleted afterwards]
    #[arg(long)]
    topic: Option<String>,
    /// A config for a new topic, such as durability=cached
    #[arg(short, long = "config", value_name = "KEY=VALUE", value_parser = units::setting)]
    configs: Vec<(String, String)>,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = record_size)]
    record_size: usize,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = units::codec)]
    compression: Codec,
    /// Whose acknowledgement to wait for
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
    /// The leader's
    #[value(name = "1")]
    Leader = 1,
    /// That of every replica in sync
    #[value(alias = "-1")]
    All = -1,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let has_end =
            self.size.is_some() || matches!(self.load, Load::Consume { repeat: false, .. });
        let time = self.duration.or((!has_end).then_some(DEFAULT_TIME));
        let limit = Limit::new(time, self.size.map(|size| size as u64));
        let (interrupted, stopper) = (super::stop_signal()?, limit.clone());
        let mut client = self.remote.connect().await?;
        tokio::spawn(async move {
            interrupted.await;
            stopper.stop();
            // A broker that hangs would hold up the orderly end.
            if let Ok(again) = super::stop_signal() {
                again.await;
                say("chiplog: interrupted twice; a topic that it made is not deleted");
                std::process::exit(1);
            }
        });

        let report = match self.load {
            Load::Produce { writes, partitions, batch_size, connections, in_flight, rate } => {
                let load = Produce {
                    shape: writes.shape(batch_size),
                    acks: writes.acks as i16,
                    connections: connections.into(),
                    in_flight: in_flight.into(),
                    rate,
                };
                check_request(load.shape, partitions.unwrap_or(1) as usize)?;
                let run = async |client: &mut Client, topic: Topic| {
                    let (name, count) = (topic.name.as_str(), topic.partitions.len());
                    if partitions.is_some_and(|wanted| wanted as usize != count) {
                        return Err(Failure::Usage(format!(
                            "{name} exists, with {}",
                            counted(count, "partition")
                        )));
                    }
                    check_request(load.shape, count)?;
                    Ok(load.run(client, topic, &limit).await?)
                };
                writes.on_topic(&mut client, partitions.unwrap_or(8), run).await?
            }
            Load::Latency { writes, rate } => {
                let load = Deliver { shape: writes.shape(0), acks: writes.acks as i16, rate };
                check_request(load.shape, 1)?;
                let run =
                    async |client: &mut Client, topic| Ok(load.run(client, topic, &limit).await?);
                writes.on_topic(&mut client, 1, run).await?
            }
            Load::Consume { topic, consumers, fetch_size, from, repeat } => {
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

impl Writes {
    fn shape(&self, batch_bytes: usize) -> Shape {
        let records = (batch_bytes / self.record_size).max(1);
        Shape { record_bytes: self.record_size, records, codec: self.compression }
    }

    /// Runs `load` on the topic that was named, or on one that lasts as long as the load.
    async fn on_topic(
        &self,
        client: &mut Client,
        partitions: i32,
        load: impl AsyncFnOnce(&mut Client, Topic) -> Result<Report>,
    ) -> Result<Report> {
        let name = self.topic.clone();
        let name = name.unwrap_or_else(|| format!("chiplog-bench-{:08x}", fastrand::u32(..)));
        let (partitions, configs) = (Some(partitions), self.configs.clone());
        let new = NewTopic { name: name.clone(), partitions, replicas: None, configs };
        let exists = |error: &client::Error| error.code() == Some(Code::TopicAlreadyExists);
        match client.create_topic(&new, false).await {
            Err(error) if exists(&error) && !self.configs.is_empty() => {
                return Err(Failure::Usage(format!(
                    "{name} exists, and --config is for a new topic"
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
            && let Err(error) = client.delete_topic(&name).await
        {
            say(format!("Could not delete {name}: {error}"));
        }
        report
    }
}

fn check_request(shape: Shape, partitions: usize) -> Result<()> {
    // Even the smallest record takes some bytes.
    let batch = shape.records.saturating_mul(shape.record_bytes.max(8));
    if batch.saturating_mul(partitions) <= LARGEST_REQUEST {
        return Ok(());
    }
    let (most, batches) =
        (units::show_size(LARGEST_REQUEST as i64), counted(partitions, "partition"));
    Err(Failure::Usage(format!(
        "a request for {batches} would be over {most}; use smaller batches"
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

fn print(report: &Report, as_json: bool) -> Result<()> {
    let (mut out, seconds) = (Output::new(), report.time.as_secs_f64());
    let Report { records, bytes, wire_bytes, .. } = *report;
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
