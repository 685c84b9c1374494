//! The Fetch response, encoded by hand so that its records can stay in their files.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use chiplog_log::Offset;
use chiplog_log::internal::LeaderEpoch;
use chiplog_record::OffsetExt;
use uuid::Uuid;

use crate::fields::put_varint;
use crate::message::{begin_frame, end_frame};
use crate::{Code, Payload, Replies, RequestHead, StrBytes};

/// The first version in which a response says where a leader is.
pub const HINTS: i16 = 16;

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    /// Up to version 12.
    Name(Arc<str>),
    /// From version 13.
    Id(Uuid),
}

/// The whole response.
#[derive(Debug, Default)]
pub struct Response {
    /// How long the client is held back by a quota.
    pub throttle_time_ms: i32,
    /// An error about the session.
    pub error: Option<Code>,
    /// The session, or 0.
    pub session_id: i32,
    /// Adjacent partitions of one topic are encoded under one topic entry.
    pub partitions: Vec<FetchedPartition>,
    /// Of the leaders that the partitions name.
    pub endpoints: Endpoints,
}

/// The host, the port and the rack of some nodes, by their ids.
pub type Endpoints = BTreeMap<i32, ((StrBytes, i32), Option<StrBytes>)>;

/// Who leads a partition, for a client that has asked another node or in an old epoch.
#[derive(Clone, Copy, Debug)]
pub struct CurrentLeader {
    /// Its id.
    pub node: i32,
    /// The epoch in which it leads.
    pub epoch: LeaderEpoch,
}

/// One partition's part.
#[derive(Debug)]
pub struct FetchedPartition {
    /// Its topic.
    pub topic: TopicKey,
    /// Its number.
    pub index: i32,
    /// What went wrong.
    pub error: Option<Code>,
    /// Where it starts and ends. Unknown after an error.
    pub bounds: Option<Bounds>,
    /// Where the fetcher's log stops agreeing with this one.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// Where to ask instead, after an error.
    pub leader: Option<CurrentLeader>,
    /// The follower that a consumer should read from instead.
    pub preferred_replica: Option<i32>,
    /// For `read_committed`: each aborted transaction's producer and first offset.
    pub aborted: Option<Vec<(i64, Offset)>>,
    /// Its batches.
    pub batches: Option<Payload>,
}

/// What a fetcher is told of a log's extent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the log start offset, the high watermark and the LSO")]
pub struct Bounds {
    pub start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
}

impl Response {
    /// Adds this to `replies`, as the answer to `request`.
    pub fn push_to(self, replies: &mut Replies, request: &RequestHead) {
        let form = Form { version: request.version };
        let out = &mut replies.bytes;
        let start = begin_frame(out);
        out.put_i32(request.correlation_id);
        form.no_tags(out);
        out.put_i32(self.throttle_time_ms);
        if form.version >= 7 {
            out.put_i16(self.error.map_or(0, |error| error.code()));
            out.put_i32(self.session_id);
        }

        let topics = || self.partitions.chunk_by(|a, b| a.topic == b.topic);
        form.length(out, Some(topics().count()), 4);
        let mut in_files = 0;
        for partitions in topics() {
            form.topic(&mut replies.bytes, &partitions[0].topic);
            form.length(&mut replies.bytes, Some(partitions.len()), 4);
            for partition in partitions {
                form.before_records(&mut replies.bytes, partition);
                in_files += partition.batches.clone().map_or(0, |all| replies.push_payload(all));
                form.after_records(&mut replies.bytes, partition);
            }
            form.no_tags(&mut replies.bytes);
        }
        form.endpoints(&mut replies.bytes, &self.endpoints);
        end_frame(&mut replies.bytes, start, in_files);
    }
}

#[derive(Clone, Copy)]
struct Form {
    version: i16,
}

impl Form {
    fn is_flexible(self) -> bool {
        self.version >= 12
    }

    fn topic(self, out: &mut BytesMut, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => out.put_slice(id.as_bytes()),
            TopicKey::Name(name) => {
                self.length(out, Some(name.len()), 2);
                out.put_slice(name.as_bytes());
            }
        }
    }

    fn before_records(self, out: &mut BytesMut, partition: &FetchedPartition) {
        let bound =
            |which: fn(Bounds) -> Offset| partition.bounds.map_or(-1, |bounds| which(bounds).raw());
        out.put_i32(partition.index);
        out.put_i16(partition.error.map_or(0, |error| error.code()));
        out.put_i64(bound(|bounds| bounds.high_watermark));
        out.put_i64(bound(|bounds| bounds.last_stable));
        if self.version >= 5 {
            out.put_i64(bound(|bounds| bounds.start));
        }
        self.length(out, partition.aborted.as_ref().map(Vec::len), 4);
        for (producer, first) in partition.aborted.iter().flatten() {
            out.put_i64(*producer);
            out.put_i64(first.raw());
            self.no_tags(out);
        }
        if self.version >= 11 {
            out.put_i32(partition.preferred_replica.unwrap_or(-1));
        }
        self.length(out, Some(partition.batches.as_ref().map_or(0, Payload::size)), 4);
    }

    fn after_records(self, out: &mut BytesMut, partition: &FetchedPartition) {
        if !self.is_flexible() {
            return;
        }
        out.put_u8(u8::from(partition.diverging.is_some()) + u8::from(partition.leader.is_some()));
        if let Some((epoch, end)) = partition.diverging {
            let (tag, size) = (0, 13);
            out.put_slice(&[tag, size]);
            out.put_i32(epoch.0);
            out.put_i64(end.raw());
            self.no_tags(out);
        }
        if let Some(CurrentLeader { node, epoch }) = partition.leader {
            let (tag, size) = (1, 9);
            out.put_slice(&[tag, size]);
            out.put_i32(node);
            out.put_i32(epoch.0);
            self.no_tags(out);
        }
    }

    /// The tagged fields of the whole response.
    fn endpoints(self, out: &mut BytesMut, endpoints: &Endpoints) {
        if endpoints.is_empty() || self.version < HINTS {
            return self.no_tags(out);
        }
        let mut field = BytesMut::new();
        self.length(&mut field, Some(endpoints.len()), 4);
        for (&node, ((host, port), rack)) in endpoints {
            field.put_i32(node);
            self.length(&mut field, Some(host.len()), 2);
            field.put_slice(host.as_bytes());
            field.put_i32(*port);
            self.length(&mut field, rack.as_ref().map(|rack| rack.len()), 2);
            field.put_slice(rack.as_deref().unwrap_or_default().as_bytes());
            self.no_tags(&mut field);
        }
        let (count, tag) = (1, 0);
        out.put_slice(&[count, tag]);
        put_varint(out, field.len());
        out.put_slice(&field);
    }

    /// A length or null, which old versions give in `width` bytes.
    fn length(self, out: &mut BytesMut, length: Option<usize>, width: usize) {
        if !self.is_flexible() {
            return out.put_int(length.map_or(-1, |length| length as i64), width);
        }
        put_varint(out, length.map_or(0, |length| length + 1));
    }

    fn no_tags(self, out: &mut BytesMut) {
        out.put_bytes(0, usize::from(self.is_flexible()));
    }
}
