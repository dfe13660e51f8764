//! The journal against a list, through restarts, power cuts and flipped bits.

use std::fs;

use bytes::Bytes;
use fastrand::Rng;

use super::*;

const SECTOR: usize = 512;

fn open(directory: &Path) -> Journal {
    Journal::create(directory).unwrap();
    let journal = Journal::open(directory, Durability::Unsynced).unwrap();
    journal.resume().unwrap();
    journal
}

fn entries(after: u64, count: u64, random: &mut Rng) -> Vec<JournalEntry> {
    let entry = |index| {
        let size = [0, 1, 4055, 4056, 4057, random.usize(..30_000)][random.usize(..6)];
        JournalEntry {
            index,
            term: random.u64(..),
            payload: (0..size).map(|_| random.u8(..)).collect::<Bytes>().into(),
        }
    };
    (after + 1..=after + count).map(entry).collect()
}

fn read_after(journal: &Journal, mut index: u64) -> Result<Vec<JournalEntry>> {
    let mut found = Vec::new();
    while let Some(entry) = journal.read_from(index + 1)? {
        index = entry.index;
        found.push(entry);
    }
    Ok(found)
}

fn contents(directory: &Path) -> [Vec<u8>; 2] {
    FILES.map(|name| fs::read(directory.join(name)).unwrap())
}

#[test]
fn it_holds_what_a_list_holds_and_reuses_its_files() {
    let directory = tempfile::tempdir().unwrap();
    let random = &mut Rng::with_seed(1);
    let mut journal = open(directory.path());
    let mut list = Vec::new();
    let mut spent = 0;
    for _ in 0..1000 {
        match random.u8(..11) {
            0 => journal = open(directory.path()),
            1 => {
                list.truncate(random.usize(spent..=list.len()));
                journal.truncate(list.len() as u64 + 1).unwrap();
            }
            2 => journal.shrink(spent as u64).unwrap(),
            3..6 => spent = random.usize(spent..=list.len()),
            _ => {
                let more = entries(list.len() as u64, random.u64(..4), random);
                journal.append(&more, spent as u64).unwrap();
                list.extend(more);
            }
        }
        assert!(read_after(&journal, spent as u64).unwrap() == list[spent..]);
    }
    let written: usize = list.iter().map(|entry| entry.payload.size()).sum();
    assert!(contents(directory.path()).concat().len() < written / 2);
}

/// Of a write that was not synced any sectors may be on the disk, and the mark may be one commit behind.
#[test]
fn a_power_cut_keeps_every_synced_entry_and_no_part_of_another() {
    let directory = tempfile::tempdir().unwrap();
    let random = &mut Rng::with_seed(2);
    let directory = directory.path();
    let mut list = Vec::new();
    let mut spent = 0;
    let mut torn = 0;
    for _ in 0..300 {
        let journal = open(directory);
        let mut images = Vec::new();
        // The files are rotated here, so that the last two writes go to one file.
        journal.append(&[], spent as u64).unwrap();
        let synced = list.len() + 2;
        for _ in 0..2 {
            images.push(contents(directory));
            let more = entries(list.len() as u64, 2, random);
            journal.append(&more, 0).unwrap();
            list.extend(more);
        }
        for (file, mut bytes) in contents(directory).into_iter().enumerate() {
            let mut before = images[1][file].clone();
            before.resize(bytes.len(), 0);
            for (sector, old) in bytes.chunks_mut(SECTOR).zip(before.chunks(SECTOR)) {
                if random.u8(..20) == 0 {
                    sector.copy_from_slice(old);
                }
            }
            bytes[..SECTOR].copy_from_slice(&images[random.usize(..2)][file][..SECTOR]);
            bytes.truncate(random.usize(images[1][file].len()..=bytes.len()));
            fs::write(directory.join(FILES[file]), bytes).unwrap();
        }
        let found = read_after(&open(directory), spent as u64).unwrap();
        assert!(spent + found.len() >= synced && list[spent..].starts_with(&found));
        torn += usize::from(spent + found.len() < list.len());
        list.truncate(spent + found.len());
        spent = random.usize(spent..=list.len());
    }
    assert!((50..300).contains(&torn), "{torn}");
}

#[test]
fn a_flipped_bit_is_reported_unless_nothing_needs_it() {
    let directory = tempfile::tempdir().unwrap();
    let random = &mut Rng::with_seed(3);
    let small = |index| JournalEntry { index, term: 1, payload: vec![7; 24].into() };
    let path = directory.path().join(FILES[0]);
    let list = [1, 2, 3].map(small);
    open(directory.path()).append(&list, 0).unwrap();
    let sound = fs::read(&path).unwrap();
    for (block, length) in [(0, 40), (1, 64), (2, 64), (3, 64)] {
        for at in 0..length {
            let mut bytes = sound.clone();
            bytes[block * 4096 + at] ^= 1 << random.u8(..8);
            fs::write(&path, bytes).unwrap();
            let read = |after| read_after(&Journal::open(directory.path(), Durability::Unsynced)?, after);
            assert!(matches!(read(block.saturating_sub(1) as u64), Err(StoreError::Damaged(_))));
            assert!(block == 0 || read(block as u64).unwrap() == list[block..]);
        }
    }
}

#[test]
fn a_write_that_was_given_up_does_not_come_back_behind_the_next() {
    let directory = tempfile::tempdir().unwrap();
    let journal = open(directory.path());
    let entry = |index, term| JournalEntry { index, term, payload: Payload::default() };
    {
        let mut segments = journal.0.write();
        let newer = &mut segments.as_mut().unwrap()[1];
        newer.write(&[entry(1, 1), entry(2, 1)]).unwrap();
        newer.mark(&[], Err(StoreError::Full)).unwrap_err();
    }
    journal.resume().unwrap();
    journal.append(&[entry(1, 2)], 0).unwrap();
    assert_eq!(read_after(&open(directory.path()), 0).unwrap(), [entry(1, 2)]);
}

#[test]
fn files_that_grew_while_nothing_was_spent_shrink_with_no_further_entry() {
    let directory = tempfile::tempdir().unwrap();
    let random = &mut Rng::with_seed(4);
    let journal = open(directory.path());
    let list = entries(0, 400, random);
    let size = || contents(directory.path()).concat().len() as u64;
    for entries in list.chunks(10) {
        journal.append(entries, 0).unwrap();
    }
    journal.shrink(399).unwrap();
    assert!(size() > 4 * usual_size(0) && read_after(&open(directory.path()), 399).unwrap() == list[399..]);
    journal.shrink(400).unwrap();
    assert!(size() <= usual_size(0));

    let more = entries(400, 3, random);
    journal.append(&more, 400).unwrap();
    assert!(read_after(&open(directory.path()), 400).unwrap() == more);
}
