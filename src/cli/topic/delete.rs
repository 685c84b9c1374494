//! `chiplog topic delete`.

use chiplog_client::{Client, Point, TopicDescription, admin, offsets};
use serde_json::json;

use super::undo::Undo;
use crate::cli::output::{Output, counted};
use crate::cli::{Confirmation, Result, TopicArgument};

#[derive(clap::Args)]
pub struct TopicDeleteArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Print what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl TopicDeleteArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (name, mut topic) = (&*self.topic, client.topic(&self.topic, false).await?);
        let count = topic.partitions.len();
        let partitions = counted(count, "partition");
        let mut undo = Undo::find(client, name, false).await;
        if !self.dry_run {
            if self.confirmation.will_ask() {
                let records = describe_records(client, &mut topic).await?;
                let hint = Undo::hint(undo.as_ref());
                self.confirmation
                    .ask(&format!("Delete {name}, with {records} in {partitions}?{hint}"))?;
            }
            Undo::prepare(&mut undo, client, &self.confirmation).await?;
            admin::delete_topic(client, name).await?;
        }
        let verb = if self.dry_run { "Would delete" } else { "Deleted" };
        out.report_result(
            as_json,
            &json!({ "topic": name, "partitions": count, "deleted": !self.dry_run }),
            format!("{verb} {name} and its {partitions}."),
        )?;
        Undo::tell(undo.as_ref());
        Ok(())
    }
}

/// Compaction and transaction markers leave fewer records than offsets.
async fn describe_records(client: &mut Client, topic: &mut TopicDescription) -> Result<String> {
    let online = topic.online();
    if online.len() < topic.partitions.len() {
        return Ok("an unknown number of records".into());
    }
    let starts = offsets::resolve(client, topic, &online, Point::Start).await?;
    let ends = offsets::resolve(client, topic, &online, Point::End).await?;
    let count = ends.values().sum::<i64>() - starts.values().sum::<i64>();
    Ok(format!("up to {}", counted(count, "record")))
}
