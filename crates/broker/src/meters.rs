//! Counting requests, their errors and how long they take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chiplog_log::internal::meters::{Counter, Distribution, Histogram};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, Traffic, fetch};
use parking_lot::Mutex;

/// More than there are APIs.
const KEYS: usize = 96;

pub(crate) struct BrokerMeters {
    pub traffic: Arc<Traffic>,
    pub opened_connections: Counter,
    pub closed_connections: Counter,
    /// The bytes of all Produce requests.
    pub produced_bytes: Counter,
    /// The bytes of batches that were sent to replicas outside the ISR.
    pub copied_bytes: Counter,
    /// The bytes of batches that consumers have read from this node's followers.
    pub follower_read_bytes: Counter,
    /// By API key.
    requests: [Histogram; KEYS],
    /// By API key and code.
    errors: Mutex<BTreeMap<(i16, i16), u64>>,
}

/// What clients have written to a topic and read from it, through this node.
#[derive(Default)]
pub struct TopicMeters {
    /// As they were sent.
    pub produced_bytes: Counter,
    /// The records in those bytes.
    pub produced_records: Counter,
    /// As they are stored.
    pub fetched_bytes: Counter,
}

impl BrokerMeters {
    pub fn new() -> Self {
        let (traffic, opened_connections, closed_connections, errors) = Default::default();
        let (produced_bytes, copied_bytes, follower_read_bytes) = Default::default();
        let requests = std::array::from_fn(|_| Histogram::default());
        Self {
            traffic,
            opened_connections,
            closed_connections,
            produced_bytes,
            copied_bytes,
            follower_read_bytes,
            requests,
            errors,
        }
    }

    /// Counts a request that was read at `began`, and whose answer is ready.
    pub fn count_request(&self, key: i16, began: Instant) {
        self.requests.get(key as usize).inspect(|histogram| histogram.add(began.elapsed()));
    }

    pub fn count_errors(&self, key: i16, response: &impl Coded) {
        response.each_code(&mut |code| {
            if code != 0 {
                *self.errors.lock().entry((key, code)).or_default() += 1;
            }
        });
    }

    /// For each API that has been asked, by its name.
    pub fn requests(&self) -> Vec<(String, Distribution)> {
        let all = (0..).zip(&self.requests).map(|(key, histogram)| (key, histogram.get()));
        all.filter(|(_, taken)| taken.count > 0).map(|(key, taken)| (name_of(key), taken)).collect()
    }

    /// For each API and error, by their names.
    pub fn errors(&self) -> Vec<(String, String, u64)> {
        let named = |(&(key, code), &count): (&(i16, i16), &u64)| {
            Some((name_of(key), format!("{:?}", Code::try_from_code(code)?), count))
        };
        self.errors.lock().iter().filter_map(named).collect()
    }
}

fn name_of(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|()| key.to_string(), |key| format!("{key:?}"))
}

/// A response, which has error codes in one or more places.
pub(crate) trait Coded {
    fn each_code(&self, each: &mut impl FnMut(i16));
}

impl Coded for Code {
    fn each_code(&self, each: &mut impl FnMut(i16)) {
        each(self.code());
    }
}

impl Coded for fetch::Response {
    fn each_code(&self, each: &mut impl FnMut(i16)) {
        let of_partitions = self.partitions.iter().filter_map(|partition| partition.error);
        self.error.into_iter().chain(of_partitions).for_each(|code| each(code.code()));
    }
}

impl Coded for chiplog_wire::share_fetch::Response {
    fn each_code(&self, each: &mut impl FnMut(i16)) {
        let of_partitions =
            self.partitions.iter().flat_map(|it| [&it.error, &it.acknowledge_error]);
        of_partitions.chain([&self.error]).flatten().for_each(|(code, _)| each(code.code()));
    }
}

/// Each pair of brackets has the lists that lead to an `error_code`.
macro_rules! coded {
    ($($response:ty: $([$($list:ident)*])+;)*) => {$(
        impl Coded for $response {
            fn each_code(&self, each: &mut impl FnMut(i16)) {
                $(coded!(@ self, each, $($list)*);)+
            }
        }
    )*};
    (@ $item:expr, $each:ident,) => { $each($item.error_code) };
    (@ $item:expr, $each:ident, $list:ident $($rest:ident)*) => {
        $item.$list.iter().for_each(|item| coded!(@ item, $each, $($rest)*))
    };
}

coded! {
    ProduceResponse: [responses partition_responses];
    ApiVersionsResponse: [];
    MetadataResponse: [] [topics] [topics partitions];
    DescribeTopicPartitionsResponse: [topics] [topics partitions];
    DescribeClusterResponse: [];
    ListOffsetsResponse: [topics partitions];
    OffsetForLeaderEpochResponse: [topics partitions];
    FindCoordinatorResponse: [] [coordinators];
    CreateTopicsResponse: [topics];
    DeleteTopicsResponse: [responses];
    CreatePartitionsResponse: [results];
    DescribeConfigsResponse: [results];
    ListConfigResourcesResponse: [];
    DescribeClientQuotasResponse: [];
    AlterClientQuotasResponse: [entries];
    UpdateFeaturesResponse: [];
    AlterConfigsResponse: [responses];
    IncrementalAlterConfigsResponse: [responses];
    JoinGroupResponse: [];
    SyncGroupResponse: [];
    HeartbeatResponse: [];
    LeaveGroupResponse: [] [members];
    ConsumerGroupHeartbeatResponse: [];
    OffsetCommitResponse: [topics partitions];
    TxnOffsetCommitResponse: [topics partitions];
    OffsetFetchResponse: [] [topics partitions] [groups] [groups topics partitions];
    OffsetDeleteResponse: [] [topics partitions];
    ListGroupsResponse: [];
    DescribeGroupsResponse: [groups];
    DeleteGroupsResponse: [results];
    ConsumerGroupDescribeResponse: [groups];
    ShareGroupHeartbeatResponse: [];
    ShareGroupDescribeResponse: [groups];
    ShareAcknowledgeResponse: [] [responses partitions];
    DescribeShareGroupOffsetsResponse: [groups] [groups topics partitions];
    AlterShareGroupOffsetsResponse: [] [responses partitions];
    DeleteShareGroupOffsetsResponse: [] [responses];
    InitProducerIdResponse: [];
    AddOffsetsToTxnResponse: [];
    EndTxnResponse: [];
    ListTransactionsResponse: [];
    DescribeTransactionsResponse: [transaction_states];
    DescribeProducersResponse: [topics partitions];
    WriteTxnMarkersResponse: [markers topics partitions];
    DescribeAclsResponse: [];
    CreateAclsResponse: [results];
    DeleteAclsResponse: [filter_results];
    DescribeUserScramCredentialsResponse: [] [results];
    AlterUserScramCredentialsResponse: [results];
    DeleteRecordsResponse: [topics partitions];
    DescribeLogDirsResponse: [] [results];
    AlterReplicaLogDirsResponse: [results partitions];
    ElectLeadersResponse: [] [replica_election_results partition_result];
    AlterPartitionReassignmentsResponse: [] [responses partitions];
    ListPartitionReassignmentsResponse: [];
    DescribeQuorumResponse: [] [topics partitions];
    AddRaftVoterResponse: [];
    RemoveRaftVoterResponse: [];
    UnregisterBrokerResponse: [];
}

impl Coded for AddPartitionsToTxnResponse {
    fn each_code(&self, each: &mut impl FnMut(i16)) {
        let batched = self.results_by_transaction.iter().flat_map(|all| &all.topic_results);
        let topics = self.results_by_topic_v3_and_below.iter().chain(batched);
        let partitions = topics.flat_map(|topic| &topic.results_by_partition);
        partitions.map(|p| p.partition_error_code).chain([self.error_code]).for_each(each);
    }
}
