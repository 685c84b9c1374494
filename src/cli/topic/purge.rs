//! `chiplog topic purge`.

use chiplog_client::{Client, admin};
use chiplog_wire::Code;
use chiplog_wire::restore::RestoreRequest;
use serde_json::json;

use crate::cli::output::{Output, say};
use crate::cli::{Confirmation, Result, TopicArgument};

#[derive(clap::Args)]
pub struct TopicPurgeArgs {
    #[command(flatten)]
    topic: TopicArgument,
    /// Check that the topic could be purged, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl TopicPurgeArgs {
    pub async fn run(self, client: &mut Client, as_json: bool, out: &mut Output) -> Result<()> {
        let (name, request) = (&*self.topic, RestoreRequest::Purge(self.topic.to_string()));
        let foreseen = super::use_restore_points(client, &request, true).await?;
        foreseen.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
        if !self.dry_run {
            self.confirmation
                .ask(&format!("Purge {name} from the bucket? This cannot be undone."))?;
            if !super::use_restore_points(client, &request, false).await?.is_done {
                say(
                    "The purge continues even if you interrupt this command. If it fails, the alarm bucket_failing says why.",
                );
                await_end(client, &request).await?;
            }
        }
        let verb = if self.dry_run { "Would purge" } else { "Purged" };
        let result = json!({ "topic": name, "purged": !self.dry_run });
        Ok(out.report_result(as_json, &result, format!("{verb} {name} from the bucket."))?)
    }
}

/// A dry run, so that a topic of this name which is deleted meanwhile is not purged too.
async fn await_end(client: &mut Client, request: &RestoreRequest) -> Result<()> {
    loop {
        match admin::use_restore_points(client, request, true).await {
            Ok(Some(answer)) if !answer.is_done => {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await
            }
            Err(error)
                if ![Some(Code::ResourceNotFound), Some(Code::InvalidRequest)]
                    .contains(&error.code()) =>
            {
                return Err(error.into());
            }
            _ => return Ok(()),
        }
    }
}
