//! `chiplog produce`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use chiplog_client::{IdempotentProducer, MaxAge, NewRecord, ProducerOptions};
use chiplog_record::{Codec, Timestamp, TimestampExt};
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::input::{InputFormat, InputSource, LineSyntax, ParsedLines};
use super::output::{Output, counted, say};
use super::{CliError, Remote, Result, TopicArgument, units};

#[derive(clap::Args)]
#[command(after_help = "The broker creates a missing topic if auto.create.topics.enable is true.")]
pub struct ProduceArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// The files to read, in order. With no file, or with -, standard input is read
    files: Vec<PathBuf>,
    /// The format of each input line
    #[arg(long, value_enum, default_value = "lines", ignore_case = true)]
    format: InputFormat,
    /// Use the text before the first SEP in each line as the record's key
    #[arg(long, value_name = "SEP", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// The key for records that have none
    #[arg(long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Add a header to every record
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = units::pair)]
    headers: Vec<(String, String)>,
    /// Write to this partition, instead of choosing by key as Kafka's Java client does
    #[arg(short, long)]
    partition: Option<i32>,
    /// Write each record to the partition that its JSON line names, as `consume --json` prints it
    #[arg(long, conflicts_with = "partition")]
    keep_partitions: bool,
    /// The compression codec: none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = units::codec)]
    compression: Codec,
    /// How long a record may wait for more records to fill its batch
    #[arg(long, value_name = "SPAN", default_value = "5ms", value_parser = units::span)]
    linger: Duration,
    /// Send a partition's batch once it reaches this size, before compression
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = units::size)]
    batch_size: usize,
    /// Also write records that are older than the topic's retention.ms, which retention deletes at once
    #[arg(long)]
    allow_expired: bool,
    /// Print the number of records written, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

type Chunk = Result<ParsedLines>;

impl ProduceArgs {
    pub async fn run(self) -> Result<()> {
        if self.format == InputFormat::Json && self.key_separator.is_some() {
            return Err(CliError::Usage(
                "--key-separator is for plain lines; a JSON line has a \"key\"".into(),
            ));
        } else if self.keep_partitions && self.format != InputFormat::Json {
            return Err(CliError::Usage("--keep-partitions needs --format json".into()));
        }
        let sources = InputSource::find_all(&self.files)?;
        let options = ProducerOptions {
            codec: self.compression,
            batch_bytes: self.batch_size,
            partition: self.partition,
        };
        let mut producer =
            IdempotentProducer::new(self.remote.connect().await?, &self.topic, options).await?;
        if self.files.is_empty() && io::stdin().is_terminal() {
            say("Type one record on each line, and Ctrl-D when you are done.");
        }

        let total: Option<u64> = sources.iter().map(|source| source.size).sum();
        let progress = total.map_or_else(ProgressBar::hidden, super::output::progress_bar);
        let headers = self
            .headers
            .into_iter()
            .map(|(name, value)| (name.into(), Some(value.into())))
            .collect();
        let syntax = LineSyntax {
            format: self.format,
            key_separator: self.key_separator,
            keeps_partitions: self.keep_partitions,
            key: self.key.map(Into::into),
            headers,
        };
        let max_age = producer.max_age().filter(|_| !self.allow_expired);
        let chunks = read(sources, syntax, progress.clone());
        let sent = send(&mut producer, chunks, self.linger, max_age).await;
        progress.finish_and_clear();

        let records = counted(producer.acknowledged(), "record");
        sent.map_err(|failure| failure.with_remark(format!("{records} written")))?;
        let mut out = Output::new();
        out.report_result(
            self.json,
            &serde_json::json!({ "topic": *self.topic, "records": producer.acknowledged() }),
            format!("Wrote {records} to {}.", self.topic),
        )?;
        Ok(out.flush()?)
    }
}

/// Reads on a thread of its own, because a read of standard input cannot be given a deadline.
fn read(
    sources: Vec<InputSource>,
    syntax: LineSyntax,
    progress: ProgressBar,
) -> mpsc::Receiver<Chunk> {
    let (chunks, received) = mpsc::channel(4);
    std::thread::spawn(move || {
        let pass_on = |records, bytes| {
            progress.inc(bytes as u64);
            chunks.blocking_send(Ok(records)).map_err(CliError::new)
        };
        if let Err(failure) =
            sources.into_iter().try_for_each(|source| source.read(&syntax, pass_on))
        {
            let _ = chunks.blocking_send(Err(failure));
        }
    });
    received
}

async fn send(
    producer: &mut IdempotentProducer,
    mut chunks: mpsc::Receiver<Chunk>,
    linger: Duration,
    max_age: Option<MaxAge>,
) -> Result<()> {
    // When the oldest record that is not yet sent has waited long enough.
    let mut due = None;
    let ended = loop {
        let chunk = match due {
            Some(due) => timeout_at(due, chunks.recv()).await,
            None => Ok(chunks.recv().await),
        };
        match chunk {
            Ok(None) => break Ok(()),
            Ok(Some(Err(failure))) => break Err(failure),
            Ok(Some(Ok(lines))) => {
                push_all(producer, &lines, max_age).await?;
                let now = Instant::now();
                if due.is_some_and(|due| due <= now) {
                    producer.send_all().await?;
                    due = None;
                }
                due = due.or(now.checked_add(linger));
            }
            // The input has paused, so this is also the time to find out how the writes went.
            Err(_) => due = producer.flush().await.map(|()| None)?,
        }
    };
    producer.flush().await?;
    ended
}

/// A record that the broker may refuse is sent alone, so that the command can stop exactly at its line.
async fn push_all(
    producer: &mut IdempotentProducer,
    lines: &ParsedLines,
    max_age: Option<MaxAge>,
) -> Result<()> {
    let now = Timestamp::now();
    for (number, record) in &lines.records {
        if let Some(reason) = max_age.and_then(|max_age| expiry(record, max_age, now)) {
            producer.flush().await?;
            return Err(CliError::new(format!("{}: {reason}", lines.locate(*number))));
        }
        if !producer.may_be_rejected(record, now) {
            producer.push(record, now).await?;
            continue;
        }
        producer.flush().await?;
        let alone = async { producer.push(record, now).await.and(producer.flush().await) };
        alone
            .await
            .map_err(|error| CliError::new(format!("{}: {error}", lines.locate(*number))))?;
    }
    Ok(())
}

/// Why retention would delete `record` at once, if it would.
fn expiry(record: &NewRecord, max_age: MaxAge, now: Timestamp) -> Option<String> {
    /// As seconds, these are the years from 1973 to 2286.
    const LIKE_SECONDS: std::ops::Range<i64> = 100_000_000..10_000_000_000;
    let time = Timestamp::from_raw(record.timestamp?.0)?;
    if now.since(time) <= max_age.span {
        return None;
    }
    let (date, span) = (units::show_time(Some(time)), max_age.span.as_millis() as i64);
    let retention = match (max_age.is_known, units::show_span(span)) {
        (true, span) => format!("the topic's retention.ms of {span} would delete it at once"),
        (false, span) => format!(
            "the topic's retention.ms cannot be read; the default of {span} would delete it at once"
        ),
    };
    let advice = match LIKE_SECONDS.contains(&time.0) {
        true => "give the timestamp in milliseconds, not in seconds",
        false => "raise retention.ms",
    };
    Some(format!("the record is dated {date}, and {retention}; {advice}, or pass --allow-expired"))
}
