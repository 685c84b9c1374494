//! Telling a client in any response how long a quota holds it back.

use chiplog_wire::messages::*;

pub(super) trait ThrottleTime {
    /// This does nothing to a response that has no such field.
    fn set_throttle_time(&mut self, _millis: i32) {}
}

impl ThrottleTime for WriteTxnMarkersResponse {}
impl ThrottleTime for DescribeQuorumResponse {}

macro_rules! with_throttle_time {
    ($($response:ty)*) => {
        $(impl ThrottleTime for $response {
            fn set_throttle_time(&mut self, millis: i32) {
                self.throttle_time_ms = millis;
            }
        })*

        /// Early versions lack the field, and must then leave it out.
        #[test]
        fn every_version_can_be_sent_with_a_throttle_time() {
            use chiplog_wire::{Message, Replies, RequestHead};
            $(for version in <$response>::VERSIONS.min..=<$response>::VERSIONS.max {
                let (head, mut response) =
                    (RequestHead { key: 0, version, correlation_id: 0 }, <$response>::default());
                response.set_throttle_time(5);
                let pushed = Replies::default().push(&head, &response);
                assert!(pushed.is_ok(), "{} {version}: {pushed:?}", stringify!($response));
            })*
        }
    };
}

with_throttle_time! {
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AddRaftVoterResponse
    AlterClientQuotasResponse AlterConfigsResponse AlterPartitionReassignmentsResponse
    AlterReplicaLogDirsResponse AlterShareGroupOffsetsResponse DeleteShareGroupOffsetsResponse
    DescribeShareGroupOffsetsResponse ShareAcknowledgeResponse ShareGroupDescribeResponse
    ShareGroupHeartbeatResponse
    AlterUserScramCredentialsResponse ApiVersionsResponse ConsumerGroupDescribeResponse
    ConsumerGroupHeartbeatResponse CreateAclsResponse CreatePartitionsResponse CreateTopicsResponse
    DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse DeleteTopicsResponse
    DescribeAclsResponse DescribeClientQuotasResponse DescribeClusterResponse
    DescribeConfigsResponse DescribeGroupsResponse DescribeLogDirsResponse DescribeProducersResponse
    DescribeTopicPartitionsResponse DescribeTransactionsResponse
    DescribeUserScramCredentialsResponse ElectLeadersResponse EndTxnResponse FindCoordinatorResponse
    HeartbeatResponse IncrementalAlterConfigsResponse InitProducerIdResponse JoinGroupResponse
    LeaveGroupResponse ListConfigResourcesResponse ListGroupsResponse ListOffsetsResponse
    ListPartitionReassignmentsResponse ListTransactionsResponse MetadataResponse
    OffsetCommitResponse OffsetDeleteResponse OffsetFetchResponse OffsetForLeaderEpochResponse
    RemoveRaftVoterResponse SyncGroupResponse TxnOffsetCommitResponse UnregisterBrokerResponse
    UpdateFeaturesResponse
}
