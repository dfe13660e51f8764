//! One file of the journal: a head, and then entries. Each begins at a block, so no write touches an earlier entry.
//!
//! | Part | Big-endian numbers of 8 bytes | Then |
//! |---|---|---|
//! | The head | The turn, the salt, the mark, the index of the last entry before the mark, a hash of these | |
//! | An entry | The index, the term, the payload's length and its checksum, a hash of these with the salt | The payload |
//!
//! Each turn has a random salt, so nothing that an earlier turn left can pass for an entry.
//!
//! The *mark* is where the synced entries end. It moves after each sync, and reaches the disk with the next. So a bad
//! entry before it is damage, and a bad one after it is a write that a crash cut off, which was never confirmed.

use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::JournalEntry;
use crate::store::lmdb::{Durability, checksum};
use crate::store::{Result, StoreError};
use crate::sys::fs::{self, BlockFile};
use crate::sys::random;

pub const BLOCK: u64 = 4096;
const LABEL_SIZE: u64 = 40;
static PADDING: [u8; BLOCK as usize] = [0; _];
/// A small write that lengthens the file is followed by up to this many zeros, so that the next ones sync no change of size.
const GROWTH: usize = 256 << 10;

/// The head of the file, or of an entry.
type Label = [u8; LABEL_SIZE as usize];

fn label(numbers: [u64; 4], salt: u64) -> Label {
    let mut label = [0; _];
    let (fields, hash) = label.split_at_mut(32);
    fields.copy_from_slice(numbers.map(u64::to_be_bytes).as_flattened());
    hash.copy_from_slice(&xxh3_64_with_seed(fields, salt).to_be_bytes());
    label
}

/// Whether a read found all its bytes.
fn is_whole(read: io::Result<()>) -> io::Result<bool> {
    match read {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

/// The numbers of the label at `offset`, if there is one.
fn read_label(file: &BlockFile, offset: u64, salt: u64) -> io::Result<Option<[u64; 4]>> {
    let mut found: Label = [0; _];
    let whole = is_whole(file.read_exact_at(&mut found, offset))?;
    let numbers = std::array::from_fn(|field| u64::from_be_bytes(found.as_chunks().0[field]));
    Ok((whole && found == label(numbers, salt)).then_some(numbers))
}

/// The bytes that an entry takes.
fn span(payload_length: u64) -> u64 {
    (LABEL_SIZE + payload_length).next_multiple_of(BLOCK)
}

fn new_salt() -> u64 {
    u64::from_be_bytes(random::secret())
}

#[derive(Clone, Copy)]
struct Place {
    /// For a stretch whose labels are damaged, the last index that it can hold.
    index: u64,
    offset: u64,
}

pub struct Segment {
    file: BlockFile,
    durability: Durability,
    turn: u64,
    salt: u64,
    places: Vec<Place>,
    /// Where the entries end, where those end that are known to be synced, and where the file does.
    end: u64,
    mark: u64,
    length: u64,
    failed: bool,
}

impl Segment {
    pub fn create(path: &Path, turn: u64) -> Result<()> {
        let mut head = label([turn, new_salt(), BLOCK, 0], 0).to_vec();
        head.resize(BLOCK as usize, 0);
        let file = BlockFile::create(path)?;
        Ok(file.write_all_at(&head, 0)?)
    }

    /// Finds the entries before the mark.
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        let damaged =
            |fault| StoreError::Damaged(format!("{} {fault}", path.file_name().unwrap_or_default().display()));
        if !fs::exists(path)? {
            return Err(damaged("is missing"));
        }
        let file = BlockFile::open(path)?;
        let [turn, salt, mark, last] = read_label(&file, 0, 0)?.ok_or_else(|| damaged("has lost its head"))?;
        let length = file.length()?;
        if length < mark {
            return Err(damaged("is cut short"));
        }
        let (mut places, mut offset, mut lost_from) = (Vec::new(), BLOCK, None);
        while offset < mark {
            if let Some([index, _, payload_length, _]) = read_label(&file, offset, salt)? {
                places.extend(lost_from.take().map(|offset| Place { index: index - 1, offset }));
                places.push(Place { index, offset });
                offset += span(payload_length);
            } else {
                lost_from.get_or_insert(offset);
                offset += BLOCK;
            }
        }
        places.extend(lost_from.map(|offset| Place { index: last, offset }));
        Ok(Self { file, durability, turn, salt, places, end: mark, mark, length, failed: false })
    }

    /// Finds the whole entries after the mark.
    pub fn find_unmarked(&mut self) -> Result<()> {
        while let Some((entry, intact)) = self.read_at(self.end)? {
            if !intact {
                tracing::warn!(index = entry.index, "leaving out a journal entry that a crash cut off");
                break;
            }
            self.note(&entry);
        }
        Ok(())
    }

    pub fn turn(&self) -> u64 {
        self.turn
    }

    /// The bytes that its entries take.
    pub fn size(&self) -> u64 {
        self.end - BLOCK
    }

    /// The bytes of the file.
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn last_index(&self) -> u64 {
        self.places.last().map_or(0, |place| place.index)
    }

    /// Whether the last write failed.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// The first entry at or after `index`, and whether it is intact.
    pub fn read_from(&self, index: u64) -> Option<Result<(JournalEntry, bool)>> {
        let place = self.places.get(self.count_before(index))?;
        let lost = || StoreError::Damaged(format!("journal entry {} cannot be found", place.index));
        Some(self.read_at(place.offset).and_then(|found| found.ok_or_else(lost)))
    }

    /// Writes and syncs `entries` after the last. Returns how long that has made the file, for [`Self::mark`].
    pub fn write(&self, entries: &[JournalEntry]) -> Result<u64> {
        let describe = |JournalEntry { index, term, payload }: &JournalEntry| {
            label([*index, *term, payload.size() as u64, payload.checksum().into()], self.salt)
        };
        let labels: Vec<_> = entries.iter().map(describe).collect();
        let parts = labels.iter().zip(entries).flat_map(|(label, JournalEntry { payload, .. })| {
            let padding = span(payload.size() as u64) - LABEL_SIZE - payload.size() as u64;
            let parts = payload.parts().map(|part| &part[..]);
            [&label[..]].into_iter().chain(parts).chain([&PADDING[..padding as usize]]).map(IoSlice::new)
        });
        let mut end = self.file.write_parts_at(&mut parts.collect::<Vec<_>>(), self.end)?;
        if end > self.length && end - self.end < GROWTH as u64 / 4 {
            end += self.file.write_at(&[IoSlice::new(&vec![0; GROWTH.min(end as usize)])], end).unwrap_or(0) as u64;
        }
        self.sync().map(|()| end.max(self.length))
    }

    /// Takes the outcome of [`Self::write`], and moves the mark past `entries` if they were written.
    pub fn mark(&mut self, entries: &[JournalEntry], written: Result<u64>) -> Result<()> {
        self.failed = true;
        self.length = written?;
        let end = self.end + entries.iter().map(|entry| span(entry.payload.size() as u64)).sum::<u64>();
        self.write_head(end, entries.last().map_or(self.last_index(), |entry| entry.index))?;
        entries.iter().for_each(|entry| self.note(entry));
        (self.mark, self.failed) = (end, false);
        Ok(())
    }

    pub fn sync_mark(&self) -> Result<()> {
        self.write_head(self.mark, self.last_index())?;
        self.sync()
    }

    /// Forgets every entry, and keeps up to `room` bytes of the file to write over.
    pub fn start_over(&mut self, turn: u64, room: u64) -> Result<()> {
        (self.turn, self.salt, self.end, self.mark, self.failed) = (turn, new_salt(), BLOCK, BLOCK, false);
        self.places.clear();
        self.sync_mark()?;
        if self.length > room {
            self.file.set_length(room)?;
            self.length = room;
        }
        Ok(())
    }

    /// Ends the file before the first entry at or after `index`.
    pub fn truncate(&mut self, index: u64) -> Result<()> {
        let kept = self.count_before(index);
        self.end = self.places.get(kept).map_or(self.end, |place| place.offset);
        self.places.truncate(kept);
        if (self.mark, self.length, self.failed) == (self.end, self.end, false) {
            return Ok(());
        }
        // The mark must never be past the end of the file, or past what is synced.
        self.failed = true;
        self.mark = self.mark.min(self.end);
        // A sync that failed has left its pages in the cache, as if they had been written.
        let mut unmarked = vec![0; (self.end - self.mark) as usize];
        // The file may end inside the last entry's padding.
        is_whole(self.file.read_exact_at(&mut unmarked, self.mark))?;
        self.file.write_all_at(&unmarked, self.mark)?;
        self.sync_mark()?;
        self.file.set_length(self.end)?;
        self.sync()?;
        self.mark(&[], Ok(self.end))
    }

    fn count_before(&self, index: u64) -> usize {
        self.places.partition_point(|place| place.index < index)
    }

    fn note(&mut self, entry: &JournalEntry) {
        self.places.push(Place { index: entry.index, offset: self.end });
        self.end += span(entry.payload.size() as u64);
    }

    fn read_at(&self, offset: u64) -> Result<Option<(JournalEntry, bool)>> {
        let Some([index, term, length, sum]) = read_label(&self.file, offset, self.salt)? else { return Ok(None) };
        let mut payload = vec![0; length as usize];
        let whole = is_whole(self.file.read_exact_at(&mut payload, offset + LABEL_SIZE))?;
        let intact = whole && u64::from(checksum(&payload)) == sum;
        Ok(Some((JournalEntry { index, term, payload: payload.into() }, intact)))
    }

    fn write_head(&self, mark: u64, last_index: u64) -> io::Result<()> {
        self.file.write_all_at(&label([self.turn, self.salt, mark, last_index], 0), 0)
    }

    fn sync(&self) -> Result<()> {
        if self.durability == Durability::Synced {
            self.file.sync_data()?;
        }
        Ok(())
    }
}
