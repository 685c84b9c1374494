//! The names of the objects under a cluster's prefix.

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use object_store::path::Path;

use crate::recorded::{Claim, PartitionKey, SpanId};

pub(crate) const CLAIMS: &str = "claims";
pub(crate) const CONDEMNED: &str = "condemned";
pub(crate) const PROBES: &str = "probes";
pub(crate) const TOPICS: &str = "topics";

/// Begins the name of a claim. A later layout of the bucket has another.
const FORMAT: &str = "v1";

/// The two objects of a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SpanObject {
    Batches,
    Sidecar,
}

/// Each span has a directory, because Kafka's tools need a segment to be named by its base alone.
pub(crate) fn span(partition: PartitionKey, span: SpanId, object: SpanObject) -> Path {
    let (PartitionKey { topic, index }, SpanId { base, end, leader_epoch, serial, nonce }) =
        (partition, span);
    let file = match object {
        SpanObject::Batches => format!("{:020}.log", base.0),
        SpanObject::Sidecar => "chiplog.sidecar".into(),
    };
    let span = format!("{:020}.{end}.{leader_epoch}.{serial}.{nonce}", base.0);
    format!("{TOPICS}/{topic}/{index}/{span}/{file}").into()
}

/// The partition, the serial and the nonce of the span that an object belongs to.
pub(crate) fn parse_span(path: &Path) -> Option<(PartitionKey, u64, Id)> {
    let [TOPICS, topic, index, span, _] = fields(path.as_ref(), '/')? else { return None };
    let [_, _, _, serial, nonce] = fields(span, '.')?;
    let partition = PartitionKey { topic: Id::parse(topic)?, index: index.parse().ok()? };
    Some((partition, serial.parse().ok()?, Id::parse(nonce)?))
}

pub(crate) fn claim(cluster: Id, Claim { serial, incarnation, token }: Claim) -> Path {
    format!("{CLAIMS}/{FORMAT}.{serial:020}.{cluster}.{incarnation}.{token}").into()
}

/// A claim, and the id of the cluster that made it.
pub(crate) fn parse_claim(path: &Path) -> Option<(Id, Claim)> {
    let [FORMAT, serial, cluster, incarnation, token] = fields(path.filename()?, '.')? else {
        return None;
    };
    let (incarnation, token) = (Id::parse(incarnation)?, Id::parse(token)?);
    Some((Id::parse(cluster)?, Claim { serial: serial.parse().ok()?, incarnation, token }))
}

/// An object in `directory` that is made at `time`.
pub(crate) fn dated(directory: &str, time: Timestamp, nonce: Id) -> Path {
    format!("{directory}/{time}.{nonce}").into()
}

pub(crate) fn parse_date(path: &Path) -> Option<Timestamp> {
    let mut fields = path.filename()?.split('.');
    let (time, nonce) = fields.next().zip(fields.next())?;
    Id::parse(nonce).and(time.parse().ok().map(Timestamp))
}

fn fields<const N: usize>(text: &str, separator: char) -> Option<[&str; N]> {
    Vec::from_iter(text.split(separator)).try_into().ok()
}
