//! The requests that the broker answers: one file for each family.

mod acls;
mod alter;
mod call;
mod caller;
mod cluster;
mod configs;
mod coordinator;
mod fetch;
mod groups;
mod logs;
mod nodes;
mod offsets;
mod produce;
mod reassign;
mod resume;
mod submit;
mod topics;
mod transactions;
mod users;
mod versions;
mod why;

use std::collections::HashSet;
use std::hash::Hash;
use std::pin::Pin;

use bytes::Bytes;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, Malformed, Replies, Request, versions_of};
use indexmap::{IndexMap, IndexSet};

pub(crate) use self::call::Call;
use self::call::Permitted;
pub(crate) use self::caller::Caller;
pub(crate) use self::fetch::Sessions;
pub(crate) use self::produce::{Appended, Setbacks, produce};

/// One request, and all that its handler may use.
pub(crate) struct Exchange<'a> {
    pub call: Call<'a>,
    pub replies: &'a mut Replies,
    /// Completes when the handler should stop waiting and answer with what it has.
    pub interrupt: Pin<&'a mut (dyn Future<Output = ()> + Send)>,
}

/// Makes the list of what is advertised and the dispatch from one table, so that they agree.
macro_rules! apis {
    ($($request:ty => $handler:path,)*) => {
        /// Each API's key, and its oldest and newest version.
        const SUPPORTED: &[(i16, i16, i16)] = &[
            // Versions 0 to 2 are refused, as in Kafka. But unless they are listed, librdkafka
            // silently stops compressing.
            (ProduceRequest::KEY, 0, range::<ProduceRequest>().2),
            range::<SaslHandshakeRequest>(),
            range::<SaslAuthenticateRequest>(),
            range::<FetchRequest>(),
            range::<ApiVersionsRequest>(),
            range::<JoinGroupRequest>(),
            range::<SyncGroupRequest>(),
            range::<ConsumerGroupHeartbeatRequest>(),
            $(range::<$request>()),*
        ];

        /// Answers any request but Produce, which the connection pipelines, and those of a login.
        pub(crate) async fn dispatch(exchange: Exchange<'_>, frame: Bytes) -> Result<(), Malformed> {
            let (call, head) = (exchange.call, exchange.call.head);
            match head.key {
                FetchRequest::KEY => fetch::fetch(exchange, frame).await,
                ApiVersionsRequest::KEY => versions::api_versions(exchange, frame),
                JoinGroupRequest::KEY => Box::pin(groups::membership::join_group(exchange, frame)).await,
                SyncGroupRequest::KEY => Box::pin(groups::membership::sync_group(exchange, frame)).await,
                ConsumerGroupHeartbeatRequest::KEY => {
                    Box::pin(groups::membership::consumer_group_heartbeat(exchange, frame)).await
                }
                $(<$request>::KEY => {
                    let _turn = call.turns().for_request(frame.len()).await;
                    // Boxed, so that a connection is not as large as the largest handler.
                    let response = Box::pin($handler(call, call.decode::<$request>(frame)?)).await;
                    exchange.replies.push(&head, call.count_errors(&response))
                })*
                key => Err(Malformed::Api(key)),
            }
        }
    };
}

apis! {
    MetadataRequest => cluster::metadata,
    DescribeTopicPartitionsRequest => cluster::describe_topic_partitions,
    DescribeClusterRequest => cluster::describe_cluster,
    ListOffsetsRequest => offsets::list_offsets,
    OffsetForLeaderEpochRequest => offsets::offset_for_leader_epoch,
    FindCoordinatorRequest => coordinator::find_coordinator,
    CreateTopicsRequest => topics::create_topics,
    DeleteTopicsRequest => topics::delete_topics,
    CreatePartitionsRequest => topics::create_partitions,
    DescribeConfigsRequest => configs::describe_configs,
    AlterConfigsRequest => alter::alter_configs,
    IncrementalAlterConfigsRequest => resume::incremental_alter_configs,
    HeartbeatRequest => groups::membership::heartbeat,
    LeaveGroupRequest => groups::membership::leave_group,
    OffsetCommitRequest => groups::commit::offset_commit,
    TxnOffsetCommitRequest => groups::commit::txn_offset_commit,
    OffsetFetchRequest => groups::offsets::offset_fetch,
    OffsetDeleteRequest => groups::offsets::offset_delete,
    ListGroupsRequest => groups::admin::list_groups,
    DescribeGroupsRequest => groups::admin::describe_groups,
    DeleteGroupsRequest => groups::admin::delete_groups,
    ConsumerGroupDescribeRequest => groups::admin::consumer_group_describe,
    InitProducerIdRequest => transactions::producer::init_producer_id,
    AddPartitionsToTxnRequest => transactions::producer::add_partitions_to_txn,
    AddOffsetsToTxnRequest => transactions::producer::add_offsets_to_txn,
    EndTxnRequest => transactions::producer::end_txn,
    ListTransactionsRequest => transactions::admin::list_transactions,
    DescribeTransactionsRequest => transactions::admin::describe_transactions,
    DescribeProducersRequest => transactions::admin::describe_producers,
    WriteTxnMarkersRequest => transactions::admin::write_txn_markers,
    DescribeAclsRequest => acls::describe_acls,
    CreateAclsRequest => acls::create_acls,
    DeleteAclsRequest => acls::delete_acls,
    DescribeUserScramCredentialsRequest => users::describe_user_scram_credentials,
    AlterUserScramCredentialsRequest => users::alter_user_scram_credentials,
    DeleteRecordsRequest => logs::delete_records,
    DescribeLogDirsRequest => logs::describe_log_dirs,
    ElectLeadersRequest => reassign::elect_leaders,
    AlterPartitionReassignmentsRequest => reassign::alter_partition_reassignments,
    ListPartitionReassignmentsRequest => reassign::list_partition_reassignments,
    DescribeQuorumRequest => nodes::describe_quorum,
    AddRaftVoterRequest => nodes::add_raft_voter,
    UnregisterBrokerRequest => nodes::unregister_broker,
}

const fn range<R: Request>() -> (i16, i16, i16) {
    let versions = versions_of::<R>();
    (R::KEY, *versions.start(), *versions.end())
}

fn code_of<T>(outcome: &Result<T, Code>) -> i16 {
    outcome.as_ref().err().map_or(0, Code::code)
}

/// The partitions that a request names, each once, or a small request could demand a vast response.
fn by_topic(
    topics: impl Iterator<Item = (TopicName, Vec<i32>)>,
) -> IndexMap<TopicName, IndexSet<i32>> {
    let mut named = IndexMap::<_, IndexSet<_>>::new();
    topics.for_each(|(name, partitions)| named.entry(name).or_default().extend(partitions));
    named
}

/// The keys that come more than once.
fn repeated<K: Eq + Hash + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}

#[test]
fn the_manual_lists_what_is_advertised() {
    let mut apis = std::collections::BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    for &(key, oldest, newest) in SUPPORTED {
        let name = format!("{:?}", ApiKey::try_from(key).unwrap());
        apis.entry((oldest, newest)).or_default().insert(name);
    }
    let rows = apis.into_iter().map(|((oldest, newest), names)| {
        let more = if newest > oldest { format!("–{newest}") } else { String::new() };
        format!("| {oldest}{more} | {} |\n", Vec::from_iter(names).join(", "))
    });
    crate::manual::check("compatibility.md", &[("Versions", rows.collect())]);
}
