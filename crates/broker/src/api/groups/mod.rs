//! The requests of groups: membership, committed offsets, and their administration.

pub(super) mod admin;
mod changes;
pub(super) mod commit;
pub(super) mod membership;
pub(super) mod offsets;
mod topics;

use chiplog_coordinator::{Effects, Groups};
use chiplog_security::acl::Operation;
use chiplog_wire::Code;
use chiplog_wire::messages::TopicName;

use super::{Call, Guarded, code_of};
use crate::coordination::GroupCoordinator;

/// Makes a call on the shard of `group`, if the client may do `operation` to the group.
pub(super) async fn with_group<T>(
    call: Call<'_>,
    groups: Guarded<'_, GroupCoordinator>,
    operation: Operation,
    group: &str,
    act: impl FnOnce(&mut Groups, &mut Effects<'_>) -> Result<T, Code>,
) -> Result<T, Code> {
    groups.open(call.group(operation, group)?).shards.of(group).await?.call(act).await?
}

/// For each topic of a request, the code of its refusal. If the whole request is refused, there is no other.
fn refusals<'a>(
    call: Call<'_>,
    whole: Option<Code>,
    names: impl Iterator<Item = &'a TopicName>,
) -> Vec<Option<Code>> {
    names.map(|name| whole.or_else(|| call.topic(Operation::Read, name).err())).collect()
}

/// One code for each item of a request, whether the request failed as a whole or not.
fn codes_of(outcome: Result<Vec<Result<(), Code>>, Code>) -> impl Iterator<Item = i16> {
    let whole = code_of(&outcome);
    outcome.into_iter().flatten().map(|item| code_of(&item)).chain(std::iter::repeat(whole))
}

/// The topics of a response that has only a code for each partition: its topic's refusal, or else
/// the next of the outcome's. Three responses have that form under different types.
macro_rules! answers {
    ($request:expr, $refusals:expr, $outcome:expr, $topic:ty, $partition:ty $(, $id:ident)?) => {{
        let mut codes = $crate::api::groups::codes_of($outcome);
        let topics = $request.topics.into_iter().zip($refusals).map(|(topic, refusal)| {
            let partitions = topic.partitions.iter().map(|given| {
                let code = refusal.map(|code| code.code()).or_else(|| codes.next()).unwrap_or(0);
                <$partition>::default()
                    .with_partition_index(given.partition_index)
                    .with_error_code(code)
            });
            let answer = <$topic>::default()$(.with_topic_id(topic.$id))?;
            answer.with_partitions(partitions.collect()).with_name(topic.name)
        });
        topics.collect()
    }};
}
use answers;
