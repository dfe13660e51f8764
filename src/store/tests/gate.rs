//! What holding the gate promises.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{OWNER, open, space, stop, sync};
use crate::store::StoreError;

#[test]
fn a_panic_under_the_gate_commits_nothing_more() {
    let directory = tempfile::tempdir().unwrap();
    let (store, _) = open(directory.path());
    store.put(space(OWNER), b"before", vec![1]);
    sync(&store);

    let half_a_change = || {
        let _gate = store.gate();
        store.put(space(OWNER), b"halfway", vec![2]);
        panic!("a bug");
    };
    assert!(catch_unwind(AssertUnwindSafe(half_a_change)).is_err());
    let after = store.put(space(OWNER), b"after", vec![3]);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert!(matches!(runtime.block_on(store.synced(after)), Err(StoreError::Stopped)));
    stop(store);

    let (store, _) = open(directory.path());
    let mut keys = Vec::new();
    let collect = |key: &[u8], _| {
        keys.push(key.to_vec());
        true
    };
    store.scan(space(OWNER), &[], collect).unwrap();
    assert_eq!(keys, [b"before"]);
}

#[test]
fn the_ticket_of_a_change_that_stores_nothing_passes() {
    let directory = tempfile::tempdir().unwrap();
    let (store, _) = open(directory.path());
    let ticket = store.open_ticket();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let synced = async { crate::sys::clock::timeout(std::time::Duration::from_secs(30), store.synced(ticket)).await };
    runtime.block_on(synced).unwrap().unwrap();
    stop(store);
    assert_eq!(open(directory.path()).0.committed(), ticket);
}

#[test]
fn a_turn_that_has_joined_an_entry_holds_up_that_entry_and_no_other_change() {
    let directory = tempfile::tempdir().unwrap();
    let (store, _) = open(directory.path());
    let turn = store.join_entry();
    let joined = store.put(space(OWNER), b"first half", vec![1]);
    store.wake_at(joined, std::task::Waker::noop().clone());

    let other_change = || {
        while store.open_ticket() == joined {
            std::thread::yield_now();
        }
        let _gate = store.gate();
        store.put(space(OWNER), b"other", vec![2])
    };
    let other = std::thread::scope(|scope| scope.spawn(other_change).join().unwrap());
    assert!(other > joined && store.committed() < joined);
    assert_eq!(store.put(space(OWNER), b"second half", vec![3]), joined);

    drop(turn);
    sync(&store);
    assert_eq!(store.committed(), other);
    stop(store);
    assert_eq!(open(directory.path()).0.get(space(OWNER), b"second half").unwrap().unwrap(), [3][..]);
}

#[test]
fn congestion_lasts_until_the_writer_ends_it_and_wakes_the_publishers() {
    let directory = tempfile::tempdir().unwrap();
    let (store, _) = open(directory.path());
    let turn = store.join_entry();
    let heavy = store.put(space(OWNER), b"heavy", vec![0; 3 << 20]);
    let lighter_change = || {
        while store.open_ticket() == heavy {
            std::thread::yield_now();
        }
        store.put(space(OWNER), b"lighter", vec![0; 3 << 19]);
    };
    std::thread::scope(|scope| scope.spawn(lighter_change).join().unwrap());
    assert!(store.is_congested());

    drop(turn);
    sync(&store);
    assert!(!store.writer.is_congested());
    stop(store);
}
