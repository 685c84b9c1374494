//! The two loops that are measured.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::Decodable;

use crate::topics::Topics;
use crate::{Reply, Result};

/// The bytes of a partition's answer that come before its records.
const PARTITION_HEAD: usize = 30;

pub fn produce(topics: &Topics, request: &ProduceRequest) -> Result<ProduceResponse> {
    let mut response = ProduceResponse::default();
    for topic in &request.topic_data {
        let (partitions, mut answers) = (topics.get(&topic.name)?, Vec::new());
        for data in &topic.partition_data {
            let batch = data.records.as_deref().unwrap_or_default();
            let partition = &partitions[data.index as usize];
            let offset = partition.append(batch)?;
            if request.acks == -1 {
                partition.file.sync_data()?;
            }
            let answer = PartitionProduceResponse::default().with_index(data.index);
            answers.push(answer.with_base_offset(offset));
        }
        let answer = TopicProduceResponse::default().with_name(topic.name.clone());
        response.responses.push(answer.with_partition_responses(answers));
    }
    Ok(response)
}

/// Answers for the first partition only, which in a load has more than a response can take.
pub fn fetch(
    topics: &Topics,
    mut body: Bytes,
    reply: &Reply<'_>,
    mut to: &TcpStream,
) -> Result<()> {
    let request = FetchRequest::decode(&mut body, reply.version)?;
    let topic = request.topics.first().ok_or("no topic")?;
    let asked = topic.partitions.first().ok_or("no partition")?;
    let partition = &topics.get(&topic.topic)?[asked.partition as usize];
    let patience = Duration::from_millis(request.max_wait_ms as u64);
    let mut bytes = partition.find(asked.fetch_offset, request.max_bytes as u64, patience);

    let (size, end, mut head) = (bytes.end - bytes.start, partition.end(), Vec::new());
    let (throttle, error, aborts) = (0, 0, -1);
    head.put_u32((18 + topic.topic.len() + PARTITION_HEAD) as u32 + size as u32);
    [reply.id, throttle, 1].into_iter().for_each(|number| head.put_i32(number));
    head.put_u16(topic.topic.len() as u16);
    head.put_slice(topic.topic.as_bytes());
    [1, asked.partition].into_iter().for_each(|number| head.put_i32(number));
    head.put_i16(error);
    [end, end].into_iter().for_each(|number| head.put_i64(number));
    [aborts, size as i32].into_iter().for_each(|number| head.put_i32(number));
    if size == 0 {
        return Ok(to.write_all(&head)?);
    }
    rustix::net::send(to, &head, rustix::net::SendFlags::MORE)?;
    while !bytes.is_empty() {
        let left = (bytes.end - bytes.start) as usize;
        rustix::fs::sendfile(to, &partition.file, Some(&mut bytes.start), left)?;
    }
    Ok(())
}
