//! One file or directory of the simulated disk: what is seen of it, and what is really stored.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::Timestamp;

/// A write is atomic only within one of these.
pub(super) const SECTOR: usize = 512;

pub(super) type Names = BTreeMap<String, usize>;
/// Names that are bound or unbound all together or not at all.
pub(super) type NameChange = Vec<(String, Option<usize>)>;

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub is_dir: bool,
    pub modified: Timestamp,
    /// The page cache.
    pub bytes: Vec<u8>,
    /// The size of a file that only takes up room.
    pub allocated: usize,
    stored: Vec<u8>,
    /// What each sector, and the size, has been since the last sync. Any of it may reach the disk.
    sectors: BTreeMap<usize, Vec<[u8; SECTOR]>>,
    sizes: Vec<usize>,
    pub names: Names,
    stored_names: Names,
    changes: Vec<NameChange>,
}

fn apply(names: &mut Names, change: &NameChange) {
    for (name, node) in change {
        match node {
            Some(node) => names.insert(name.clone(), *node),
            None => names.remove(name),
        };
    }
}

impl Inode {
    pub fn new(is_dir: bool, modified: Timestamp) -> Self {
        Self { is_dir, modified, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        self.bytes.len().max(self.allocated)
    }

    pub fn footprint(&self) -> usize {
        let versions: usize = self.sectors.values().map(Vec::len).sum();
        size_of::<Self>() + self.bytes.len() + self.stored.len() + versions * SECTOR
    }

    pub fn write(&mut self, at: usize, bytes: &[u8]) {
        let end = at + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[at..end].copy_from_slice(bytes);
        self.dirty(at, end);
    }

    pub fn truncate(&mut self, size: usize) {
        let before = self.bytes.len();
        match self.allocated {
            0 => self.bytes.resize(size, 0),
            _ => self.allocated = size,
        }
        self.dirty(size, before);
    }

    fn dirty(&mut self, start: usize, end: usize) {
        self.sizes.push(self.bytes.len());
        for sector in (start / SECTOR..end.div_ceil(SECTOR)).filter(|_| start < end) {
            let (mut version, now) =
                ([0; SECTOR], self.bytes.get(sector * SECTOR..).unwrap_or_default());
            version[..now.len().min(SECTOR)].copy_from_slice(&now[..now.len().min(SECTOR)]);
            self.sectors.entry(sector).or_default().push(version);
        }
    }

    pub fn rename(&mut self, change: NameChange) {
        apply(&mut self.names, &change);
        self.changes.push(change);
    }

    pub fn sync(&mut self) {
        self.store(self.bytes.len(), |versions| Some(versions - 1));
        (self.stored_names, self.changes) = (self.names.clone(), Vec::new());
    }

    /// As Linux does, it counts the sectors as clean, whether or not they were written.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.store(self.bytes.len(), |versions| rng.bool().then_some(versions - 1));
    }

    /// Each sector, the size and each change to a name reaches the disk or not, whatever the others do.
    pub fn lose_power(&mut self, rng: &mut Rng) {
        // Mostly all or nothing gets there, or the long runs would seldom see a whole write survive.
        let odds = *rng.choice(&[0.0, 0.5, 0.9, 1.0]).unwrap();
        let mut pick = |count: usize| match rng.f32() < odds {
            true => count.checked_sub(1),
            false => rng.usize(..=if odds > 0.0 { count } else { 0 }).checked_sub(1),
        };
        let size = pick(self.sizes.len()).map_or(self.stored.len(), |index| self.sizes[index]);
        self.store(size, &mut pick);
        for change in std::mem::take(&mut self.changes).iter().filter(|_| pick(1).is_some()) {
            apply(&mut self.stored_names, change);
        }
        (self.bytes, self.names) = (self.stored.clone(), self.stored_names.clone());
    }

    /// `pick` chooses among so many versions of a sector.
    fn store(&mut self, size: usize, mut pick: impl FnMut(usize) -> Option<usize>) {
        self.stored.resize(size, 0);
        self.sizes.clear();
        for (sector, versions) in std::mem::take(&mut self.sectors) {
            let (version, place) =
                (pick(versions.len()), self.stored.chunks_mut(SECTOR).nth(sector));
            if let Some((version, place)) = version.zip(place) {
                place.copy_from_slice(&versions[version][..place.len()]);
            }
        }
    }

    /// Every node that it names, or may after a power cut.
    pub fn children(&mut self) -> impl Iterator<Item = &mut usize> {
        let pending = self.changes.iter_mut().flatten().filter_map(|(_, node)| node.as_mut());
        self.names.values_mut().chain(self.stored_names.values_mut()).chain(pending)
    }
}
