//! One file of the journal: a head, and then entries. Each begins at a block, so no write touches an earlier entry.
//!
//! | Part | Big-endian numbers of 8 bytes | Then |
//! |---|---|---|
//! | The head | The generation, the salt, the mark, the index of the last entry before the mark, a hash of these | |
//! | An entry | The index, the term, the payload's length and its checksum, a hash of these with the salt | The payload |
//!
//! A file gets a higher generation and a new random salt each time it is reused, so nothing that an earlier
//! generation left can pass for an entry.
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
const HEADER_SIZE: u64 = 40;
static PADDING: [u8; BLOCK as usize] = [0; _];
/// A small write that lengthens the file is followed by up to this many zeros, so that the next writes do
/// not have to sync a change of its size.
const GROWTH: usize = 256 << 10;

/// The numbers and the hash that the file, and each entry, begins with.
type BlockHeader = [u8; HEADER_SIZE as usize];

fn header(numbers: [u64; 4], salt: u64) -> BlockHeader {
    let mut header = [0; _];
    let (fields, hash) = header.split_at_mut(32);
    fields.copy_from_slice(numbers.map(u64::to_be_bytes).as_flattened());
    hash.copy_from_slice(&xxh3_64_with_seed(fields, salt).to_be_bytes());
    header
}

/// Whether a read found all its bytes.
fn is_whole(read: io::Result<()>) -> io::Result<bool> {
    match read {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

/// The numbers of the header at `offset`, if there is one.
fn read_header(file: &BlockFile, offset: u64, salt: u64) -> io::Result<Option<[u64; 4]>> {
    let mut found: BlockHeader = [0; _];
    let whole = is_whole(file.read_exact_at(&mut found, offset))?;
    let numbers = std::array::from_fn(|field| u64::from_be_bytes(found.as_chunks().0[field]));
    Ok((whole && found == header(numbers, salt)).then_some(numbers))
}

/// The bytes that an entry takes.
fn span(payload_length: u64) -> u64 {
    (HEADER_SIZE + payload_length).next_multiple_of(BLOCK)
}

fn new_salt() -> u64 {
    u64::from_be_bytes(random::secret())
}

#[derive(Clone, Copy)]
struct EntryLocation {
    /// For a stretch whose headers are damaged, the last index that it can hold.
    index: u64,
    offset: u64,
}

pub struct Segment {
    file: BlockFile,
    durability: Durability,
    generation: u64,
    salt: u64,
    locations: Vec<EntryLocation>,
    /// Where the entries end.
    end: u64,
    /// Where the entries end that are known to be synced.
    mark: u64,
    /// Where the file ends.
    length: u64,
    failed: bool,
}

impl Segment {
    pub fn create(path: &Path, generation: u64) -> Result<()> {
        let mut head = header([generation, new_salt(), BLOCK, 0], 0).to_vec();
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
        let [generation, salt, mark, last] = read_header(&file, 0, 0)?.ok_or_else(|| damaged("has lost its head"))?;
        let length = file.length()?;
        if length < mark {
            return Err(damaged("is cut short"));
        }
        let mut locations = Vec::new();
        let mut offset = BLOCK;
        let mut lost_from = None;
        while offset < mark {
            if let Some([index, _, payload_length, _]) = read_header(&file, offset, salt)? {
                if let Some(offset) = lost_from.take() {
                    locations.push(EntryLocation { index: index - 1, offset });
                }
                locations.push(EntryLocation { index, offset });
                offset += span(payload_length);
            } else {
                lost_from.get_or_insert(offset);
                offset += BLOCK;
            }
        }
        if let Some(offset) = lost_from {
            locations.push(EntryLocation { index: last, offset });
        }
        Ok(Self { file, durability, generation, salt, locations, end: mark, mark, length, failed: false })
    }

    /// Finds the whole entries after the mark.
    pub fn find_unmarked(&mut self) -> Result<()> {
        while let Some((entry, intact)) = self.read_at(self.end)? {
            if !intact {
                tracing::warn!(index = entry.index, "leaving out a journal entry that a crash cut off");
                break;
            }
            self.add_location(&entry);
        }
        Ok(())
    }

    pub fn generation(&self) -> u64 {
        self.generation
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
        self.locations.last().map_or(0, |location| location.index)
    }

    /// Whether the last write failed.
    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// The first entry at or after `index`, and whether it is intact.
    pub fn read_from(&self, index: u64) -> Option<Result<(JournalEntry, bool)>> {
        let location = self.locations.get(self.count_before(index))?;
        let lost = || StoreError::Damaged(format!("journal entry {} cannot be found", location.index));
        Some(self.read_at(location.offset).and_then(|found| found.ok_or_else(lost)))
    }

    /// Writes and syncs `entries` after the last. Returns how long that has made the file, for [`Self::mark`].
    pub fn write(&self, entries: &[JournalEntry]) -> Result<u64> {
        let describe = |JournalEntry { index, term, payload }: &JournalEntry| {
            header([*index, *term, payload.size() as u64, payload.checksum().into()], self.salt)
        };
        let headers: Vec<_> = entries.iter().map(describe).collect();
        let parts = headers.iter().zip(entries).flat_map(|(header, JournalEntry { payload, .. })| {
            let padding = span(payload.size() as u64) - HEADER_SIZE - payload.size() as u64;
            let parts = payload.parts().map(|part| &part[..]);
            [&header[..]].into_iter().chain(parts).chain([&PADDING[..padding as usize]]).map(IoSlice::new)
        });
        let mut end = self.file.write_parts_at(&mut parts.collect::<Vec<_>>(), self.end)?;
        if end > self.length && end - self.end < GROWTH as u64 / 4 {
            end += self.file.write_at(&[IoSlice::new(&vec![0; GROWTH.min(end as usize)])], end).unwrap_or(0) as u64;
        }
        self.sync()?;
        Ok(end.max(self.length))
    }

    /// Takes the outcome of [`Self::write`], and moves the mark past `entries` if they were written.
    pub fn mark(&mut self, entries: &[JournalEntry], written: Result<u64>) -> Result<()> {
        self.failed = true;
        self.length = written?;
        let end = self.end + entries.iter().map(|entry| span(entry.payload.size() as u64)).sum::<u64>();
        self.write_head(end, entries.last().map_or(self.last_index(), |entry| entry.index))?;
        for entry in entries {
            self.add_location(entry);
        }
        self.mark = end;
        self.failed = false;
        Ok(())
    }

    pub fn sync_mark(&self) -> Result<()> {
        // The new head may give up entries, so the fold that took them has to be on the disk first.
        if self.durability == Durability::Synced {
            self.file.flush_drive()?;
        }
        self.write_head(self.mark, self.last_index())?;
        self.sync()
    }

    /// Forgets every entry, and keeps up to `room` bytes of the file to write over.
    pub fn start_over(&mut self, generation: u64, room: u64) -> Result<()> {
        self.generation = generation;
        self.salt = new_salt();
        self.end = BLOCK;
        self.mark = BLOCK;
        self.failed = false;
        self.locations.clear();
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
        self.end = self.locations.get(kept).map_or(self.end, |location| location.offset);
        self.locations.truncate(kept);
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
        self.locations.partition_point(|location| location.index < index)
    }

    fn add_location(&mut self, entry: &JournalEntry) {
        self.locations.push(EntryLocation { index: entry.index, offset: self.end });
        self.end += span(entry.payload.size() as u64);
    }

    fn read_at(&self, offset: u64) -> Result<Option<(JournalEntry, bool)>> {
        let Some([index, term, length, sum]) = read_header(&self.file, offset, self.salt)? else { return Ok(None) };
        let mut payload = vec![0; length as usize];
        let whole = is_whole(self.file.read_exact_at(&mut payload, offset + HEADER_SIZE))?;
        let intact = whole && u64::from(checksum(&payload)) == sum;
        Ok(Some((JournalEntry { index, term, payload: payload.into() }, intact)))
    }

    fn write_head(&self, mark: u64, last_index: u64) -> io::Result<()> {
        self.file.write_all_at(&header([self.generation, self.salt, mark, last_index], 0), 0)
    }

    fn sync(&self) -> Result<()> {
        if self.durability == Durability::Synced {
            self.file.sync_data()?;
        }
        Ok(())
    }
}
