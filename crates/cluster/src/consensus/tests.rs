use std::sync::Arc;

use chiplog_log::internal::{BrokerStore, Id};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::TypeConfigExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use super::files::{FORMAT, LOG};
use super::{ConsensusFiles, LogStore, MetadataMachine, Types, is_loss, machine, open, stored};
use crate::host::System;
use crate::{NodeId, VERSION, Voter, json};

const CONSENSUS: &str = include_str!("formats/consensus-1.json");
const METADATA: &str = include_str!("formats/metadata-1.json");

impl From<u64> for Voter {
    fn from(number: u64) -> Self {
        Self { node: NodeId(number as i32), directory: Id([0; 16]) }
    }
}

struct Builder;
/// What must outlive the state files.
type Home = (BrokerStore, TempDir);

fn open_in(store: &BrokerStore) -> Result<(LogStore, MetadataMachine), chiplog_log::Error> {
    let files = ConsensusFiles::new(store.clone().into(), Arc::new(System), Arc::default());
    open(&files, !files.exist(), VERSION, &Default::default())
}

impl StoreBuilder<Types, LogStore, MetadataMachine, Home> for Builder {
    async fn build(&self) -> Result<(Home, LogStore, MetadataMachine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let store = BrokerStore::open(&dir).unwrap();
        let (log, machine) = open_in(&store).unwrap();
        Ok(((store, dir), log, machine))
    }
}

#[test]
fn the_storage_passes_openrafts_own_suite() {
    Types::run(Suite::test_all(Builder)).unwrap();
}

/// The names of our fields and variants, and of openraft's, are the format of files and of
/// messages.
#[test]
fn all_of_the_first_format_is_read_and_kept() {
    fn is_kept(old: &Value, new: &Value) -> bool {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => old.iter().all(|(name, old)| {
                name == "snapshot_id" || new.get(name).is_some_and(|new| is_kept(old, new))
            }),
            (Value::Array(old), Value::Array(new)) => {
                old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_kept(old, new))
            }
            _ => old == new,
        }
    }
    fn check<T: Serialize + DeserializeOwned>(text: &str) {
        let written = json(&serde_json::from_str::<T>(text).unwrap());
        let value = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
        assert!(is_kept(&value(text.as_bytes()), &value(&written)), "{}", value(&written));
    }
    check::<stored::StoredLog>(CONSENSUS);
    check::<machine::StoredSnapshot>(METADATA);
}

#[test]
fn a_log_of_a_later_version_is_refused_and_not_given_up() {
    let dir = tempfile::tempdir().unwrap();
    let store = BrokerStore::open(&dir).unwrap();
    let failure = || open_in(&store).err().unwrap();
    let later = CONSENSUS.replace("AllocateProducerIds", "Unknown");
    store.states().write(LOG, FORMAT, later.as_bytes()).unwrap();
    assert!(!is_loss(&failure()));
    store.states().write(LOG, FORMAT + 1, CONSENSUS.as_bytes()).unwrap();
    assert!(!is_loss(&failure()));
    std::fs::write(chiplog_log::internal::StateFiles::path(store.dir(), LOG), "neither copy")
        .unwrap();
    assert!(is_loss(&failure()));
}
