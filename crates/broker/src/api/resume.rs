//! `chiplog cluster resume-deletion`, which comes as a tagged field of IncrementalAlterConfigs.

use chiplog_security::rules::Operation::Alter;
use chiplog_wire::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use chiplog_wire::resume::{self, Resumed};

use super::{Call, alter};
use crate::deletion;
use crate::failure::Failure;

pub(super) async fn incremental_alter_configs(
    call: Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let (is_asked, dry_run) =
        (resume::is_requested(&request.unknown_tagged_fields), request.validate_only);
    let mut response = alter::incremental_alter_configs(call, request).await;
    if is_asked {
        let outcome = resume_deletion(call, dry_run).await;
        let (error, message) = Failure::fields(&outcome);
        let message = message.map(|message| message.to_string());
        response.unknown_tagged_fields =
            Resumed { error, message, ..outcome.unwrap_or_default() }.to_tags();
    }
    response
}

async fn resume_deletion(call: Call<'_>, dry_run: bool) -> Result<Resumed, Failure> {
    let node = call.cluster(Alter)?;
    let waits = Vec::from_iter(node.store.deletion_waits().iter().map(ToString::to_string));
    if !dry_run {
        deletion::resume(node).await?;
    }
    Ok(Resumed { time: node.store.time().0, waits, ..Resumed::default() })
}
