//! `chiplog consume`.

mod last;

use std::time::Duration;

use chiplog_client::{Client, Consumer, GroupConsumer, Point, ShareConsumer};
use chiplog_record::{RecordFilter, RecordRef};
use futures_util::FutureExt;

use super::json::JsonRecord;
use super::output::{Output, say};
use super::{CliError, Remote, Result, TopicArgument, units};

/// How long a member that is stopping tries to commit its offsets and leave its group.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(
    after_help = "A TIME is a date and time such as 2026-01-31T08:00Z (local time if it has no zone), or a duration before now such as 2h."
)]
pub struct ConsumeArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Where to begin in each partition, unless the group has a committed offset for that partition
    #[arg(long, value_name = "start|end|OFFSET|TIME", default_value = "start", value_parser = units::point)]
    from: Point,
    /// The same as --from start, as Kafka's tools take it
    #[arg(long, conflicts_with = "from")]
    from_beginning: bool,
    /// Stop before this point in each partition. By default, keep waiting for new records
    #[arg(long, value_name = "end|OFFSET|TIME", value_parser = units::point)]
    to: Option<Point>,
    /// Read only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "PARTITION")]
    partitions: Vec<i32>,
    /// Join this consumer group, and commit the offsets of the records that have been printed or filtered out
    #[arg(short, long, value_name = "NAME", conflicts_with = "partitions", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Join this share group, and accept each record once it has been printed. The group's configs say where it begins
    #[arg(
        long,
        value_name = "NAME",
        value_parser = clap::builder::NonEmptyStringValueParser::new(),
        conflicts_with_all = ["group", "partitions", "from", "from_beginning", "to", "committed", "rack", "key", "contains", "headers", "last"]
    )]
    share_group: Option<String>,
    /// Use read_committed: skip aborted transactions, and read only up to the last stable offset (LSO). `end` then means the LSO
    #[arg(long)]
    committed: bool,
    /// Read from the replicas in this rack, as with client.rack
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// Print only the records that have exactly this key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Print only the records whose value contains this text, which is not a pattern
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    contains: Option<String>,
    /// Print only the records that have this header; may be repeated
    #[arg(long = "header", value_name = "NAME[=VALUE]")]
    headers: Vec<String>,
    /// Print only the newest N records of all partitions together, and stop
    #[arg(long, value_name = "N", conflicts_with = "group")]
    last: Option<usize>,
    /// Stop once N records have been printed
    #[arg(long, value_name = "N", visible_alias = "max-messages")]
    limit: Option<usize>,
    /// Print each record's key and SEP before its value
    #[arg(long, value_name = "SEP", conflicts_with = "json")]
    key_separator: Option<String>,
    /// Print each record with all its fields, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

type Polled<T> = std::result::Result<T, Halt>;

/// Why a poll has ended early.
enum Halt {
    /// `--limit` is reached, and the record was not printed.
    Enough,
    Failed(CliError),
}

impl<E: Into<CliError>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Prints the records that match, up to the limit.
struct RecordPrinter<'a> {
    args: &'a ConsumeArgs,
    filter: RecordFilter,
    out: Output,
    left: usize,
}

impl ConsumeArgs {
    pub async fn run(self) -> Result<()> {
        let mut client = self.remote.connect().await?;
        client.committed_only = self.committed;
        client.rack = self.rack.clone().unwrap_or_default();
        let left = self.limit.unwrap_or(usize::MAX);
        let mut printer =
            RecordPrinter { args: &self, filter: self.filter(), out: Output::new(), left };
        if let Some(group) = &self.group {
            return self.run_in_group(client, group, &mut printer).await;
        } else if let Some(group) = &self.share_group {
            return self.run_in_share_group(client, group, &mut printer).await;
        } else if let Some(count) = self.last {
            return self.run_backwards(client, count, &mut printer).await;
        }
        let mut consumer =
            Consumer::new(client, &self.topic, &self.partitions, self.from, self.to).await?;
        while printer.left > 0 {
            let polled = consumer.poll(|partition, record| printer.offer(partition, record)).await;
            if !printer.finish_poll(polled)? {
                break;
            }
        }
        Ok(())
    }

    fn filter(&self) -> RecordFilter {
        let mut filter = RecordFilter::default();
        self.key.iter().for_each(|key| filter.require_key(key.as_bytes()));
        self.contains.iter().for_each(|text| filter.require_text(text.as_bytes()));
        self.headers.iter().for_each(|header| filter.require_header(header));
        filter
    }

    async fn run_backwards(
        &self,
        client: Client,
        count: usize,
        printer: &mut RecordPrinter<'_>,
    ) -> Result<()> {
        let mut consumer =
            Consumer::up_to_now(client, &self.topic, &self.partitions, self.from, self.to).await?;
        for kept in
            last::find(&mut consumer, &printer.filter, count).await?.iter().take(printer.left)
        {
            printer.print(kept.partition, kept.without_headers(), kept.headers())?;
        }
        Ok(printer.out.flush()?)
    }

    async fn run_in_group(
        &self,
        client: Client,
        group: &str,
        printer: &mut RecordPrinter<'_>,
    ) -> Result<()> {
        let mut member = GroupConsumer::new(client, group, &self.topic, self.from, self.to).await?;
        let (stop, read) = (stop_signal_with_deadline()?, async {
            loop {
                let polled =
                    member.poll(|partition, record| printer.offer(partition, record)).await;
                let has_more = printer.finish_poll(polled)?;
                for (partition, missed) in member.take_missed() {
                    say(format!(
                        "Offsets {} to {} of partition {partition} were deleted before the group had read them.",
                        missed.start,
                        missed.end - 1
                    ));
                }
                if !has_more {
                    return Ok(());
                }
            }
        });
        let outcome: Result<()> = tokio::select! {
            outcome = read => outcome,
            () = stop => Ok(()),
        };
        let leave = async {
            // After a failure, some polled records have not been printed.
            let committed = if outcome.is_ok() { member.commit().await } else { Ok(()) };
            committed.and(member.leave().await)
        };
        // If the coordinator is not reached in time, the member's session expires there.
        let leave = tokio::time::timeout(LEAVE_TIMEOUT, leave).await.unwrap_or(Ok(()));
        outcome.and(leave.map_err(Into::into))
    }

    async fn run_in_share_group(
        &self,
        client: Client,
        group: &str,
        printer: &mut RecordPrinter<'_>,
    ) -> Result<()> {
        let mut member = ShareConsumer::new(client, group, &self.topic).await?;
        let mut stop = std::pin::pin!(stop_signal_with_deadline()?);
        // A signal ends no poll half-way, so that whatever is printed is also accepted.
        let read = async {
            while printer.left > 0 && (&mut stop).now_or_never().is_none() {
                let most = printer.left;
                let polled =
                    member.poll(most, |partition, record| printer.offer(partition, record)).await;
                printer.finish_poll(polled.map(|()| true))?;
                if let Err(error) = member.acknowledge().await {
                    say(format!("warning: the last records may be delivered again: {error}"));
                }
            }
            Ok(())
        };
        let outcome: Result<()> = read.await;
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, member.leave()).await;
        outcome
    }
}

/// Output that nobody reads can block this command for ever, and a signal must still end it.
fn stop_signal_with_deadline() -> Result<impl Future<Output = ()>> {
    let overdue = super::stop_signal()?;
    tokio::spawn(async {
        overdue.await;
        tokio::time::sleep(LEAVE_TIMEOUT + Duration::from_secs(1)).await;
        std::process::exit(1);
    });
    super::stop_signal()
}

impl RecordPrinter<'_> {
    fn offer(&mut self, partition: i32, record: RecordRef<'_>) -> Polled<()> {
        if self.left == 0 {
            return Err(Halt::Enough);
        } else if self.filter.matches(&record) {
            self.print(partition, record, record.headers)?;
        }
        Ok(())
    }

    /// Returns whether to poll again.
    fn finish_poll(&mut self, polled: Polled<bool>) -> Result<bool> {
        if let Err(Halt::Failed(error)) = polled {
            return Err(error);
        }
        self.out.flush()?;
        Ok(matches!(polled, Ok(true)) && self.left > 0)
    }

    fn print<'b>(
        &mut self,
        partition: i32,
        record: RecordRef<'b>,
        headers: impl Iterator<Item = (&'b [u8], Option<&'b [u8]>)>,
    ) -> Result<()> {
        let Self { args, out, left, .. } = self;
        *left -= 1;
        if args.json {
            let bare = RecordRef { headers: Default::default(), ..record };
            return Ok(out.json(
                &JsonRecord::new(bare, Some((&args.topic, partition))).with_headers(headers),
            )?);
        }
        if let Some(separator) = &args.key_separator {
            out.data(record.key.unwrap_or_default())?;
            out.data(separator.as_bytes())?;
        }
        out.data(record.value.unwrap_or_default())?;
        Ok(out.end_line()?)
    }
}
