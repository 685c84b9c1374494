//! One timer for each id.

use std::collections::{BTreeSet, HashMap};

use chiplog_record::Timestamp;

#[derive(Debug, Default)]
pub(crate) struct DeadlineTimers {
    by_time: BTreeSet<(Timestamp, String)>,
    by_id: HashMap<String, Timestamp>,
}

impl DeadlineTimers {
    pub fn set(&mut self, id: &str, due: Option<Timestamp>) {
        if let Some((id, before)) = self.by_id.remove_entry(id) {
            self.by_time.remove(&(before, id));
        }
        self.by_id.extend(due.map(|due| (id.into(), due)));
        self.by_time.extend(due.map(|due| (due, id.into())));
    }

    pub fn get(&self, id: &str) -> Option<Timestamp> {
        self.by_id.get(id).copied()
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(due, _)| due)
    }

    pub fn due(&self, now: Timestamp) -> Vec<String> {
        self.by_time.iter().take_while(|(due, _)| *due <= now).map(|(_, id)| id.clone()).collect()
    }
}
