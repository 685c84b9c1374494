//! What one entry of the log holds: the controller's decision about some commands.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::metadata::Record;
use crate::{Command, CommandOutcomes, Metadata};

/// A decision names at most so many of its commands.
const SUMMARIES: usize = 16;

/// The payload of one log entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The [`VERSION`](crate::VERSION) that a node needs to replay it.
    pub version: u32,
    /// Only version 1 put these in the log, for every node to apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    commands: Vec<Command>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decision: Option<Arc<Decision>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Decision {
    /// The revision of the metadata that it was made for. It changes no other.
    after: u64,
    revision: u64,
    /// What operators and clients had asked for, to tell them if the entry is ever undone.
    summaries: Vec<String>,
    /// Its [`Record`]s. They are encoded once, however often they are sent and written.
    records: Box<RawValue>,
}

/// Whether an entry took effect. A decision for another revision of the metadata does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replayed(pub bool);

impl Proposal {
    /// Applies `commands` to `metadata`, which gets this `revision`. Returns the proposal that does
    /// the same on every node.
    pub fn decide(
        metadata: &mut Metadata,
        commands: Vec<Command>,
        revision: u64,
    ) -> (Self, CommandOutcomes) {
        let version = commands.iter().map(Command::version).max().unwrap_or_default();
        let (before, mut summaries) = (metadata.clone(), Vec::new());
        let apply = |command: Command| {
            let summary = (summaries.len() < SUMMARIES).then(|| command.admin_summary()).flatten();
            metadata.apply(command).inspect(|_| summaries.extend(summary))
        };
        let outcomes = commands.into_iter().map(apply).collect();
        metadata.revision = revision;
        let records = to_raw_value(&metadata.records_since(&before)).expect("records are JSON");
        let decision = Decision { after: before.revision, revision, summaries, records };
        (Self { version, commands: Vec::new(), decision: Some(decision.into()) }, outcomes)
    }

    /// Fails, and changes nothing, if the records are not understood.
    pub fn replay(self, metadata: &mut Metadata) -> serde_json::Result<Replayed> {
        let Some(decision) = self.decision else {
            self.commands.into_iter().for_each(|command| _ = metadata.apply(command));
            return Ok(Replayed(true));
        };
        if decision.after != metadata.revision {
            return Ok(Replayed(false));
        }
        let records: Vec<Record> = serde_json::from_str(decision.records.get())?;
        records.into_iter().for_each(|record| metadata.replay(record));
        metadata.revision = decision.revision;
        Ok(Replayed(true))
    }

    /// What operators and clients had asked for, without any secret.
    pub(super) fn summaries(&self) -> impl Iterator<Item = String> {
        let decided = self.decision.iter().flat_map(|decision| decision.summaries.clone());
        decided.chain(self.commands.iter().filter_map(Command::admin_summary))
    }

    /// The bytes of its records.
    pub fn size(&self) -> usize {
        self.decision.as_ref().map_or(0, |decision| decision.records.get().len())
    }
}

impl fmt::Display for Proposal {
    /// Records can hold credentials, so openraft's log messages show only their size.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records", self.size())
    }
}
