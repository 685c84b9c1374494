//! `chiplog mirror`.

mod promote;
mod start;
mod status;

use std::time::Duration;

use chiplog_client::{Client, check};
use chiplog_mirror::messages::{MirrorAnswer, MirrorRequest, MirrorStatus};
use chiplog_wire::messages::IncrementalAlterConfigsRequest;
use chiplog_wire::{mirror, text};
use serde_json::json;

use super::output::{Output, counted, say};
use super::{CliError, Remote, Result};

/// Longer than all steps of a promotion wait together.
const TIMEOUT: Duration = Duration::from_mins(2);
/// A message names so many topics or groups, and counts the others.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub struct MirrorArgs {
    #[command(subcommand)]
    command: MirrorCommand,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum MirrorCommand {
    /// Begin to copy topics and groups' offsets. For a mirror that exists, replace its options, and try its stopped partitions again
    Start(start::StartArgs),
    /// Print each topic's lag. Exits with 1 unless the mirror has all that the source had at the call
    Status(status::StatusArgs),
    /// Have mirrored topics take writes, and stop copying them
    Promote(promote::PromoteArgs),
    /// Stop copying, and forget the source's credentials. The topics stay, and are read-only
    Stop {
        /// The mirror
        name: String,
        /// Check that it exists, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

impl MirrorArgs {
    pub async fn run(self) -> Result<()> {
        let (remote, json, mut out) = (&self.remote, self.json, Output::new());
        let outcome = match self.command {
            MirrorCommand::Start(args) => args.run(remote, json, &mut out).await,
            MirrorCommand::Status(args) => {
                args.run(&mut remote.connect().await?, json, &mut out).await
            }
            MirrorCommand::Promote(args) => {
                args.run(&mut remote.connect().await?, json, &mut out).await
            }
            MirrorCommand::Stop { name, dry_run } => {
                stop(&mut remote.connect().await?, name, dry_run, json, &mut out).await
            }
        };
        out.flush()?;
        outcome
    }
}

async fn stop(
    client: &mut Client,
    name: String,
    dry_run: bool,
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let mirror = ask_about_one(client, &MirrorRequest::Stop { name }, dry_run).await?;
    let (name, topics) = (&mirror.name, mirror.topics.len());
    let message = format!(
        "{} the mirror {name}.{}",
        if dry_run { "Would stop" } else { "Stopped" },
        match topics {
            0 => String::new(),
            _ => format!(
                " It keeps {} read-only, until you delete them, start it again, or promote it with --force.",
                counted(topics, "topic")
            ),
        }
    );
    Ok(out.report_result(
        as_json,
        &json!({"mirror": name, "topics": topics, "stopped": !dry_run}),
        message,
    )?)
}

async fn ask(
    client: &mut Client,
    request: &MirrorRequest,
    dry_run: bool,
) -> Result<Vec<MirrorStatus>> {
    let subject = match request {
        MirrorRequest::Status { name: None } => "the mirrors".into(),
        MirrorRequest::Status { name: Some(name) }
        | MirrorRequest::Start { name, .. }
        | MirrorRequest::Promote { name, .. }
        | MirrorRequest::Stop { name } => format!("mirror {name}"),
    };
    let tags = mirror::to_tags(serde_json::to_vec(request).map_err(CliError::new)?);
    let request = IncrementalAlterConfigsRequest::default().with_validate_only(dry_run);
    let sent = client.any_broker().await?.send(&request.with_unknown_tagged_fields(tags)).await?;
    let json = mirror::among(&sent.response_within(TIMEOUT).await?.unknown_tagged_fields);
    let advice =
        "this broker has no mirrors; --bootstrap names the chiplog cluster that gets the copies";
    let answer: MirrorAnswer =
        serde_json::from_slice(&json.ok_or(CliError::new(advice))?).map_err(CliError::new)?;
    answer.or_else(|(code, message)| {
        Ok(check(code, Some(&text(message)), || subject).map(|()| Vec::new())?)
    })
}

async fn ask_about_one(
    client: &mut Client,
    request: &MirrorRequest,
    dry_run: bool,
) -> Result<MirrorStatus> {
    Ok(ask(client, request, dry_run).await?.pop().ok_or(chiplog_client::Error::Unanswered)?)
}

/// Prints a warning that ends with the `names`, if there are any.
fn warn(warning: &str, names: &[String]) {
    let named = names[..names.len().min(NAMED)].join(", ");
    match names.len() {
        0 => {}
        1..=NAMED => say(format!("warning: {warning}: {named}")),
        all => say(format!("warning: {warning}: {named} and {} more", all - NAMED)),
    }
}

fn warn_of_taken(mirror: &MirrorStatus) {
    warn(
        "these topics of the source are not mirrored, because this cluster has topics of the same names",
        &mirror.taken,
    );
}
