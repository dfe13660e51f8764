use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, RaftLogReader, StorageError};
use tempfile::TempDir;

use super::identity::MemberIdentity;
use super::log::RaftLog;
use super::machine::Machine;
use super::retry::Retrying;
use super::tls::ClusterTls;
use super::types::{Proposal, RaftEntry, Types, log_id, operations_of};
use crate::store::{Disk, Replica};
use crate::sys::failure::Failure;

struct OnDisk;

impl StoreBuilder<Types, RaftLog, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, RaftLog, Machine), StorageError<Types>> {
        let directory = TempDir::new().unwrap();
        let disk = Retrying::without_retries(Replica::new(Disk::open(directory.path()).unwrap()));
        let log = RaftLog::open(disk.clone(), MemberIdentity::default()).unwrap();
        Ok((directory, log, Machine::open(disk, Arc::default()).unwrap()))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

const LARGE: usize = 5 << 20;

/// A log of three large entries, which are synced.
async fn with_large_entries() -> (TempDir, RaftLog, Vec<RaftEntry>) {
    let (directory, mut log, _) = OnDisk.build().await.unwrap();
    let entry = |index| RaftEntry {
        log_id: log_id(1, index),
        payload: EntryPayload::Normal(Proposal::Operations(vec![7; LARGE].into())),
    };
    let entries: Vec<_> = (0..3).map(entry).collect();
    log.append(entries.clone(), IOFlushed::noop()).await.unwrap();
    log.flush().await.unwrap();
    (directory, log, entries)
}

fn address_of(entry: &RaftEntry) -> *const u8 {
    operations_of(entry).unwrap().joined().as_ptr()
}

#[tokio::test]
async fn followers_and_the_folder_share_a_large_entry_until_it_is_applied() {
    let (_directory, mut log, entries) = with_large_entries().await;
    let sent = log.limited_get_log_entries(0, 3).await.unwrap();
    let applied: Vec<_> = log.entries_stream(0..1).await.try_collect().await.unwrap();
    assert_eq!((sent.len(), address_of(&sent[0])), (1, address_of(&entries[0])));
    assert_eq!(address_of(&applied[0]), address_of(&entries[0]));
    assert_ne!(address_of(&log.limited_get_log_entries(0, 3).await.unwrap()[0]), address_of(&entries[0]));
}

#[tokio::test]
async fn lagging_followers_have_one_large_entry_read_back_at_a_time() {
    let (_directory, mut log, entries) = with_large_entries().await;
    log.entries_stream(0..3).await.count().await;
    let first = log.limited_get_log_entries(0, 3).await.unwrap();
    assert!(first == entries[..1]);
    let mut second = std::pin::pin!(log.limited_get_log_entries(1, 3));
    assert!(crate::sys::clock::timeout(Duration::from_millis(500), &mut second).await.is_err());
    drop(first);
    assert!(second.await.unwrap() == entries[1..2]);
}

#[tokio::test]
async fn a_panic_in_a_task_of_openraft_fails_the_node() {
    let failure = Failure::default();
    failure.guard(async { Types::spawn(async { panic!("a bug") }).await.ok() }).await;
    assert!(failure.has_happened());
}

#[test]
fn the_same_secret_gives_each_start_another_salt() {
    let salt = || ClusterTls::new("the secret of a test", None).unwrap().offer().salt;
    assert_ne!(salt(), salt());
}
