use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use tokio::sync::watch;

use super::identity::Identity;
use super::log::RaftLog;
use super::machine::Machine;
use super::types::Types;
use crate::store::{Disk, Replica};

struct OnDisk;

impl StoreBuilder<Types, RaftLog, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, RaftLog, Machine), StorageError<Types>> {
        let (directory, stopping) = (TempDir::new().unwrap(), watch::channel(true).1);
        let replica = Replica(Disk::open(directory.path()).unwrap());
        let log = RaftLog::open(replica.clone(), Identity::default(), stopping.clone()).unwrap();
        Ok((directory, log, Machine::open(replica, Arc::default(), stopping).unwrap()))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}
