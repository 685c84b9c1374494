use chiplog_log::{Id, Store};
use openraft::StorageError;
use openraft::testing::{StoreBuilder, Suite};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use super::{FORMAT, LogStore, Machine, Types, Voter, is_loss, log, machine, open};
use crate::{NodeId, json};

const CONSENSUS: &str = include_str!("formats/consensus-1.json");
const METADATA: &str = include_str!("formats/metadata-1.json");

impl From<u64> for Voter {
    fn from(number: u64) -> Self {
        Self { node: NodeId(number as i32), directory: Id([0; 16]) }
    }
}

struct Builder;

impl StoreBuilder<Types, LogStore, Machine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Voter>> {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir).unwrap();
        let machine = Machine::open(&store, Default::default()).unwrap();
        Ok((dir, LogStore::open(&store).unwrap(), machine))
    }
}

#[test]
fn the_storage_passes_openrafts_own_suite() {
    Suite::test_all(Builder).unwrap();
}

/// The names of our fields and variants, and of openraft's, are the format of files and of messages.
#[test]
fn the_first_format_is_read_and_written_as_it_was() {
    fn check<T: Serialize + DeserializeOwned>(text: &str) {
        let written = json(&serde_json::from_str::<T>(text).unwrap());
        let value = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
        assert_eq!(value(&written), value(text.as_bytes()));
    }
    check::<log::Contents>(CONSENSUS);
    check::<machine::Saved>(METADATA);
}

#[test]
fn a_log_of_a_later_version_is_refused_and_not_given_up() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let failure = || open(&store, &Default::default()).err().unwrap();
    let later = CONSENSUS.replace("AllocateProducerIds", "Unknown");
    store.write_state(log::STATE, FORMAT, later.as_bytes()).unwrap();
    assert!(!is_loss(&failure()));
    store.write_state(log::STATE, FORMAT + 1, CONSENSUS.as_bytes()).unwrap();
    assert!(!is_loss(&failure()));
    std::fs::write(Store::state_path(store.dir(), log::STATE), "neither copy").unwrap();
    assert!(is_loss(&failure()));
}
