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
const QUICK_CHECK_PAGES: u64 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The first pages of the trees; all of their pages if the file may have been cut short.
    Quick,
    /// Every page, and the order of the keys.
    Full,
}

/// What is wrong.
type StructureFault = String;

/// The little-endian number of `width` bytes at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Result<u64, StructureFault> {
    Ok(part(bytes, at, width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn part(bytes: &[u8], at: usize, length: usize) -> Result<&[u8], StructureFault> {
    bytes.get(at..at + length).ok_or_else(|| "a record runs past the end of its page".into())
}

pub fn verify(path: &Path, depth: Depth) -> Result<()> {
    let name = path.file_name().unwrap_or_default().display();
    if !fs::exists(path)? {
        return Err(StoreError::Damaged(format!("{name} is missing")));
    }
    let file = BlockFile::open_read_only(path)?;
    let mut walk = TreeWalk {
        length: file.length()?,
        file,
        depth,
        page_size: 0,
        pages: 0,
        allowance: u64::MAX,
        claimed: crate::sys::hash::HashMap::default(),
        last_key: Vec::new(),
    };
    walk.check_file().map_err(|fault| StoreError::Damaged(format!("{name}: {fault}")))
}

struct TreeWalk {
    file: BlockFile,
    length: u64,
    depth: Depth,
    page_size: u64,
    pages: u64,
    /// How many more pages may be read.
    allowance: u64,
    /// A bit for each page that a tree or a free list has been found to refer to.
    claimed: crate::sys::hash::HashMap<u64, u64>,
    last_key: Vec<u8>,
}

impl TreeWalk {
    fn within_file(&self, end: u64) -> Result<(), StructureFault> {
        if end <= self.length { Ok(()) } else { Err(format!("it has been cut short, at {} bytes", self.length)) }
    }

    fn read(&mut self, page: u64, length: usize) -> Result<Vec<u8>, StructureFault> {
        self.within_file(page * self.page_size + length as u64)?;
        self.allowance = self.allowance.saturating_sub(1);
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, page * self.page_size).map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    fn claim(&mut self, page: u64) -> Result<(), StructureFault> {
        let word = self.claimed.entry(page / 64).or_default();
        let bit = 1 << (page % 64);
        let fresh = *word & bit == 0;
        *word |= bit;
        if fresh && (2..self.pages).contains(&page) { Ok(()) } else { Err(format!("a link to page {page} is wrong")) }
    }

    /// The file opens with two headers, and each commit overwrites the older.
    fn check_file(&mut self) -> Result<(), StructureFault> {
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
            self.allowance = QUICK_CHECK_PAGES;
        }
        for (at, lists_free_pages) in [(40, true), (88, false)] {
            match (number(meta, at + 40, 8)?, number(meta, at + 6, 2)?) {
                (NO_PAGE, _) => {}
                (root, depth) => self.check_tree(root, depth.min(MAX_DEPTH), lists_free_pages)?,
            }
        }
        Ok(())
    }

    fn check_tree(&mut self, page: u64, depth: u64, lists_free_pages: bool) -> Result<(), StructureFault> {
        if self.allowance == 0 {
            return Ok(());
        }
        self.claim(page)?;
        let bytes = self.read(page, self.page_size as usize)?;
        let kind = number(&bytes, 10, 2)?;
        let lower = number(&bytes, 12, 2)?;
        let upper = number(&bytes, 14, 2)?;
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
            let after_key = at + NODE_HEAD_SIZE + key.len();
            let size = number(&bytes, at, 4)? as usize;
            let stored = match (kind, number(&bytes, at + 4, 2)?) {
                (BRANCH, _) => 0,
                (_, 0) => size,
                (_, BIG) => 8,
                _ => return Err(garbled()),
            };
            nodes.push(at..(after_key + stored).next_multiple_of(2));
            // A branch's first key is not used.
            if !lists_free_pages && (kind == LEAF || slot > HEAD_SIZE) {
                self.check_order(key)?;
            }
            if kind == BRANCH {
                self.check_tree(number(&bytes, at, 6)?, depth - 1, lists_free_pages)?;
            } else if number(&bytes, at + 4, 2)? == BIG {
                self.check_overflow(number(&bytes, after_key, 8)?, size, lists_free_pages)?;
            } else if lists_free_pages {
                self.check_free_list(part(&bytes, after_key, size)?)?;
            }
        }
        // The nodes fill the end of the page, with no gap.
        nodes.sort_unstable_by_key(|node| node.start);
        let end = nodes.iter().try_fold(upper as usize, |end, node| (node.start == end).then_some(node.end));
        if end == Some(bytes.len()) { Ok(()) } else { Err(garbled()) }
    }

    /// Fails if `key` sorts before the last one, in a full check.
    fn check_order(&mut self, key: &[u8]) -> Result<(), StructureFault> {
        if self.depth == Depth::Full && key < &self.last_key[..] {
            return Err(format!("the key {} is out of order", key.escape_ascii()));
        }
        key.clone_into(&mut self.last_key);
        Ok(())
    }

    fn check_overflow(&mut self, page: u64, size: usize, lists_free_pages: bool) -> Result<(), StructureFault> {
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
        for later in page + 1..page + count {
            self.claim(later)?;
        }
        if lists_free_pages { self.check_free_list(&bytes[HEAD_SIZE..]) } else { Ok(()) }
    }

    /// A count, and that many page numbers.
    fn check_free_list(&mut self, list: &[u8]) -> Result<(), StructureFault> {
        for index in 1..=number(list, 0, 8)? {
            self.claim(number(list, index as usize * 8, 8)?)?;
        }
        Ok(())
    }
}
