//! `chiplog topic trim`.

use chiplog_client::{Client, Point, admin, offsets};
use serde_json::json;

use super::retention::TopicRetention;
use super::undo::Undo;
use crate::cli::output::{Output, counted, say};
use crate::cli::{CliError, Confirmation, Result, TopicArgument, units};

#[derive(clap::Args)]
pub struct TopicTrimArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Delete the records before this point in each partition. For the forms of TIME, see `chiplog consume --help`
    #[arg(long, value_name = "end|OFFSET|TIME", value_parser = units::point)]
    before: Point,
    /// Trim only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "PARTITION")]
    partitions: Vec<i32>,
    /// Print what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl TopicTrimArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (name, mut topic) = (&*self.topic, client.topic(&self.topic, false).await?);
        let partitions = topic.select(&self.partitions)?;
        // The broker has no dry run for this, so its reasons to refuse are looked for here. That
        // also keeps it from trimming some partitions and refusing others.
        let policy = TopicRetention::of(&admin::topic_configs(client, name).await?, &[]);
        if policy.compacts && !policy.deletes {
            return Err(CliError::new(format!(
                "topic {name} has cleanup.policy=compact; to trim the topic, set cleanup.policy=compact,delete"
            )));
        }
        let starts = offsets::resolve(client, &mut topic, &partitions, Point::Start).await?;
        let mut goals = offsets::resolve(client, &mut topic, &partitions, self.before).await?;
        let ends = offsets::resolve(client, &mut topic, &partitions, Point::End).await?;
        let mut rows = Vec::new();
        for (((&partition, goal), &start), &end) in
            goals.iter_mut().zip(starts.values()).zip(ends.values())
        {
            if *goal > end {
                return Err(CliError::new(format!(
                    "partition {partition} of topic {name} ends at offset {end}; nothing was deleted"
                )));
            }
            *goal = start.max(*goal);
            rows.push((partition, start, *goal));
        }

        let records: i64 = rows.iter().map(|(_, start, goal)| goal - start).sum();
        let mut undo = Undo::find(client, name, true).await.filter(|_| records > 0);
        if records > 0 {
            let verb = if self.dry_run { "would delete" } else { "deletes" };
            say(format!(
                "warning: this {verb} {}{}{}",
                if policy.compacts { "up to " } else { "" },
                counted(records, "record"),
                if undo.is_some() { "" } else { " permanently" }
            ));
        }
        if !self.dry_run {
            if records > 0 {
                self.confirmation.ask(&format!("Trim {name}?{}", Undo::hint(undo.as_ref())))?;
            }
            Undo::prepare(&mut undo, client, &self.confirmation).await?;
            admin::delete_records(client, &topic, &goals).await?;
            Undo::tell(undo.as_ref());
        }
        if !as_json {
            let rows = rows.iter().map(|(partition, start, goal)| {
                [partition.to_string(), start.to_string(), goal.to_string()]
            });
            return Ok(out.table(
                ["PARTITION", "OLD START", if self.dry_run { "WOULD START" } else { "NEW START" }],
                rows,
            )?);
        }
        for (partition, old, new) in rows {
            out.json(&json!({
                "topic": name,
                "partition": partition,
                "old_start": old,
                "start": new,
                "trimmed": !self.dry_run,
            }))?;
        }
        Ok(())
    }
}
