//! Journal entries whose large payloads and long turns are parts of their own.

use bytes::Bytes;
use fastrand::Rng;

use crate::store::journal::{Journal, JournalEntry};
use crate::store::lmdb::{Durability, checksum};
use crate::store::ops::{LARGE, Op, decode_entry};
use crate::store::{Item, LaneId, Ops, OwnerId, Payload, Seq, Ticket};

/// On both sides of each size from which a payload is treated differently.
const SIZES: [usize; 10] = [0, 63, 64, 1000, 8191, 8192, LARGE - 1, LARGE, 70_000, 1 << 20];
const TICKET: Ticket = Ticket::new(17);

#[derive(Debug, PartialEq)]
enum Written {
    Message(LaneId, Item),
    Record(Vec<u8>, Bytes),
}

fn lane(owner: u64) -> LaneId {
    LaneId { owner: OwnerId::new(owner), lane: 0 }
}

fn random_bytes(random: &mut Rng, size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    random.fill(&mut bytes);
    bytes.into()
}

/// An entry of messages and records, which draw on a few payloads, and what it holds.
fn random_entry(random: &mut Rng) -> (Payload, Vec<Written>) {
    let sizes: Vec<_> = (0..random.usize(1..8)).map(|_| SIZES[random.usize(..SIZES.len())]).collect();
    let payloads: Vec<_> = sizes.into_iter().map(|size| random_bytes(random, size)).collect();
    let mut entry = Ops::for_entry(0);
    let mut written = Vec::new();
    for seq in 0..random.u64(1..20) {
        let mut ops = Ops::default();
        // A turn with this many is handed over whole.
        for number in 0..if random.u8(..4) == 0 { random.u64(15..40) } else { 0 } {
            let item =
                Item { seq: Seq::new(number), time: 5, size: 9, returns: 0, payload: random_bytes(random, 1000) };
            ops.enqueue(lane(9), item.seq, item.time, item.size, &item.payload);
            written.push(Written::Message(lane(9), item));
        }
        let payload = payloads[random.usize(..payloads.len())].clone();
        if random.u8(..4) == 0 {
            ops.put_shared(&seq.to_be_bytes(), &payload);
            written.push(Written::Record(seq.to_be_bytes().into(), payload));
        } else {
            let lane = lane(random.u64(..3));
            let item = Item { seq: Seq::new(seq), time: 5, size: 9, returns: 0, payload };
            ops.enqueue(lane, item.seq, item.time, item.size, &item.payload);
            written.push(Written::Message(lane, item));
        }
        entry.append(&mut ops);
    }
    (entry.seal(TICKET), written)
}

fn decoded(entry: &Payload) -> Vec<Written> {
    let mut found = Vec::new();
    let ticket = decode_entry(entry, |op| match op {
        Op::Enqueue(lane, item) => found.push(Written::Message(lane, item)),
        Op::Record(key, Some(value)) => found.push(Written::Record(key, value)),
        other => panic!("{other:?} was not written"),
    });
    assert_eq!(ticket.unwrap(), TICKET);
    found
}

#[test]
fn an_entry_in_several_parts_reads_back_equal_from_memory_and_from_the_journal() {
    let directory = tempfile::tempdir().unwrap();
    let random = &mut Rng::with_seed(1);
    let open = || Journal::open(directory.path(), Durability::Unsynced).unwrap();
    let entries: Vec<_> = (0..60).map(|_| random_entry(random)).collect();
    assert!(entries.iter().filter(|(entry, _)| entry.parts().count() > 3).count() > 10);
    Journal::create(directory.path()).unwrap();
    let journal = open();
    journal.resume().unwrap();
    let numbered: Vec<_> = (1..)
        .zip(&entries)
        .map(|(index, (payload, _))| JournalEntry { index, term: 0, payload: payload.clone() })
        .collect();
    for batch in numbered.chunks(7) {
        journal.append(batch, 0).unwrap();
    }
    drop(journal);

    let journal = open();
    for (index, (entry, written)) in (1..).zip(&entries) {
        let read = journal.read_from(index).unwrap().unwrap().payload;
        assert!(read.joined() == entry.joined(), "the bytes of entry {index} differ");
        assert_eq!((entry.size(), entry.checksum()), (read.size(), checksum(&read.joined())));
        assert!(decoded(entry) == *written && decoded(&read) == *written, "the operations of entry {index} differ");
    }
}

#[test]
fn a_payload_that_many_lanes_take_is_in_the_entry_once_and_a_large_one_is_not_copied() {
    const LANES: u64 = 50;
    for size in SIZES.into_iter().filter(|size| *size >= 1000) {
        let payload = random_bytes(&mut Rng::with_seed(1), size);
        let mut ops = Ops::for_entry(0);
        for owner in 0..LANES {
            ops.enqueue(lane(owner), Seq::FIRST, 0, 0, &payload.clone());
        }
        let entry = ops.seal(TICKET);
        assert!(entry.size() < size + LANES as usize * 50, "{size} bytes took {}", entry.size());
        assert!(size < LARGE || entry.parts().any(|part| part.as_ptr() == payload.as_ptr()));

        // The fold knows a shared payload by its address, after a restart too.
        let address = |written: &Written| match written {
            Written::Message(_, item) => item.payload.as_ptr(),
            Written::Record(_, value) => value.as_ptr(),
        };
        let read = decoded(&entry.joined().into());
        assert!(read.len() == LANES as usize && read.iter().all(|each| address(each) == address(&read[0])));
    }
}
