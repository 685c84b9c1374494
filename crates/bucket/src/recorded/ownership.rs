//! Which copy of a cluster owns a prefix.
//!
//! A directory that was copied or rolled back has the same ids as the original. So the owner keeps
//! making *claims*: it records a random token, and then writes that token to the bucket. A copy
//! that finds a newer claim than it knows has been left behind.

use chiplog_log::internal::Id;
use serde::{Deserialize, Serialize};

use super::{Outdated, PointId};

/// A takeover skips so many serials, since the old cluster may be making claims meanwhile.
const SKIPPED_SERIALS: u64 = 1000;

/// One of the claims that a cluster makes, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// Counts the claims from 1.
    pub serial: u64,
    /// The token of the first claim. A restored backup begins afresh, with another.
    pub incarnation: Id,
    pub token: Id,
}

/// A cluster's hold on its prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    /// It may not have reached the bucket yet.
    pub(crate) latest: Option<Claim>,
    /// The claim before that, which has reached the bucket.
    pub(crate) confirmed: Option<Claim>,
    /// The serial of the latest claim beside which no other copy's claim was found.
    verified: u64,
    /// The serial at which the last sweep began.
    last_sweep: u64,
    /// An upload that began at an earlier serial can no longer be recorded.
    pub(crate) oldest_upload: u64,
    /// The serial of the claim with which a restored cluster took the prefix over, or 0.
    generation: u64,
    /// Earlier restore points are given up.
    oldest_point: Option<PointId>,
    /// The last restore point of this generation.
    newest_point: Option<PointId>,
}

/// A change to the [`Ownership`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum OwnershipChange {
    /// Makes the next claim.
    Claim {
        /// The serial of the latest claim, which has reached the bucket. 0 if there is none.
        after: u64,
        /// Random.
        token: Id,
    },
    /// Says that a claim is in the bucket, and that no other copy's claim is.
    Verify {
        /// That claim's serial.
        serial: u64,
    },
    /// Gives up the uploads that began before the previous sweep did.
    BeginSweep {
        /// The serial of the claim that was made for this sweep.
        serial: u64,
    },
    /// Records the next restore point, which is in the bucket.
    AddPoint(PointId),
    /// Gives up the restore points before this one.
    KeepPointsFrom(PointId),
}

impl Ownership {
    /// The serial of the latest claim, or 0.
    pub fn serial(&self) -> u64 {
        self.latest.map_or(0, |claim| claim.serial)
    }

    /// A copy of the cluster that lacks anything which was recorded before the claim with this
    /// serial is locked out. So no such copy can sweep the spans of that time.
    pub fn verified(&self) -> u64 {
        self.verified
    }

    /// The restore point before which none may be used.
    pub fn oldest_point(&self) -> Option<PointId> {
        self.oldest_point
    }

    /// The last restore point that this cluster has recorded.
    pub fn newest_point(&self) -> Option<PointId> {
        self.newest_point
    }

    /// The generation and the number of the next restore point.
    pub fn next_point(&self) -> (u64, u64) {
        (self.generation, self.newest_point.map_or(0, |point| point.number) + 1)
    }

    /// Whether a sweep has given up uploads since `before`. Only a later full point lets it delete them.
    pub fn has_swept_since(&self, before: &Self) -> bool {
        self.oldest_upload != before.oldest_upload
    }

    /// The hold of a cluster that is restored from this one. The bucket has claims up to the serial
    /// `found`, and restore points from `oldest_point` on.
    pub(crate) fn taken_over(&self, found: u64, token: Id, oldest_point: PointId) -> Self {
        let serial = found.max(self.serial()) + SKIPPED_SERIALS;
        let claim = self.latest.map(|claim| Claim { serial, token, ..claim });
        Self {
            latest: claim,
            confirmed: claim,
            verified: serial,
            last_sweep: serial,
            oldest_upload: self.oldest_upload,
            generation: serial,
            oldest_point: Some(oldest_point),
            newest_point: None,
        }
    }

    /// Applies `change`, or refuses it and changes nothing.
    pub fn apply(&mut self, change: OwnershipChange) -> Result<(), Outdated> {
        match change {
            OwnershipChange::Claim { after, token } if after == self.serial() => {
                let incarnation = self.latest.map_or(token, |claim| claim.incarnation);
                self.confirmed =
                    self.latest.replace(Claim { serial: after + 1, incarnation, token });
            }
            OwnershipChange::Verify { serial } if serial <= self.serial() => {
                self.verified = self.verified.max(serial);
            }
            OwnershipChange::BeginSweep { serial } if serial > self.last_sweep => {
                self.oldest_upload = std::mem::replace(&mut self.last_sweep, serial);
            }
            OwnershipChange::AddPoint(point) if point.place() == self.next_point() => {
                self.oldest_point.get_or_insert(point);
                self.newest_point = Some(point);
            }
            OwnershipChange::KeepPointsFrom(point) if Some(point) <= self.newest_point => {
                self.oldest_point = self.oldest_point.max(Some(point));
            }
            _ => return Err(Outdated),
        }
        Ok(())
    }

    /// Whether `claim` is one of this copy's, or is left over from an earlier time.
    pub(crate) fn accounts_for(&self, claim: Claim) -> bool {
        let is_earlier =
            |known: Claim| known.incarnation == claim.incarnation && claim.serial < known.serial;
        [self.latest, self.confirmed].contains(&Some(claim))
            || self.confirmed.is_some_and(is_earlier)
    }
}
