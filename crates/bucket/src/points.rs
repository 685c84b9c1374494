//! The objects of restore points, and the heartbeats that stand in for them while nothing changes.
//! What a point holds is the cluster's business.

use std::time::Duration;

use bytes::Bytes;
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use chiplog_record::crc32c;
use futures_util::TryStreamExt;
use futures_util::future::try_join3;
use object_store::{ObjectMeta, PutPayload};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::claims::check_mounted;
use crate::names::{self, HEARTBEATS, POINTS, PROBES};
use crate::recorded::{Ownership, PointId};
use crate::{Objects, Result, encoding};

/// The restore points under a prefix.
#[derive(Clone, Copy)]
pub struct Points<'a>(pub &'a Objects);

/// The restore points that exist.
#[derive(Clone, Debug, Default)]
pub struct PointListing {
    /// Oldest first.
    pub points: Vec<PointId>,
    /// The URL of one that a later release has written, if there is any.
    pub later_format: Option<String>,
}

/// The object of a restore point: a CRC-32C of the rest, and then the contents.
#[derive(Clone)]
pub struct EncodedPoint(Bytes);

impl EncodedPoint {
    /// This takes time for a large point.
    pub fn of(contents: &impl Serialize) -> Self {
        let bytes = encoding::encode(contents);
        Self([&crc32c(&bytes).to_be_bytes()[..], &bytes].concat().into())
    }

    /// So does this.
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        encoding::decode(&self.0[size_of::<u32>()..])
    }

    /// Its bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn checked(bytes: Bytes) -> Option<Self> {
        let (crc, rest) = bytes.split_first_chunk()?;
        (crc32c(rest).to_be_bytes() == *crc).then_some(Self(bytes))
    }
}

impl Points<'_> {
    /// Lists them.
    pub async fn list(self) -> Result<PointListing> {
        let (mut listing, mut paths) = (PointListing::default(), self.0.list(POINTS));
        while let Some(path) = paths.try_next().await? {
            listing.points.extend(names::parse_point(&path));
            if names::is_of_later_format(&path) {
                listing.later_format = Some(self.0.url_of(&path));
            }
        }
        listing.points.sort();
        Ok(listing)
    }

    /// The URL of a point's object.
    pub fn url_of(self, id: PointId) -> String {
        self.0.url_of(&names::point(id))
    }

    /// Downloads a point's object, and checks it.
    pub async fn read(self, id: PointId) -> Result<EncodedPoint> {
        self.0.get_checked(&names::point(id), None, EncodedPoint::checked).await
    }

    /// For the cluster that has this `ownership`.
    pub async fn write(
        self,
        id: PointId,
        point: EncodedPoint,
        ownership: &Ownership,
    ) -> Result<()> {
        self.0.put(&names::point(id), point.0.into()).await?;
        check_mounted(self.0, ownership, &[names::point(id)]).await
    }

    /// Shows that the cluster still runs at `time`.
    pub async fn write_heartbeat(self, time: Timestamp, nonce: Id) -> Result<()> {
        self.0.put(&names::dated(HEARTBEATS, time, nonce), PutPayload::new()).await
    }

    /// The time of the latest heartbeat.
    pub async fn last_heartbeat(self) -> Result<Option<Timestamp>> {
        let paths: Vec<_> = self.0.list(HEARTBEATS).try_collect().await?;
        Ok(paths.iter().filter_map(names::parse_date).max())
    }

    /// How long ago the last point or heartbeat was written. Only the store's clock counts, because
    /// this machine's may be wrong. To read that clock, it writes a probe and deletes it.
    pub async fn silence(self, time: Timestamp, nonce: Id) -> Result<Duration> {
        let probe = names::dated(PROBES, time, nonce);
        self.0.put(&probe, PutPayload::new()).await?;
        let last_write = async |directory| {
            let later = async |last, object: ObjectMeta| {
                Ok(Timestamp(object.last_modified.timestamp_millis()).max(last))
            };
            self.0.describe(directory).try_fold(Timestamp(0), later).await
        };
        let times = try_join3(last_write(PROBES), last_write(POINTS), last_write(HEARTBEATS)).await;
        self.0.delete(&[probe]).await?;
        times.map(|(now, point, heartbeat)| now.since(point.max(heartbeat)))
    }
}
