//! The APIs of `shapes.txt`, as types. A test checks that the two lists agree.

/// Calls a macro with the type of each request that can be decoded. Those must be in scope.
#[macro_export]
macro_rules! with_requests {
    ($then:ident) => {
        $then! {
            ApiVersionsRequest, MetadataRequest,
            ProduceRequest, FetchRequest,
            ListOffsetsRequest, ElectLeadersRequest,
            AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest,
            DescribeQuorumRequest, UnregisterBrokerRequest,
            AddRaftVoterRequest, OffsetForLeaderEpochRequest,
            InitProducerIdRequest, FindCoordinatorRequest,
            CreateTopicsRequest, DeleteTopicsRequest,
            DescribeConfigsRequest, DescribeClusterRequest,
            JoinGroupRequest, SyncGroupRequest,
            HeartbeatRequest, LeaveGroupRequest,
            OffsetCommitRequest, OffsetFetchRequest,
            OffsetDeleteRequest, ListGroupsRequest,
            DescribeGroupsRequest, DeleteGroupsRequest,
            DescribeAclsRequest, AlterConfigsRequest,
            IncrementalAlterConfigsRequest, CreatePartitionsRequest,
            DeleteRecordsRequest, DescribeLogDirsRequest,
            DescribeTopicPartitionsRequest, ConsumerGroupHeartbeatRequest,
            ConsumerGroupDescribeRequest, AddPartitionsToTxnRequest,
            AddOffsetsToTxnRequest, EndTxnRequest,
            TxnOffsetCommitRequest, WriteTxnMarkersRequest,
            ListTransactionsRequest, DescribeTransactionsRequest,
            DescribeProducersRequest, SaslHandshakeRequest,
            SaslAuthenticateRequest, CreateAclsRequest,
            DeleteAclsRequest, DescribeUserScramCredentialsRequest,
            AlterUserScramCredentialsRequest, RemoveRaftVoterRequest,
            ListConfigResourcesRequest, DescribeClientQuotasRequest,
            UpdateFeaturesRequest, AlterClientQuotasRequest,
            AlterReplicaLogDirsRequest, ShareGroupHeartbeatRequest,
            ShareGroupDescribeRequest, ShareFetchRequest,
            ShareAcknowledgeRequest, DescribeShareGroupOffsetsRequest,
            AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest,
        }
    };
}
