//! Resuming deletion by age.

use chiplog_wire::messages::IncrementalAlterConfigsRequest;
use chiplog_wire::resume::{self, ResumeResponse};
use chiplog_wire::text;

use crate::{Client, Result, check};

/// The first version of IncrementalAlterConfigs that has tagged fields.
const TAGGED: i16 = 1;

/// Ends every wait, or with `dry_run` only lists them. `None` if the broker does not support it.
pub async fn resume_deletion(client: &mut Client, dry_run: bool) -> Result<Option<ResumeResponse>> {
    let broker = client.any_broker().await?;
    if broker.version::<IncrementalAlterConfigsRequest>()? < TAGGED {
        return Ok(None);
    }
    let request = IncrementalAlterConfigsRequest::default()
        .with_validate_only(dry_run)
        .with_unknown_tagged_fields(resume::request());
    let answer = ResumeResponse::among(&broker.call(&request).await?.unknown_tagged_fields);
    let Some(answer) = answer else { return Ok(None) };
    check(answer.error, answer.message.as_ref().map(text).as_ref(), || "the cluster".into())?;
    Ok(Some(answer))
}
