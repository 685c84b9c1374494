//! The requests about mirrors, which come as a tagged field of IncrementalAlterConfigs.

use chiplog_mirror::messages::{MirrorAnswer, MirrorRequest, MirrorStatus};
use chiplog_security::acl::Operation::{Alter, Describe, DescribeConfigs};
use chiplog_security::acl::ResourceType::Topic;
use chiplog_wire::Code;

use super::{Call, Guarded};
use crate::changes::Change;
use crate::mirrors::MirrorService;

/// Takes the JSON of a request, and returns that of its answer.
pub(super) async fn answer(
    call: Call<'_>,
    json: &[u8],
    dry_run: bool,
    service: Guarded<'_, MirrorService>,
) -> Vec<u8> {
    // The parser's message could quote a password.
    let unreadable = |_| (Code::InvalidRequest.code(), "the request cannot be read".into());
    let outcome = async {
        run(call, serde_json::from_slice(json).map_err(unreadable)?, dry_run, service).await
    };
    serde_json::to_vec::<MirrorAnswer>(&outcome.await).unwrap_or_default()
}

async fn run(
    call: Call<'_>,
    request: MirrorRequest,
    dry_run: bool,
    service: Guarded<'_, MirrorService>,
) -> MirrorAnswer {
    let action = match request {
        MirrorRequest::Status { .. } => None,
        MirrorRequest::Start { .. } => Some("started mirror"),
        MirrorRequest::Promote { is_forced: false, .. } => Some("promoted mirror"),
        MirrorRequest::Promote { is_forced: true, .. } => Some("promoted mirror by force"),
        MirrorRequest::Stop { .. } => Some("stopped mirror"),
    };
    let permit = call.cluster(if action.is_some() { Alter } else { DescribeConfigs });
    let service = service.open(permit.map_err(|code| (code.code(), String::new()))?);
    let answer = service.mirrors.answer(request, dry_run).await;
    let mut all = answer.map_err(|error| (Code::InvalidRequest.code(), error.to_string()))?;
    for mirror in &mut all {
        match action {
            Some(action) if !dry_run => {
                let after = format!(
                    "from={}, topics={}",
                    mirror.plan.from,
                    mirror.topics.len() + mirror.waiting.len()
                );
                call.record(Change::new(action, &mirror.name, "", after))
            }
            Some(_) => {}
            None => hide_topics(call, mirror),
        }
    }
    Ok(all)
}

/// Leaves out what the client may not describe.
fn hide_topics(call: Call<'_>, mirror: &mut MirrorStatus) {
    let is_shown = |name: &String| call.may(Describe, Topic, name);
    let count = |it: &MirrorStatus| it.topics.len() + it.waiting.len();
    let before = count(mirror);
    mirror.topics.retain(|topic| is_shown(&topic.name));
    [&mut mirror.waiting, &mut mirror.taken].into_iter().for_each(|names| names.retain(is_shown));
    if count(mirror) < before {
        mirror.troubles =
            vec!["you may not describe some of its topics, so its status is not complete".into()];
    }
}
