//! Which handler answers each request, and which services that handler gets.

use std::sync::Arc;

use bytes::Bytes;
use chiplog_log::internal::LogDirs;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, Malformed, Replies, Request, RequestHead};

use super::call::{Call, CallContext, Guarded};
use super::caller::Caller;
use super::fetch::{self, FetchSessions};
use super::groups::{self, membership};
use super::produce::{self, PendingProduce, RecentRefusals};
use super::versions::{self, ApiRange, range};
use super::{
    RawCall, acls, cluster, configs, coordinator, features, log_dirs, logs, nodes, offsets,
    own_requests, quotas, reassign, share, topics, transactions, users,
};
use crate::coordination::{
    GroupCoordinator, MarkerWriter, ProducerIdManager, TransactionCoordinator,
};
use crate::deletion::DeletionControl;
use crate::metadata::{ConfigManager, ControllerChannel, MetadataCache};
use crate::mirrors::MirrorService;
use crate::restore::TopicRestorer;
use crate::share::ShareService;

/// What the table below can give to a handler. No handler sees this struct.
pub(crate) struct HandlerServices {
    pub metadata: Arc<MetadataCache>,
    pub controller: Arc<ControllerChannel>,
    pub configs: Arc<ConfigManager>,
    pub groups: Arc<GroupCoordinator>,
    pub shares: Arc<ShareService>,
    pub transactions: Arc<TransactionCoordinator>,
    pub producer_ids: Arc<ProducerIdManager>,
    pub markers: Arc<MarkerWriter>,
    pub deletion: Arc<DeletionControl>,
    pub restorer: Arc<TopicRestorer>,
    pub mirrors: Arc<MirrorService>,
    pub log_dirs: Arc<LogDirs>,
}

pub(crate) struct Dispatcher {
    context: CallContext,
    services: HandlerServices,
    fetch_sessions: FetchSessions,
    refusals: RecentRefusals,
}

impl Dispatcher {
    pub fn new(context: CallContext, services: HandlerServices) -> Self {
        let limits = &context.settings.limits;
        let fetch_sessions = FetchSessions::new(limits.fetch_sessions, limits.fetch_partitions);
        Self { context, services, fetch_sessions, refusals: RecentRefusals::default() }
    }

    pub fn call<'a>(&'a self, caller: &'a Caller, head: RequestHead) -> Call<'a> {
        Call::new(&self.context, caller, head)
    }

    /// The first half of a Produce, which the connection pipelines. See [`produce::produce`].
    pub fn produce(
        &self,
        call: Call<'_>,
        request: ProduceRequest,
    ) -> impl Future<Output = Result<Option<PendingProduce>, Code>> {
        let HandlerServices { metadata, transactions, .. } = &self.services;
        produce::produce(
            call,
            request,
            Guarded::new(metadata),
            Guarded::new(transactions),
            &self.refusals,
        )
    }

    /// The second half, once `pending` is finished.
    pub fn answer_produce(
        &self,
        mut pending: PendingProduce,
        caller: &Caller,
        replies: &mut Replies,
    ) -> Result<(), Malformed> {
        pending.add_hints(caller, &self.services.metadata);
        pending.push_to(replies, &self.refusals, &self.context.meters)
    }
}

/// Makes the list of what is advertised and the dispatch from one table, so that they agree.
macro_rules! apis {
    ($($request:ty => $($handler:ident)::+($($service:ident),*),)*) => {
        const SUPPORTED: &[ApiRange] = &[
            // Versions 0 to 2 are refused, as in Kafka. But unless they are listed, librdkafka
            // silently stops compressing.
            (ProduceRequest::KEY, 0, range::<ProduceRequest>().2),
            range::<SaslHandshakeRequest>(),
            range::<SaslAuthenticateRequest>(),
            range::<FetchRequest>(),
            range::<ShareFetchRequest>(),
            range::<ApiVersionsRequest>(),
            range::<JoinGroupRequest>(),
            range::<SyncGroupRequest>(),
            range::<ConsumerGroupHeartbeatRequest>(),
            $(range::<$request>()),*
        ];

        impl Dispatcher {
            /// Answers any request but Produce and those of a login.
            pub async fn dispatch(&self, raw: RawCall<'_>, frame: Bytes) -> Result<(), Malformed> {
                let (call, services) = (raw.call, &self.services);
                let groups = Guarded::new(&*services.groups);
                match call.head.key {
                    FetchRequest::KEY => {
                        let metadata = Guarded::new(&*services.metadata);
                        fetch::fetch(raw, frame, metadata, &self.fetch_sessions).await
                    }
                    ShareFetchRequest::KEY => {
                        let (metadata, shares) = (Guarded::new(&*services.metadata), Guarded::new(&*services.shares));
                        Box::pin(share::fetch::share_fetch(raw, frame, metadata, shares)).await
                    }
                    ApiVersionsRequest::KEY => versions::api_versions(raw, frame, SUPPORTED),
                    JoinGroupRequest::KEY => Box::pin(membership::join_group(raw, frame, groups)).await,
                    SyncGroupRequest::KEY => Box::pin(membership::sync_group(raw, frame, groups)).await,
                    ConsumerGroupHeartbeatRequest::KEY => {
                        Box::pin(membership::consumer_group_heartbeat(raw, frame, groups)).await
                    }
                    $(<$request>::KEY => {
                        let _turn = call.turns().for_request(frame.len()).await;
                        let client_id = RequestHead::client_id(&frame).to_owned();
                        let call = call.with_client_id(&client_id);
                        // Boxed, so that a connection is not as large as the largest handler.
                        let response = Box::pin($($handler)::+(
                            call,
                            call.decode::<$request>(frame)?,
                            $(Guarded::new(&*services.$service)),*
                        ))
                        .await;
                        raw.replies.push(&call.head, &call.finish(response))
                    })*
                    key => Err(Malformed::Api(key)),
                }
            }
        }
    };
}

apis! {
    MetadataRequest => cluster::metadata(metadata, configs, controller, mirrors),
    DescribeTopicPartitionsRequest => cluster::describe_topic_partitions(metadata),
    DescribeClusterRequest => cluster::describe_cluster(metadata),
    ListOffsetsRequest => offsets::list_offsets(metadata),
    OffsetForLeaderEpochRequest => offsets::offset_for_leader_epoch(metadata),
    FindCoordinatorRequest => coordinator::find_coordinator(metadata, groups, transactions),
    CreateTopicsRequest => topics::create_topics(metadata, configs, controller),
    DeleteTopicsRequest => topics::delete_topics(metadata, controller, groups),
    CreatePartitionsRequest => topics::create_partitions(metadata, controller),
    DescribeConfigsRequest => configs::describe::describe_configs(metadata, configs, log_dirs),
    ListConfigResourcesRequest => configs::describe::list_config_resources(metadata),
    AlterConfigsRequest => configs::alter::alter_configs(metadata, configs, controller),
    IncrementalAlterConfigsRequest => own_requests::incremental_alter_configs(metadata, configs, controller, deletion, restorer, mirrors),
    HeartbeatRequest => groups::membership::heartbeat(groups),
    LeaveGroupRequest => groups::membership::leave_group(groups),
    OffsetCommitRequest => groups::commit::offset_commit(metadata, groups),
    TxnOffsetCommitRequest => groups::commit::txn_offset_commit(metadata, groups, transactions),
    OffsetFetchRequest => groups::offsets::offset_fetch(metadata, groups),
    OffsetDeleteRequest => groups::offsets::offset_delete(groups),
    ListGroupsRequest => groups::admin::list_groups(groups),
    DescribeGroupsRequest => groups::admin::describe_groups(groups),
    DeleteGroupsRequest => groups::admin::delete_groups(groups, shares),
    ConsumerGroupDescribeRequest => groups::admin::consumer_group_describe(groups),
    ShareGroupHeartbeatRequest => share::groups::share_group_heartbeat(groups),
    ShareGroupDescribeRequest => share::groups::share_group_describe(groups),
    ShareAcknowledgeRequest => share::acknowledge::share_acknowledge(metadata, shares),
    DescribeShareGroupOffsetsRequest => share::offsets::describe_share_group_offsets(metadata, shares),
    AlterShareGroupOffsetsRequest => share::offsets::alter_share_group_offsets(metadata, shares),
    DeleteShareGroupOffsetsRequest => share::offsets::delete_share_group_offsets(metadata, shares),
    InitProducerIdRequest => transactions::producer::init_producer_id(producer_ids, transactions),
    AddPartitionsToTxnRequest => transactions::producer::add_partitions_to_txn(metadata, transactions),
    AddOffsetsToTxnRequest => transactions::producer::add_offsets_to_txn(groups, transactions),
    EndTxnRequest => transactions::producer::end_txn(transactions),
    ListTransactionsRequest => transactions::admin::list_transactions(transactions),
    DescribeTransactionsRequest => transactions::admin::describe_transactions(transactions),
    DescribeProducersRequest => transactions::admin::describe_producers(metadata),
    WriteTxnMarkersRequest => transactions::admin::write_txn_markers(metadata, markers),
    DescribeAclsRequest => acls::describe_acls(metadata),
    CreateAclsRequest => acls::create_acls(controller),
    DeleteAclsRequest => acls::delete_acls(metadata, controller),
    DescribeUserScramCredentialsRequest => users::describe_user_scram_credentials(metadata),
    AlterUserScramCredentialsRequest => users::alter_user_scram_credentials(metadata, controller),
    DescribeClientQuotasRequest => quotas::describe_client_quotas(metadata),
    AlterClientQuotasRequest => quotas::alter_client_quotas(metadata, controller),
    UpdateFeaturesRequest => features::update_features(),
    DeleteRecordsRequest => logs::delete_records(metadata, controller),
    DescribeLogDirsRequest => log_dirs::describe_log_dirs(metadata, log_dirs),
    AlterReplicaLogDirsRequest => log_dirs::alter_replica_log_dirs(metadata, log_dirs),
    ElectLeadersRequest => reassign::elect_leaders(metadata, controller),
    AlterPartitionReassignmentsRequest => reassign::alter_partition_reassignments(metadata, controller),
    ListPartitionReassignmentsRequest => reassign::list_partition_reassignments(metadata),
    DescribeQuorumRequest => nodes::describe_quorum(metadata, controller),
    AddRaftVoterRequest => nodes::add_raft_voter(controller),
    RemoveRaftVoterRequest => nodes::remove_raft_voter(controller),
    UnregisterBrokerRequest => nodes::unregister_broker(controller),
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
