use tempfile::TempDir;

use super::*;

const SMALL_MAP: usize = 8 << 20;

fn with_small_map() -> (TempDir, Lmdb) {
    let directory = TempDir::new().unwrap();
    let lmdb = Lmdb::open(&directory.path().join("test.mdb"), Durability::Unsynced).unwrap();
    lmdb.reopen(&mut lmdb.state.write(), 0, SMALL_MAP).unwrap();
    (directory, lmdb)
}

fn append(lmdb: &Lmdb, number: u8, size: usize) -> Result<()> {
    let bytes = vec![number; size];
    let key = |piece: u32| [&[number][..], &piece.to_be_bytes()].concat();
    lmdb.write(|edit| (0..).zip(bytes.chunks(PIECE_SIZE)).try_for_each(|(at, piece)| edit.append(&key(at), piece)))
}

fn holds(lmdb: &Lmdb, number: u8, size: usize) -> bool {
    let mut bytes = Vec::new();
    lmdb.read(|view| view.read_pieces(&[number], &mut bytes)).unwrap();
    bytes == vec![number; size]
}

#[test]
fn the_map_grows_before_small_writes_fill_it() {
    let (_directory, lmdb) = with_small_map();
    for number in 0..20 {
        append(&lmdb, number, 1 << 20).unwrap();
    }
    assert!((0..20).all(|number| holds(&lmdb, number, 1 << 20)));
}

#[test]
fn a_write_that_overflows_the_map_succeeds_when_it_is_repeated() {
    let (_directory, lmdb) = with_small_map();
    assert!(append(&lmdb, 1, SMALL_MAP).is_err());
    append(&lmdb, 1, SMALL_MAP).unwrap();
    assert!(holds(&lmdb, 1, SMALL_MAP));
}

#[test]
fn the_map_stays_readable_while_a_copy_keeps_it_from_growing() {
    let (_directory, lmdb) = with_small_map();
    append(&lmdb, 1, 100).unwrap();
    let copy = lmdb.copier().unwrap();
    assert!(append(&lmdb, 2, SMALL_MAP).is_err() && append(&lmdb, 2, SMALL_MAP).is_err());
    assert!(holds(&lmdb, 1, 100));
    copy(&mut tempfile::tempfile().unwrap()).unwrap();
    append(&lmdb, 2, SMALL_MAP).or_else(|_| append(&lmdb, 2, SMALL_MAP)).unwrap();
}

#[test]
fn a_map_that_is_full_and_cannot_grow_can_still_be_emptied() {
    let (_directory, lmdb) = with_small_map();
    let _no_growth = lmdb.copier().unwrap();
    let append = |number: &u32| lmdb.write(|edit| edit.append(&number.to_be_bytes(), &[7; PIECE_SIZE])).is_ok();
    let count = (0..).take_while(append).last().unwrap();
    // Deleting here and there rewrites every leaf.

    lmdb.write(|edit| (0..count).step_by(2).try_for_each(|number| edit.delete(&number.to_be_bytes()).map(drop)))
        .unwrap();
    assert!(count as usize * PIECE_SIZE > 6_120_000 && lmdb.used_bytes() < SMALL_MAP as u64 / 2);
}

#[test]
fn a_file_from_a_system_with_another_page_size_is_used_as_it_is() {
    for page_size in [4096, 16384] {
        let (directory, empty) = with_small_map();
        let mut meta = fs::read(&empty.path).unwrap()[..4096].to_vec();
        meta[40..44].copy_from_slice(&(page_size as u32).to_le_bytes());
        meta.resize(page_size, 0);
        let path = directory.path().join("foreign.mdb");
        std::fs::write(&path, meta.repeat(2)).unwrap();

        let lmdb = Lmdb::open(&path, Durability::Unsynced).unwrap();
        append(&lmdb, 1, 1 << 20).unwrap();
        assert!(holds(&lmdb, 1, 1 << 20));
        assert_eq!(lmdb.usable().unwrap().extent() as u64, fs::size(&path));
        crate::store::structure::verify(&path, crate::store::structure::Depth::Full).unwrap();
    }
}

#[test]
fn what_is_closed_is_not_opened_again() {
    let (_directory, lmdb) = with_small_map();
    lmdb.close();
    for _ in 0..2 {
        assert!(matches!(append(&lmdb, 1, 1), Err(StoreError::Stopped)));
        assert!(matches!(lmdb.read(|_| Ok(())), Err(StoreError::Stopped)));
    }
}
