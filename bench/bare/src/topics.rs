//! Topics, and the requests that a load makes before and after it is measured.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::list_offsets_response::*;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::*;
use parking_lot::RwLock;

use crate::partition::Partition;
use crate::{Result, VERSIONS};

const LATEST: i64 = -1;

pub struct Topics {
    dir: PathBuf,
    address: SocketAddr,
    by_name: RwLock<HashMap<String, Arc<[Partition]>>>,
}

impl Topics {
    pub fn new(dir: PathBuf, address: SocketAddr) -> Result<Self> {
        std::fs::create_dir_all(&dir)?;
        Ok(Self { dir, address, by_name: RwLock::default() })
    }

    pub fn get(&self, name: &str) -> Result<Arc<[Partition]>> {
        self.by_name.read().get(name).cloned().ok_or_else(|| "no such topic".into())
    }

    pub fn create(&self, request: &CreateTopicsRequest) -> Result<CreateTopicsResponse> {
        let (mut topics, mut response) = (self.by_name.write(), CreateTopicsResponse::default());
        for topic in &request.topics {
            let mut result = CreatableTopicResult::default().with_name(topic.name.clone());
            if topics.contains_key(topic.name.as_str()) {
                result.error_code = ResponseError::TopicAlreadyExists.code();
            } else {
                let name = topic.name.replace('/', "_");
                let create = |at| Partition::create(&self.dir.join(format!("{name}-{at}")));
                let partitions = (0..topic.num_partitions).map(create).collect::<Result<_>>()?;
                topics.insert(topic.name.to_string(), partitions);
            }
            response.topics.push(result);
        }
        Ok(response)
    }

    pub fn metadata(&self, request: &MetadataRequest) -> Result<MetadataResponse> {
        let broker = MetadataResponseBroker::default()
            .with_host(self.address.ip().to_string().into())
            .with_port(self.address.port().into());
        let mut response = MetadataResponse::default().with_brokers(vec![broker]);
        for name in request.topics.iter().flatten().filter_map(|topic| topic.name.clone()) {
            let describe = |at| MetadataResponsePartition::default().with_partition_index(at);
            let partitions = (0..self.get(&name)?.len() as i32).map(describe).collect();
            let topic = MetadataResponseTopic::default().with_name(Some(name));
            response.topics.push(topic.with_partitions(partitions));
        }
        Ok(response)
    }

    pub fn list_offsets(&self, request: &ListOffsetsRequest) -> Result<ListOffsetsResponse> {
        let mut response = ListOffsetsResponse::default();
        for topic in &request.topics {
            let partitions = self.get(&topic.name)?;
            let answers = topic.partitions.iter().map(|asked| {
                let end = partitions[asked.partition_index as usize].end();
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_offset(if asked.timestamp == LATEST { end } else { 0 })
            });
            let answer = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
            response.topics.push(answer.with_partitions(answers.collect()));
        }
        Ok(response)
    }
}

pub fn api_versions(_: ApiVersionsRequest) -> Result<ApiVersionsResponse> {
    let describe = |(key, version): (ApiKey, i16)| {
        let api = ApiVersion::default().with_api_key(key as i16);
        api.with_min_version(version).with_max_version(version)
    };
    Ok(ApiVersionsResponse::default().with_api_keys(VERSIONS.map(describe).into()))
}
