use chiplog_log::{Id, Store};
use openraft::StorageError;
use openraft::testing::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{LogStore, Machine, Types, Voter};
use crate::NodeId;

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
