//! Blobs that lanes share, and blobs that are too large for one commit.

use bytes::Bytes;
use fastrand::Rng;
use tempfile::TempDir;

use super::*;
use crate::store::Item;
use crate::store::lmdb::PIECE_SIZE;
use crate::store::ops::Op;

/// More than a fold writes in one commit, and no whole number of pieces.
const STAGED: usize = (17 << 20) + 1;
const SPACE: Space = Space { owner: OwnerId::new(9), kind: 7 };

fn open(directory: &TempDir) -> Tables {
    Tables::open(&directory.path().join("tables.mdb"), Durability::Unsynced).unwrap()
}

fn lane(owner: u64) -> LaneId {
    LaneId { owner: OwnerId::new(owner), lane: 0 }
}

fn payload(seed: u64, size: usize) -> Bytes {
    // The period is prime, so a piece in the wrong place shows.
    let mut period = vec![0; 10_007];
    Rng::with_seed(seed).fill(&mut period);
    Bytes::from(period.repeat(size.div_ceil(period.len()))).slice(..size)
}

fn enqueue(owner: u64, seq: u64, payload: &Bytes) -> Op {
    Op::Enqueue(lane(owner), Item { seq: Seq::new(seq), time: 0, size: 1, returns: 0, payload: payload.clone() })
}

/// Folds `ops` as the next entry, and sweeps all that there is to sweep.
fn fold(tables: &Tables, ops: impl IntoIterator<Item = Op>) -> Result<()> {
    let mut changes = Unfolded::default();
    let index = tables.folded()? + 1;
    for op in ops {
        changes.absorb(index, op);
    }
    tables.fold(&changes, index)?;
    while tables.fold(&Unfolded::default(), index)? {}
    Ok(())
}

fn keys_in(tables: &Tables, table: u8) -> usize {
    tables.lmdb.read(|view| Ok(view.scan(&[table], 1)?.count())).unwrap()
}

fn pieces(payloads: &[Bytes]) -> usize {
    payloads.iter().map(|payload| payload.len().div_ceil(PIECE_SIZE)).sum()
}

fn holds(tables: &Tables, owner: u64, payloads: &[Bytes]) -> bool {
    let page = tables.page(lane(owner), Seq::FIRST..Seq::MAX, usize::MAX).unwrap();
    page.damaged.is_empty() && page.durable.iter().map(|item| &item.payload).eq(payloads)
}

fn assert_no_blob_is_left(tables: &Tables) {
    assert_eq!([PIECE, SHARES, GARBAGE].map(|table| keys_in(tables, table)), [0; 3]);
}

#[test]
fn a_payload_that_lanes_share_is_stored_once_and_freed_with_its_last_reference() {
    // A pack of small messages, a message with a blob of its own, and one that is written beforehand.
    for sizes in [&[PIECE_SIZE; 3][..], &[100_000], &[STAGED]] {
        let directory = tempfile::tempdir().unwrap();
        let tables = open(&directory);
        let payloads: Vec<_> = (0..).zip(sizes).map(|(seed, size)| payload(seed, *size)).collect();
        let fan_out = |(seq, payload)| (1..=3).map(move |owner| enqueue(owner, seq, payload));
        fold(&tables, (0..).zip(&payloads).flat_map(fan_out)).unwrap();

        for (owner, release) in [
            (1, Op::Settle(lane(1), Seq::FIRST..Seq::new(3))),
            (2, Op::DropOwner(OwnerId::new(2))),
            (3, Op::Settle(lane(3), Seq::FIRST..Seq::new(3))),
        ] {
            assert_eq!(keys_in(&tables, PIECE), pieces(&payloads));
            assert!(holds(&tables, owner, &payloads));
            fold(&tables, [release]).unwrap();
        }
        assert_no_blob_is_left(&tables);
    }
}

#[test]
fn blobs_that_are_written_before_their_fold_survive_the_sweep_and_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let payloads = [payload(1, 100), payload(2, STAGED), payload(3, 5 << 20)];
    let first_key = record_key(SPACE, &[]);
    let value = payload(4, 1 << 20);
    let last_key = record_key(SPACE, b"last");
    // So many records take several commits, which then share the value.
    let small = (0..RECORDS_PER_COMMIT + 1).map(|number| (record_key(SPACE, &number.to_be_bytes()), Bytes::new()));
    let records = small.chain([&first_key, &last_key].map(|key| (key.clone(), value.clone())));
    let messages = (0..).zip(&payloads).map(|(seq, payload)| enqueue(1, seq, payload));
    fold(&open(&directory), messages.chain(records.map(|(key, value)| Op::Record(key, Some(value))))).unwrap();

    let tables = open(&directory);
    assert!(holds(&tables, 1, &payloads));
    assert_eq!(keys_in(&tables, PIECE), pieces(&payloads) + value.len().div_ceil(PIECE_SIZE));
    for key in [first_key, last_key] {
        let is_intact = |view: View<'_>| Ok(record_value(view, &key, view.get(&key)?.unwrap())?.unwrap() == &value[..]);
        assert!(tables.lmdb.read(is_intact).unwrap());
        fold(&tables, [Op::Record(key, None)]).unwrap();
    }
    fold(&tables, [Op::DropOwner(OwnerId::new(1))]).unwrap();
    assert_no_blob_is_left(&tables);
}

/// Has the fold of `payload` fail in its last commit, after its blob has been written.
fn fail_to_fold(tables: &Tables, payload: &Bytes) {
    let summary = [&key(SUMMARY, 1)[..], &[0, 0]].concat();
    tables.change(|fold| fold.edit.put(&summary, b"damaged")).unwrap();
    assert!(matches!(fold(tables, [enqueue(1, 0, payload)]), Err(StoreError::Damaged(_))));
    tables.change(|fold| fold.edit.delete(&summary)).unwrap();
    assert_eq!((tables.folded().unwrap(), keys_in(tables, PIECE)), (0, payload.len().div_ceil(PIECE_SIZE)));
}

#[test]
fn a_fold_that_does_not_finish_leaves_no_blob_behind() {
    let directory = tempfile::tempdir().unwrap();
    fail_to_fold(&open(&directory), &payload(1, STAGED));

    let tables = open(&directory);
    while tables.fold(&Unfolded::default(), 0).unwrap() {}
    assert!(holds(&tables, 1, &[]));
    assert_no_blob_is_left(&tables);
}

#[test]
fn a_fold_that_is_repeated_keeps_one_copy_of_its_blobs() {
    let directory = tempfile::tempdir().unwrap();
    let payloads = [payload(1, STAGED)];
    let tables = open(&directory);
    fail_to_fold(&tables, &payloads[0]);
    fold(&tables, [enqueue(1, 0, &payloads[0])]).unwrap();
    assert!(holds(&tables, 1, &payloads));
    assert_eq!(keys_in(&tables, PIECE), pieces(&payloads));
}

#[test]
fn the_last_time_of_a_lane_is_found_when_its_end_has_been_settled() {
    let directory = TempDir::new().unwrap();
    let tables = open(&directory);
    let at = |seq: u64| {
        let item = Item { seq: Seq::new(seq), time: 1000 + seq, size: 1, returns: 0, payload: payload(seq, 10) };
        Op::Enqueue(lane(1), item)
    };
    for first in [0, 10, 20] {
        fold(&tables, (first..first + 10).map(at)).unwrap();
    }
    assert_eq!(tables.last_time(lane(1), Seq::new(30)).unwrap(), Some(1029));
    fold(&tables, [Op::Settle(lane(1), Seq::new(10)..Seq::new(30))]).unwrap();
    assert_eq!(tables.last_time(lane(1), Seq::new(30)).unwrap(), Some(1009));
    assert_eq!(tables.last_time(lane(2), Seq::new(30)).unwrap(), None);
}
