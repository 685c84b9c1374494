//! The names of the objects under a cluster's prefix.

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use object_store::path::Path;

use crate::recorded::{Claim, Home, PointId, PointKind, SpanId};

pub(crate) const CLAIMS: &str = "claims";
pub(crate) const HEARTBEATS: &str = "heartbeats";
pub(crate) const PACKS: &str = "packs";
pub(crate) const POINTS: &str = "points";
pub(crate) const PROBES: &str = "probes";
pub(crate) const TOPICS: &str = "topics";

/// Begins the name of a claim and of a restore point. A later layout of the bucket has another.
const FORMAT: &str = "v1";
const KINDS: [(PointKind, &str); 3] =
    [(PointKind::Delta, "delta"), (PointKind::Full, "full"), (PointKind::Root, "root")];

/// The two objects of a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SpanObject {
    Batches,
    Sidecar,
}

/// What the name of a pack, or of one of a span's objects, says.
pub(crate) struct Uploaded {
    /// The number of a span's partition.
    pub index: Option<u32>,
    pub serial: u64,
    pub nonce: Id,
}

/// For a span of the partition with this `index`. Each span outside a pack has a directory,
/// because Kafka's tools need a segment to be named by its base alone.
pub(crate) fn span(index: u32, span: SpanId, object: SpanObject) -> Path {
    let SpanId { base, end, leader_epoch, serial, nonce, home } = span;
    let Home::Topic(topic) = home else { return pack(serial, nonce) };
    let file = match object {
        SpanObject::Batches => format!("{:020}.log", base.0),
        SpanObject::Sidecar => "chiplog.sidecar".into(),
    };
    let span = format!("{:020}.{end}.{leader_epoch}.{serial}.{nonce}", base.0);
    format!("{}/{index}/{span}/{file}", spans_of(topic)).into()
}

/// Those of a span's objects that exist. A span without batches has only a sidecar.
pub(crate) fn objects_of(index: u32, id: SpanId) -> impl Iterator<Item = Path> {
    let batches = (id.base < id.end && id.home != Home::Pack).then_some(SpanObject::Batches);
    batches.into_iter().chain([SpanObject::Sidecar]).map(move |object| span(index, id, object))
}

/// The directory of the spans that were uploaded for a topic.
pub(crate) fn spans_of(topic: Id) -> String {
    format!("{TOPICS}/{topic}")
}

pub(crate) fn pack(serial: u64, nonce: Id) -> Path {
    format!("{PACKS}/{serial}.{nonce}").into()
}

pub(crate) fn parse_upload(path: &Path) -> Option<Uploaded> {
    let (index, [serial, nonce]) = match fields(path.as_ref(), '/') {
        Some([TOPICS, _, index, span, _]) => {
            let [_, _, _, serial, nonce] = fields(span, '.')?;
            (Some(index.parse().ok()?), [serial, nonce])
        }
        _ => (None, fields(path.as_ref().strip_prefix(PACKS)?.strip_prefix('/')?, '.')?),
    };
    Some(Uploaded { index, serial: serial.parse().ok()?, nonce: Id::parse(nonce)? })
}

pub(crate) fn point(
    PointId { generation, number, time, kind, is_partial, nonce }: PointId,
) -> Path {
    let (kind, extent) = (KINDS[kind as usize].1, if is_partial { "partial" } else { "whole" });
    format!("{POINTS}/{FORMAT}.{generation}.{number:010}.{time}.{kind}.{extent}.{nonce}").into()
}

pub(crate) fn parse_point(path: &Path) -> Option<PointId> {
    let [FORMAT, generation, number, time, kind, extent, nonce] = fields(path.filename()?, '.')?
    else {
        return None;
    };
    let id = PointId {
        generation: generation.parse().ok()?,
        number: number.parse().ok()?,
        time: Timestamp(time.parse().ok()?),
        kind: KINDS.into_iter().find(|&(_, name)| name == kind)?.0,
        is_partial: extent == "partial",
        nonce: Id::parse(nonce)?,
    };
    (point(id) == *path).then_some(id)
}

/// Whether the name begins with another version than this release writes.
pub(crate) fn is_of_later_format(path: &Path) -> bool {
    let version = path.filename().and_then(|name| name.split('.').next());
    let is_version = |text: &str| text.strip_prefix('v').is_some_and(|n| n.parse::<u32>().is_ok());
    version.is_some_and(|version| version != FORMAT && is_version(version))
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
