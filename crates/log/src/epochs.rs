//! Where each leader's writes begin, and the `leader-epoch-checkpoint` that records it.

use std::path::Path;

use chiplog_record::OffsetExt;

use crate::checkpoint::text;
use crate::fs::Disk;
use crate::{Error, LeaderEpoch, Offset, Result, layout};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs {
    // Invariant: epochs and start offsets both strictly increase.
    starts: Vec<(LeaderEpoch, Offset)>,
}

impl Epochs {
    pub fn load(disk: &Disk, dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(layout::EPOCHS);
        let entry = |[epoch, start]: [&str; 2]| {
            Some((
                LeaderEpoch::from_raw(epoch.parse().ok()?)?,
                Offset::from_raw(start.parse().ok()?)?,
            ))
        };
        match text::read(disk, &path, entry)? {
            Some(starts) if !starts.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1) => {
                Err(Error::malformed(&path, "its epochs are out of order"))
            }
            starts => Ok(starts.map(|starts| Self { starts })),
        }
    }

    pub fn save(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let lines = self.starts.iter().map(|(epoch, start)| format!("{epoch} {start}"));
        disk.replace(&dir.join(layout::EPOCHS), text::encode(lines).as_bytes())
    }

    /// The error for the checkpoint in `dir`, if the batches there have other epochs.
    pub fn contradicted(dir: &Path) -> Error {
        Error::malformed(&dir.join(layout::EPOCHS), "it disagrees with the batches")
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|&(epoch, _)| epoch)
    }

    /// The first offset that it knows the epoch of.
    pub fn first_offset(&self) -> Option<Offset> {
        self.starts.first().map(|&(_, start)| start)
    }

    /// Records that `epoch` wrote at `offset`. An earlier leader that wrote nothing is forgotten.
    pub fn observe(&mut self, epoch: Option<LeaderEpoch>, offset: Offset) {
        if let Some(epoch) = epoch.filter(|_| epoch > self.latest()) {
            self.truncate(offset);
            self.starts.push((epoch, offset));
        }
    }

    /// Forgets the epochs that begin at or after `end`.
    pub fn truncate(&mut self, end: Offset) {
        self.starts.retain(|&(_, start)| start < end);
    }

    /// Forgets what lies before the log's `start`.
    pub fn trim(&mut self, start: Offset) {
        let begun = self.starts.partition_point(|&(_, offset)| offset <= start);
        if let Some(covering) = begun.checked_sub(1) {
            self.starts.drain(..covering);
            self.starts[0].1 = start;
        }
    }

    /// Whether trimming these at `start` and adding to them can give `later`.
    pub fn leads_to(&self, later: &Self, start: Offset) -> bool {
        let mut trimmed = self.clone();
        trimmed.trim(start);
        later.starts.starts_with(&trimmed.starts)
    }

    /// Those that begin before `end`, each with its first offset.
    pub fn before(&self, end: Offset) -> &[(LeaderEpoch, Offset)] {
        &self.starts[..self.starts.partition_point(|&(_, start)| start < end)]
    }

    /// The epoch that wrote `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let begun = self.starts.partition_point(|&(_, start)| start <= offset);
        self.starts[..begun].last().map(|&(epoch, _)| epoch)
    }

    /// The latest epoch here that is not after `wanted`, and where it ends.
    pub fn end_of(&self, wanted: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if self.latest() == Some(wanted) {
            return Some((wanted, log_end));
        }
        let (known, later) = self.starts.split_at(self.starts.partition_point(|e| e.0 <= wanted));
        Some((known.last().map_or(wanted, |&(epoch, _)| epoch), later.first()?.1))
    }
}

#[test]
fn an_epoch_ends_where_the_next_begins() {
    let mut epochs = Epochs::default();
    for (epoch, offset) in [(1, 10), (1, 15), (2, 20), (4, 20), (3, 25), (6, 30)] {
        epochs.observe(Some(LeaderEpoch(epoch)), Offset(offset));
    }
    let end_of = |e| epochs.end_of(LeaderEpoch(e), Offset(40)).map(|(e, end)| (e.0, end.0));
    let ends = [(0, 10), (1, 20), (1, 20), (1, 20), (4, 30), (4, 30), (6, 40)];
    assert_eq!((0..8).map_while(end_of).collect::<Vec<_>>(), ends);

    epochs.trim(Offset(25));
    epochs.truncate(Offset(30));
    assert_eq!(epochs.starts, [(LeaderEpoch(4), Offset(25))]);
    assert_eq!((epochs.at(Offset(24)), epochs.at(Offset(25))), (None, Some(LeaderEpoch(4))));
}
