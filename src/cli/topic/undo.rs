//! Telling how a command that deletes records can be undone.

use chiplog_client::{Client, admin};
use chiplog_record::Timestamp;
use chiplog_wire::restore::{RestoreRequest, RestoreResponse};

use crate::cli::output::say;
use crate::cli::{Confirmation, Result, units};

/// The way back for a topic that restore points have.
pub struct Undo {
    topic: String,
    /// Whether the topic will still exist.
    needs_new_name: bool,
    window_ms: i64,
    /// The time of the point to go back to.
    point: Option<i64>,
}

impl Undo {
    /// `None` if the cluster has no restore points with this topic, or does not say.
    pub async fn find(client: &mut Client, topic: &str, needs_new_name: bool) -> Option<Self> {
        let window_ms = ask(client, topic, true).await.ok()??.window_ms?;
        Some(Self { topic: topic.into(), needs_new_name, window_ms, point: None })
    }

    /// What follows the question of a prompt.
    pub fn hint(undo: Option<&Self>) -> String {
        undo.map_or(String::new(), |undo| {
            format!(
                " For {}, `chiplog topic restore` can undo this.",
                units::show_span(undo.window_ms)
            )
        })
    }

    /// Has a restore point made, so that it has the latest records too. A person who has agreed
    /// because of the [`hint`](Self::hint) is asked again if that fails.
    pub async fn prepare(
        undo: &mut Option<Self>,
        client: &mut Client,
        confirmation: &Confirmation,
    ) -> Result<()> {
        if let Some(undo) = undo
            && let Some(answer) = ask(client, &undo.topic, false).await?
        {
            undo.point = answer.point;
            answer.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
            if !answer.warnings.is_empty() {
                confirmation.ask("Go on, although a restore may lack the latest records?")?;
            }
        }
        Ok(())
    }

    /// Prints the command that undoes the change.
    pub fn tell(undo: Option<&Self>) {
        if let Some(Self { topic, needs_new_name, point: Some(point), .. }) = undo {
            let (time, flag) = (
                units::show_time(Some(Timestamp(*point))),
                if topic.starts_with('-') { "--topic=" } else { "" },
            );
            let new_name =
                if *needs_new_name { format!(" --as={topic}-before") } else { String::new() };
            say(format!("To undo this: chiplog topic restore {flag}{topic} --at {time}{new_name}"));
        }
    }
}

async fn ask(client: &mut Client, topic: &str, dry_run: bool) -> Result<Option<RestoreResponse>> {
    Ok(admin::use_restore_points(client, &RestoreRequest::MakePoint(topic.into()), dry_run).await?)
}
