//! Restore points, which only chiplog has.

use std::time::Duration;

use chiplog_wire::messages::IncrementalAlterConfigsRequest;
use chiplog_wire::restore::{RestoreRequest, RestoreResponse};
use chiplog_wire::text;

use crate::{Client, Result, TIMEOUT, check};

/// The first version of IncrementalAlterConfigs that has tagged fields.
const TAGGED: i16 = 1;
/// Before a restore, the broker downloads and checks all of a compacted topic.
const RESTORE_TIMEOUT: Duration = Duration::from_hours(1);

/// With `dry_run`, nothing changes. `None` if the broker does not know such requests.
pub async fn use_restore_points(
    client: &mut Client,
    asked: &RestoreRequest,
    dry_run: bool,
) -> Result<Option<RestoreResponse>> {
    let broker = client.any_broker().await?;
    if !broker.version::<IncrementalAlterConfigsRequest>().is_ok_and(|version| version >= TAGGED) {
        return Ok(None);
    }
    let request = IncrementalAlterConfigsRequest::default()
        .with_validate_only(dry_run)
        .with_unknown_tagged_fields(asked.to_tags());
    let (subject, timeout) = match asked {
        RestoreRequest::Status => ("the cluster".into(), TIMEOUT),
        RestoreRequest::MakePoint(topic) | RestoreRequest::Purge(topic) => {
            (format!("topic {topic}"), TIMEOUT)
        }
        RestoreRequest::Restore { topic, .. } => (format!("topic {topic}"), RESTORE_TIMEOUT),
    };
    let response = broker.send(&request).await?.response_within(timeout).await?;
    let Some(answer) = RestoreResponse::among(&response.unknown_tagged_fields) else {
        return Ok(None);
    };
    check(answer.error, answer.message.as_ref().map(text).as_ref(), || subject)?;
    Ok(Some(answer))
}
