//! Checks the tree of an LMDB file with plain reads.
//!
//! LMDB trusts its file and reads it through a map, so it answers a missing page with SIGBUS and a
//! damaged one with a wild read. The layout here is that of its data version 1 on 64-bit machines.

use std::path::Path;

use super::{Result, StoreError};
use crate::sys::fs::{self, BlockFile};

/// LMDB's magic number, and its data version.
const MAGIC: u64 = 0x1_BEEF_C0DE;
const HEAD_SIZE: usize = 16;
const META_SIZE: usize = 152;
const NODE_HEAD_SIZE: usize = 8;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const OVERFLOW: u64 = 4;
/// A node's flag: its value is on overflow pages.
const BIG: u64 = 1;
const NO_PAGE: u64 = u64::MAX;
const MAX_DEPTH: u64 = 32;
/// How many pages a start reads, so that its time does not depend on the backlog.
const GLANCE_PAGES: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The first pages of the trees; all of their pages if the file may have been cut short.
    Quick,
    /// Every page, and the order of the keys.
    Full,
}

/// What is wrong.
type Fault = String;

/// The little-endian number of `width` bytes at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Result<u64, Fault> {
    Ok(part(bytes, at, width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn part(bytes: &[u8], at: usize, length: usize) -> Result<&[u8], Fault> {
    bytes.get(at..at + length).ok_or_else(|| "a record runs past the end of its page".into())
}

pub fn verify(path: &Path, depth: Depth) -> Result<()> {
    let name = path.file_name().unwrap_or_default().display();
    if !fs::exists(path)? {
        return Err(StoreError::Damaged(format!("{name} is missing")));
    }
    let file = BlockFile::open_read_only(path)?;
    let mut walk = Walk {
        length: file.length()?,
        file,
        depth,
        page_size: 0,
        pages: 0,
        allowance: u64::MAX,
        claimed: crate::sys::hash::HashMap::default(),
        last_key: Vec::new(),
    };
    walk.file().map_err(|fault| StoreError::Damaged(format!("{name}: {fault}")))
}

struct Walk {
    file: BlockFile,
    length: u64,
    depth: Depth,
    page_size: u64,
    pages: u64,
    allowance: u64,
    /// A bit for each page that has been found a use.
    claimed: crate::sys::hash::HashMap<u64, u64>,
    last_key: Vec<u8>,
}

impl Walk {
    fn within_file(&self, end: u64) -> Result<(), Fault> {
        if end <= self.length { Ok(()) } else { Err(format!("it has been cut short, at {} bytes", self.length)) }
    }

    fn read(&mut self, page: u64, length: usize) -> Result<Vec<u8>, Fault> {
        self.within_file(page * self.page_size + length as u64)?;
        self.allowance = self.allowance.saturating_sub(1);
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, page * self.page_size).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    fn claim(&mut self, page: u64) -> Result<(), Fault> {
        let (word, bit) = (self.claimed.entry(page / 64).or_default(), 1 << (page % 64));
        let fresh = std::mem::replace(word, *word | bit) & bit == 0;
        if fresh && (2..self.pages).contains(&page) { Ok(()) } else { Err(format!("a link to page {page} is wrong")) }
    }

    /// The file opens with two headers, and each commit overwrites the older.
    fn file(&mut self) -> Result<(), Fault> {
        let first = self.read(0, META_SIZE)?;
        self.page_size = number(&first, 40, 4)?;
        let metas = [first, self.read(1, META_SIZE)?];
        let commits = [number(&metas[0], 144, 8)?, number(&metas[1], 144, 8)?];
        let newest = usize::from(commits[1] > commits[0]);
        let meta = &metas[newest];
        self.pages = number(meta, 136, 8)?.saturating_add(1);
        let sound = self.page_size.is_power_of_two()
            && metas.iter().all(|meta| number(meta, 16, 8) == Ok(MAGIC) && number(meta, 40, 4) == Ok(self.page_size))
            && commits[0].abs_diff(commits[1]) <= 1
            && commits[newest] % 2 == newest as u64
            && number(meta, 92, 2)? == 0
            && self.pages < 1 << 32;
        if !sound {
            return Err("its header is wrong".into());
        }
        // A file that ends early may still be whole, since free pages at its end need not have been written.
        if self.depth == Depth::Quick && self.within_file(self.pages * self.page_size).is_ok() {
            self.allowance = GLANCE_PAGES;
        }
        for (at, lists_free_pages) in [(40, true), (88, false)] {
            match (number(meta, at + 40, 8)?, number(meta, at + 6, 2)?) {
                (NO_PAGE, _) => {}
                (root, depth) => self.tree(root, depth.min(MAX_DEPTH), lists_free_pages)?,
            }
        }
        Ok(())
    }

    fn tree(&mut self, page: u64, depth: u64, lists_free_pages: bool) -> Result<(), Fault> {
        if self.allowance == 0 {
            return Ok(());
        }
        self.claim(page)?;
        let bytes = self.read(page, self.page_size as usize)?;
        let (kind, lower, upper) = (number(&bytes, 10, 2)?, number(&bytes, 12, 2)?, number(&bytes, 14, 2)?);
        let garbled = || format!("page {page} is garbled");
        if (number(&bytes, 0, 8)?, kind) != (page, if depth > 1 { BRANCH } else { LEAF })
            || !(HEAD_SIZE as u64 + 1..=upper).contains(&lower)
        {
            return Err(garbled());
        }
        let mut nodes = Vec::new();
        for slot in (HEAD_SIZE..lower as usize).step_by(2) {
            let at = number(&bytes, slot, 2)? as usize;
            let key = part(&bytes, at + NODE_HEAD_SIZE, number(&bytes, at + 6, 2)? as usize)?;
            let (after_key, size) = (at + NODE_HEAD_SIZE + key.len(), number(&bytes, at, 4)? as usize);
            let stored = match (kind, number(&bytes, at + 4, 2)?) {
                (BRANCH, _) => 0,
                (_, 0) => size,
                (_, BIG) => 8,
                _ => return Err(garbled()),
            };
            nodes.push(at..(after_key + stored).next_multiple_of(2));
            // A branch's first key is not used.
            if !lists_free_pages && (kind == LEAF || slot > HEAD_SIZE) {
                self.follow(key)?;
            }
            if kind == BRANCH {
                self.tree(number(&bytes, at, 6)?, depth - 1, lists_free_pages)?;
            } else if number(&bytes, at + 4, 2)? == BIG {
                self.overflow(number(&bytes, after_key, 8)?, size, lists_free_pages)?;
            } else if lists_free_pages {
                self.free_list(part(&bytes, after_key, size)?)?;
            }
        }
        // The nodes fill the end of the page, with no gap.
        nodes.sort_unstable_by_key(|node| node.start);
        let end = nodes.iter().try_fold(upper as usize, |end, node| (node.start == end).then_some(node.end));
        if end == Some(bytes.len()) { Ok(()) } else { Err(garbled()) }
    }

    fn follow(&mut self, key: &[u8]) -> Result<(), Fault> {
        if self.depth == Depth::Full && key < &self.last_key[..] {
            return Err(format!("the key {} is out of order", key.escape_ascii()));
        }
        key.clone_into(&mut self.last_key);
        Ok(())
    }

    fn overflow(&mut self, page: u64, size: usize, lists_free_pages: bool) -> Result<(), Fault> {
        self.claim(page)?;
        self.within_file(page * self.page_size + (HEAD_SIZE + size) as u64)?;
        if self.allowance == 0 {
            return Ok(());
        }
        let bytes = self.read(page, HEAD_SIZE + if lists_free_pages { size } else { 0 })?;
        let count = number(&bytes, 12, 4)?;
        if (number(&bytes, 0, 8)?, number(&bytes, 10, 2)?) != (page, OVERFLOW)
            || count * self.page_size < (HEAD_SIZE + size) as u64
        {
            return Err(format!("page {page} is garbled"));
        }
        (page + 1..page + count).try_for_each(|page| self.claim(page))?;
        if lists_free_pages { self.free_list(&bytes[HEAD_SIZE..]) } else { Ok(()) }
    }

    /// A count, and that many page numbers.
    fn free_list(&mut self, list: &[u8]) -> Result<(), Fault> {
        (1..=number(list, 0, 8)?).try_for_each(|index| self.claim(number(list, index as usize * 8, 8)?))
    }
}
