//! `chiplog topic trim`.

use chiplog_wire::client::{Client, Point};
use serde_json::json;

use super::policy::Policy;
use crate::cli::output::{Output, counted, say};
use crate::cli::{Failure, Result, units};

#[derive(clap::Args)]
pub struct Args {
    /// Its name
    topic: String,
    /// Delete what lies before this in each partition; a TIME is as for `consume`
    #[arg(long, value_name = "end|OFFSET|TIME", value_parser = units::point)]
    before: Point,
    /// Trim only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "PARTITION")]
    partitions: Vec<i32>,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (name, mut topic) = (&self.topic, client.topic(&self.topic, false).await?);
        let partitions = topic.select(&self.partitions)?;
        // The broker has no dry run for this, so its reasons to refuse are looked for here. That
        // also keeps it from trimming some partitions and refusing others.
        let policy = Policy::of(&client.topic_configs(name).await?, &[]);
        if policy.compacts && !policy.deletes {
            return Err(Failure::new(format!(
                "topic {name} is only compacted; to trim it, set cleanup.policy=compact,delete"
            )));
        }
        let starts = client.resolve(&mut topic, &partitions, Point::Start).await?;
        let mut goals = client.resolve(&mut topic, &partitions, self.before).await?;
        let ends = client.resolve(&mut topic, &partitions, Point::End).await?;
        let mut rows = Vec::new();
        for (((&partition, goal), &start), &end) in
            goals.iter_mut().zip(starts.values()).zip(ends.values())
        {
            if *goal > end {
                return Err(Failure::new(format!(
                    "partition {partition} of topic {name} ends at offset {end}; nothing was deleted"
                )));
            }
            *goal = start.max(*goal);
            rows.push((partition, start, *goal));
        }

        let records: i64 = rows.iter().map(|(_, start, goal)| goal - start).sum();
        if records > 0 {
            let verb = if self.dry_run { "would delete" } else { "deletes" };
            say(format!(
                "warning: this {verb} {}{} for good",
                if policy.compacts { "up to " } else { "" },
                counted(records, "record")
            ));
        }
        if !self.dry_run {
            client.trim(&topic, &goals).await?;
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
