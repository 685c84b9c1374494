//! The record of who changed what: a line in the log for each change, and the latest for the console.

mod commands;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use chiplog_cluster::{Command, Error};
use chiplog_log::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::metadata::MetadataCache;

/// The target of the lines in the log, which no log level hides.
pub const TARGET: &str = "chiplog::changes";
/// How many changes the console can show.
const LATEST: usize = 1000;
/// A longer text is cut, because clients choose some of them.
const TEXT_BYTES: usize = 4096;

/// Who has asked for a change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Author {
    /// In Kafka's form, such as `User:ada`.
    pub principal: String,
    /// Where the client connected from.
    pub address: String,
    /// The name that the client gives itself, which nothing checks.
    pub client_id: String,
}

/// What has changed. No part of it is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// Such as "deleted topic".
    pub action: String,
    /// The name of what has changed.
    pub resource: String,
    /// The old value. Empty if there was none.
    pub before: String,
    /// The new value. Empty if there is none.
    pub after: String,
    /// False if the cluster did not answer in time. The change may then still take effect.
    pub is_confirmed: bool,
}

/// A change, with its author and its time.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordedChange {
    /// In milliseconds since 1970.
    pub time: i64,
    /// Who asked for it.
    #[serde(flatten)]
    pub author: Author,
    /// What changed.
    #[serde(flatten)]
    pub change: Change,
}

/// Some of the changes that a node remembers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LatestChanges {
    /// The newest first.
    pub newest: Vec<RecordedChange>,
    /// How many it remembers.
    pub total: usize,
}

pub(crate) struct ChangeLog {
    metadata: Arc<MetadataCache>,
    /// The newest first.
    latest: Mutex<VecDeque<RecordedChange>>,
}

impl Author {
    pub(crate) fn new(principal: &str, address: impl Display, client_id: &str) -> Self {
        Self { principal: cut(principal), address: cut(address), client_id: cut(client_id) }
    }

    /// For the topics and the user that a broker creates because its settings name them.
    pub(crate) fn of_settings() -> Self {
        Self::new("the broker's settings", "", "")
    }
}

impl Change {
    pub(crate) fn new(
        action: &str,
        resource: impl Display,
        before: impl Display,
        after: impl Display,
    ) -> Self {
        let (resource, before, after) = (cut(resource), cut(before), cut(after));
        Self { action: action.into(), resource, before, after, is_confirmed: true }
    }
}

impl ChangeLog {
    pub fn new(metadata: Arc<MetadataCache>) -> Self {
        Self { metadata, latest: Mutex::default() }
    }

    /// What `command` will change. Call this before it is submitted, while the old values are there.
    pub fn foresee(&self, command: &Command) -> Vec<Change> {
        commands::describe(command, &self.metadata.load().metadata)
    }

    /// Records what was foreseen of a command, unless its `outcome` shows that it changed nothing.
    pub fn record_outcome<T>(
        &self,
        by: &Author,
        foreseen: Vec<Change>,
        outcome: &Result<T, Error>,
    ) {
        if !matches!(outcome, Err(Error::Refused(_))) {
            let is_confirmed = outcome.is_ok();
            foreseen
                .into_iter()
                .for_each(|change| self.record(by, Change { is_confirmed, ..change }));
        }
    }

    pub fn record(&self, by: &Author, change: Change) {
        let Author { principal, address, client_id } = by;
        let Change { action, resource, before, after, is_confirmed } = &change;
        let doubt = if *is_confirmed { "" } else { " (not confirmed)" };
        // As fields, the texts are quoted and escaped, so none can pass for another line.
        tracing::info!(
            target: TARGET,
            resource, before, after, principal, address, client_id,
            "change: {action}{doubt}"
        );
        let mut latest = self.latest.lock();
        latest.truncate(LATEST - 1);
        latest.push_front(RecordedChange { time: Timestamp::now().0, author: by.clone(), change });
    }

    pub fn latest(&self, count: usize) -> LatestChanges {
        let latest = self.latest.lock();
        LatestChanges { newest: latest.iter().take(count).cloned().collect(), total: latest.len() }
    }
}

fn cut(text: impl Display) -> String {
    let text = text.to_string();
    match text.len() > TEXT_BYTES {
        true => format!("{}...", &text[..text.floor_char_boundary(TEXT_BYTES)]),
        false => text,
    }
}

/// The items with commas between them.
pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
