//! The store against a simple model, through folds and restarts.

mod entries;
mod gate;

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use fastrand::Rng;

use super::*;
use crate::sys::channel;
use crate::time::Deadline;

#[derive(Default)]
struct Model {
    durable: BTreeMap<(LaneId, Seq), Item>,
    scratch: BTreeMap<(LaneId, Seq), Item>,
    ends: BTreeMap<LaneId, Seq>,
    /// Places that were passed over, which scratch may fill later and in any order.
    skipped: Vec<(LaneId, Seq)>,
    records: BTreeMap<(OwnerId, Vec<u8>), Vec<u8>>,
    owners: [OwnerId; 2],
}

fn open(directory: &Path) -> (Store, Inventory) {
    let disk = Disk::open(directory).unwrap();
    Store::open(disk.clone(), disk.local_log().unwrap()).unwrap()
}

/// Stops with the journal synced and the latest of it unfolded, as a crash after a confirm does.
fn stop(store: Store) {
    store.pager.stop();
    store.writer.stop().unwrap();
    store.disk().close();
}

fn sync(store: &Store) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(store.synced(store.latest())).unwrap();
}

const OWNER: OwnerId = OwnerId::new(1);

fn space(owner: OwnerId) -> Space {
    Space { owner, kind: 7 }
}

fn payload(random: &mut Rng) -> Bytes {
    let size = if random.u8(..40) == 0 { random.usize(4000..40_000) } else { random.usize(..300) };
    vec![random.u8(..); size].into()
}

impl Model {
    fn lane(&self, random: &mut Rng) -> LaneId {
        LaneId { owner: self.owners[random.usize(..2)], lane: random.u16(..2) }
    }

    fn step(&mut self, store: &Store, random: &mut Rng) {
        let lane = self.lane(random);
        let mut ops = Ops::default();
        let mut scratch = Ops::default();
        let end = self.ends.get(&lane).map_or(Seq::FIRST, |end| *end);
        match random.u8(..100) {
            0..35 => {
                for _ in 0..random.usize(1..300) {
                    let payload = payload(random);
                    // A fan-out: the same bytes in up to two lanes.
                    for lane in [lane, self.lane(random)].into_iter().take(random.usize(1..=2)) {
                        let end = self.ends.entry(lane).or_default();
                        if random.u8(..10) == 0 {
                            self.skipped.push((lane, *end));
                            *end += 1;
                        }
                        let item = Item {
                            seq: *end,
                            time: end.get() / 9,
                            size: random.u32(..99),
                            returns: 0,
                            payload: payload.clone(),
                        };
                        ops.enqueue(lane, item.seq, item.time, item.size, &item.payload);
                        self.durable.insert((lane, item.seq), item);
                        *end += 1;
                    }
                }
            }
            35..60 => {
                let start = Seq::new(random.u64(..=end.get()));
                let range = start..(start + [1, 5, 400][random.usize(..3)]).min(end);
                ops.settle(lane, range.clone());
                scratch.settle(lane, range.clone());
                for items in [&mut self.durable, &mut self.scratch] {
                    items.retain(|&(other, seq), _| other != lane || !range.contains(&seq));
                }
            }
            60..68 => {
                let seq = Seq::new(random.u64(..=end.get()));
                if let Some(item) = self.durable.get_mut(&(lane, seq)) {
                    item.returns += 1;
                    ops.set_returns(lane, seq, item.returns);
                }
            }
            68..76 => {
                for (lane, seq) in self.skipped.extract_if(.., |_| random.bool()).collect::<Vec<_>>() {
                    let item = Item { seq, time: 1, size: 2, returns: 0, payload: payload(random) };
                    scratch.enqueue(lane, seq, item.time, item.size, &item.payload);
                    self.scratch.insert((lane, seq), item);
                }
            }
            76..90 => {
                let key = vec![random.u8(..20)];
                let value = payload(random).to_vec();
                store.put(space(lane.owner), &key, value.clone());
                self.records.insert((lane.owner, key), value);
            }
            90..99 => {
                let key = vec![random.u8(..20)];
                store.delete(space(lane.owner), &key);
                self.records.remove(&(lane.owner, key));
            }
            _ => {
                store.drop_owner(lane.owner);
                scratch.drop_owner(lane.owner);
                self.durable.retain(|(other, _), _| other.owner != lane.owner);
                self.scratch.retain(|(other, _), _| other.owner != lane.owner);
                self.skipped.retain(|(other, _)| other.owner != lane.owner);
                self.records.retain(|(owner, _), _| *owner != lane.owner);
                self.owners = self.owners.map(|owner| if owner == lane.owner { store.new_owner() } else { owner });
            }
        }
        store.submit(&mut ops);
        store.write_scratch(scratch);
    }

    fn check_records(&self, store: &Store) {
        let mut found = BTreeMap::new();
        for owner in self.owners {
            store
                .scan(space(owner), &[], |key, value| {
                    found.insert((owner, key.to_vec()), value.unwrap().to_vec()).is_none()
                })
                .unwrap();
        }
        assert!(found == self.records, "the records differ");
    }

    fn check_lanes(&self, store: &Store) {
        let mut durable = BTreeMap::new();
        let mut scratch = BTreeMap::new();
        for &lane in self.ends.keys().filter(|lane| self.owners.contains(&lane.owner)) {
            let mut from = Seq::FIRST;
            while from < Seq::MAX {
                let (reply, replied) = channel::channel();
                store.load(lane, from, 30_000, move |page| reply.send(page).unwrap());
                let page = replied.recv().unwrap();
                assert!(page.damaged.is_empty() && page.covers.end > from);
                durable.extend(page.durable.into_iter().map(|item| ((lane, item.seq), item)));
                scratch.extend(page.scratch.into_iter().map(|item| ((lane, item.seq), item)));
                from = page.covers.end;
            }
            let sought = store.seek(lane, 40).unwrap();
            assert!(self.durable.range((lane, Seq::FIRST)..(lane, sought)).all(|(_, item)| item.time < 40));
        }
        assert!(durable == self.durable, "the durable messages differ");
        scratch.retain(|place, _| self.scratch.contains_key(place));
        assert!(scratch == self.scratch, "the messages in scratch differ");
    }

    fn check_inventory(&self, inventory: &Inventory) {
        for owner in self.owners {
            assert_eq!(
                inventory.count(space(owner)),
                self.records.keys().filter(|(other, _)| *other == owner).count() as u64
            );
            for (number, first, summary) in inventory.lanes_of(owner) {
                let lane = LaneId { owner, lane: number };
                let items: Vec<_> =
                    self.durable.range((lane, Seq::FIRST)..(lane, Seq::MAX)).map(|(_, item)| item).collect();
                assert_eq!(
                    (summary.count, summary.bytes),
                    (items.len() as u64, items.iter().map(|item| u64::from(item.size)).sum())
                );
                assert!(items.iter().all(|item| (first..summary.end).contains(&item.seq)));
            }
        }
        assert!(inventory.owners().iter().all(|owner| self.owners.contains(owner)));
    }
}

#[test]
fn the_store_holds_what_the_model_holds_through_folds_and_restarts() {
    for seed in 0..4 {
        println!("seed {seed}");
        let directory = tempfile::tempdir().unwrap();
        let random = &mut Rng::with_seed(seed);
        let (mut store, _) = open(directory.path());
        let mut model = Model { owners: [store.new_owner(), store.new_owner()], ..Model::default() };
        for _ in 0..25 {
            for _ in 0..random.usize(1..25) {
                model.step(&store, random);
            }
            model.check_records(&store);
            sync(&store);
            match random.u8(..3) {
                0 => continue,
                1 => store.disk.fold_now().unwrap(),
                _ => {
                    stop(store);
                    let inventory;
                    (store, inventory) = open(directory.path());
                    for &owner in &model.owners {
                        store.reserve_owner(owner);
                    }
                    model.scratch.clear();
                    model.check_inventory(&inventory);
                }
            }
            model.check_records(&store);
            model.check_lanes(&store);
        }

        // Dropping the owners leaves nothing behind but the marks.
        for &owner in &model.owners {
            store.drop_owner(owner);
        }
        sync(&store);
        store.disk.fold_now().unwrap();
        let tables = &store.disk.tables;
        let folded = store.disk.folder.folded();
        while tables.fold(&Default::default(), folded).unwrap() {}
        assert_eq!(tables.lmdb.read(|view| Ok(view.scan(&[0], 0)?.count())).unwrap(), 1);
    }
}

#[test]
fn a_shelf_gives_values_back_by_time_and_then_in_order_across_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let (store, _) = open(directory.path());
    let mut shelf = Shelf::new(space(OWNER), None);
    for (due, name) in [(30, "c"), (10, "a"), (20, "gone"), (30, "d")] {
        shelf.hold(&store, ShelfTime::new(due), Packed::new(Some(name.as_bytes()), &[name.as_bytes()]));
    }
    stop(store);

    let (store, inventory) = open(directory.path());
    let mut shelf = Shelf::new(space(OWNER), Some(&inventory));
    shelf.hold(&store, ShelfTime::new(30), Packed::new(None, &[b"e"]));
    shelf.hold(&store, ShelfTime::new(10), Packed::new(None, &[b"b"]));
    for held in shelf.find(&store, b"gone").unwrap().iter() {
        shelf.remove(&store, held);
    }
    let mut take = |now| {
        shelf
            .take_due(&store, ShelfTime::new(now), 10)
            .unwrap()
            .into_iter()
            .flat_map(|held| held.value)
            .collect::<Vec<_>>()
    };
    assert_eq!([take(9), take(29), take(30)], [&b""[..], b"ab", b"cde"]);
    assert_eq!((shelf.count(), shelf.next_due(), shelf.find(&store, b"c").unwrap().len()), (0, Deadline::NEVER, 0));
}
