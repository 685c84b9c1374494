//! `chiplog consume`.

use std::time::Duration;

use chiplog_client::{Client, Consumer, GroupConsumer, Point};
use chiplog_record::RecordRef;

use super::json::JsonRecord;
use super::output::{Output, say};
use super::{Remote, Result, TopicArgument, units};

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
    /// Join this consumer group, and commit the offsets of the records that have been printed
    #[arg(short, long, value_name = "NAME", conflicts_with = "partitions", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Use read_committed: skip aborted transactions, and read only up to the last stable offset (LSO). `end` then means the LSO
    #[arg(long)]
    committed: bool,
    /// Print each record's key and SEP before its value
    #[arg(long, value_name = "SEP", conflicts_with = "json")]
    key_separator: Option<String>,
    /// Print each record with all its fields, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl ConsumeArgs {
    pub async fn run(self) -> Result<()> {
        let (mut client, mut out) = (self.remote.connect().await?, Output::new());
        client.committed_only = self.committed;
        if let Some(group) = &self.group {
            return self.run_in_group(client, group, &mut out).await;
        }
        let mut consumer =
            Consumer::new(client, &self.topic, &self.partitions, self.from, self.to).await?;
        while consumer.poll(|partition, record| self.print(&mut out, partition, record)).await? {
            out.flush()?;
        }
        Ok(())
    }

    async fn run_in_group(&self, client: Client, group: &str, out: &mut Output) -> Result<()> {
        let mut member = GroupConsumer::new(client, group, &self.topic, self.from, self.to).await?;
        let overdue = super::stop_signal()?;
        tokio::spawn(async {
            // Output that nobody reads can block this command for ever, and a signal must still end it.
            overdue.await;
            tokio::time::sleep(LEAVE_TIMEOUT + Duration::from_secs(1)).await;
            std::process::exit(1);
        });
        let (stop, read) = (super::stop_signal()?, async {
            loop {
                let has_more =
                    member.poll(|partition, record| self.print(out, partition, record)).await?;
                out.flush()?;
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

    fn print(&self, out: &mut Output, partition: i32, record: RecordRef<'_>) -> Result<()> {
        if self.json {
            return Ok(out.json(&JsonRecord::new(record, Some((&*self.topic, partition))))?);
        }
        if let Some(separator) = &self.key_separator {
            out.data(record.key.unwrap_or_default())?;
            out.data(separator.as_bytes())?;
        }
        out.data(record.value.unwrap_or_default())?;
        Ok(out.end_line()?)
    }
}
