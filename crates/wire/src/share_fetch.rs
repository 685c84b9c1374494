//! The ShareFetch response, encoded by hand so that its records can stay in their files.

use std::ops::Range;

use bytes::{BufMut, BytesMut};
use uuid::Uuid;

use crate::fetch::{CurrentLeader, Endpoints};
use crate::fields::put_varint;
use crate::message::{begin_frame, end_frame};
use crate::{Code, Payload, Replies, RequestHead, StrBytes};

const NO_TAGS: u8 = 0;

/// An error code with its message, unless all is well.
pub type Failure = Option<(Code, Option<StrBytes>)>;

/// The whole response.
#[derive(Debug, Default)]
pub struct Response {
    /// How long the client is held back by a quota.
    pub throttle_time_ms: i32,
    /// An error about the group or the session.
    pub error: Failure,
    /// How long the client holds the records.
    pub lock_ms: i32,
    /// Adjacent partitions of one topic are encoded under one topic entry.
    pub partitions: Vec<SharedPartition>,
    /// Of the leaders that the partitions name.
    pub endpoints: Endpoints,
}

/// One partition's part.
#[derive(Debug, Default)]
pub struct SharedPartition {
    /// Its topic.
    pub topic: Uuid,
    /// Its number.
    pub index: i32,
    /// Why nothing was fetched.
    pub error: Failure,
    /// Why its acknowledgements were refused.
    pub acknowledge_error: Failure,
    /// Where to ask instead, after an error.
    pub leader: Option<CurrentLeader>,
    /// Whole batches, in order.
    pub batches: Vec<Payload>,
    /// The offsets in them that the client now holds, each with the number of this delivery.
    pub acquired: Vec<(Range<u64>, u16)>,
}

impl SharedPartition {
    /// The bytes of its batches.
    pub fn size(&self) -> usize {
        self.batches.iter().map(Payload::size).sum()
    }

    fn put_head(&self, out: &mut BytesMut) {
        out.put_i32(self.index);
        put_failure(out, &self.error);
        put_failure(out, &self.acknowledge_error);
        let leader = self.leader.map_or([-1, -1], |leader| [leader.node, leader.epoch.0]);
        leader.into_iter().for_each(|number| out.put_i32(number));
        out.put_u8(NO_TAGS);
        put_varint(out, self.size() + 1);
    }

    fn put_tail(&self, out: &mut BytesMut) {
        put_varint(out, self.acquired.len() + 1);
        for (offsets, delivery) in &self.acquired {
            out.put_u64(offsets.start);
            out.put_u64(offsets.end - 1);
            out.put_u16(*delivery);
            out.put_u8(NO_TAGS);
        }
        out.put_u8(NO_TAGS);
    }
}

impl Response {
    /// Adds this to `replies`, as the answer to `request`.
    pub fn push_to(self, replies: &mut Replies, request: &RequestHead) {
        let out = &mut replies.bytes;
        let start = begin_frame(out);
        out.put_i32(request.correlation_id);
        out.put_u8(NO_TAGS);
        out.put_i32(self.throttle_time_ms);
        put_failure(out, &self.error);
        out.put_i32(self.lock_ms);

        let topics = || self.partitions.chunk_by(|a, b| a.topic == b.topic);
        put_varint(out, topics().count() + 1);
        let mut in_files = 0;
        for partitions in topics() {
            replies.bytes.put_slice(partitions[0].topic.as_bytes());
            put_varint(&mut replies.bytes, partitions.len() + 1);
            for partition in partitions {
                partition.put_head(&mut replies.bytes);
                partition
                    .batches
                    .iter()
                    .for_each(|it| in_files += replies.push_payload(it.clone()));
                partition.put_tail(&mut replies.bytes);
            }
            replies.bytes.put_u8(NO_TAGS);
        }

        let out = &mut replies.bytes;
        put_varint(out, self.endpoints.len() + 1);
        for (&node, ((host, port), rack)) in &self.endpoints {
            out.put_i32(node);
            put_text(out, Some(host));
            out.put_i32(*port);
            put_text(out, rack.as_ref());
            out.put_u8(NO_TAGS);
        }
        out.put_u8(NO_TAGS);
        end_frame(out, start, in_files);
    }
}

fn put_failure(out: &mut BytesMut, failure: &Failure) {
    out.put_i16(failure.as_ref().map_or(0, |(code, _)| code.code()));
    put_text(out, failure.as_ref().and_then(|(_, message)| message.as_ref()));
}

fn put_text(out: &mut BytesMut, text: Option<&StrBytes>) {
    put_varint(out, text.map_or(0, |text| text.len() + 1));
    out.put_slice(text.map_or(&[], |text| text.as_bytes()));
}
