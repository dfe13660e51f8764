//! Checks that the tables agree with their checksums and with themselves.

use super::{COUNT, DROPPED, GARBAGE, PIECE, RECORD, RUN, SUMMARY, Tables, key, records, runs, split_key};
use crate::store::check::{Findings, Problem};
use crate::store::lmdb::{View, is_sealed};
use crate::store::{LaneId, OwnerId, Result, Space, StoreError};
use crate::sys::hash::{HashMap, HashSet};

/// Mapped pages are released after this many keys.
const KEYS_PER_RELEASE: usize = 100;

/// Fails if a lane or a space has lost the key that a start finds it by. This reads one key of each.
pub fn check_directory(view: View<'_>) -> Result<()> {
    for (table, directory, prefix) in [(RUN, SUMMARY, runs::LANE_PREFIX), (RECORD, COUNT, records::SPACE_PREFIX)] {
        let known: HashSet<_> = view.scan(&[directory], 1)?.map(|pair| Ok(pair?.0)).collect::<Result<_>>()?;
        let mut from = vec![table];
        while let Some(pair) = view.first(&from, 1)?.filter(|(key, _)| key.len() >= prefix && **key > *from) {
            let owner = split_key(pair.0)?.0;
            let entry = [&[directory], &pair.0[1..prefix]].concat();
            let listed = known.contains(&entry[..]);
            if !listed && is_sealed(pair) && view.get(&key(DROPPED, owner))?.is_none() {
                return Err(StoreError::Damaged(format!("the record {} is missing", entry.escape_ascii())));
            }
            from = [&pair.0[..prefix], &[u8::MAX; 500]].concat();
        }
    }
    Ok(())
}

impl Tables {
    /// Reads everything, and shows `visit` each sound record.
    pub fn verify(&self, findings: &mut Findings, visit: &mut dyn FnMut(Space, &[u8])) -> Result<()> {
        let mut lanes = HashMap::<LaneId, u64>::default();
        self.lmdb.read(|view| {
            for (number, pair) in view.scan(&[0], 0)?.enumerate() {
                let (key, value) = pair?;
                let owner = split_key(key).ok().map(|(owner, _)| OwnerId::new(owner));
                match (key[0], key.len()) {
                    (PIECE, 13) | (DROPPED | GARBAGE, 9) => continue,
                    _ if !is_sealed((key, value)) => {
                        findings.add(owner, format!("the record {} fails its checksum", key.escape_ascii()));
                    }
                    (RUN, _) => {
                        let (lane, span, count, intact) = runs::verify(view, (key, value))?;
                        *lanes.entry(lane).or_default() += count;
                        if !intact {
                            findings.problems.push(Problem::messages(lane.owner, &span));
                        }
                    }
                    (RECORD, _) => match records::record_value(view, key, value)? {
                        Ok(value) => visit(records::space_of(key)?, &value),
                        Err(_) => findings.add(owner, "a held message or a definition fails its checksum".into()),
                    },
                    _ => {}
                }
                if number % KEYS_PER_RELEASE == 0 {
                    self.lmdb.release_pages();
                }
            }
            Ok(())
        })?;
        for (lane, (_, summary)) in self.inventory()?.lanes {
            let found = lanes.get(&lane).copied().unwrap_or(0);
            if found != summary.count {
                findings.add(Some(lane.owner), format!("it should have {} messages, and has {found}", summary.count));
            }
            // The lanes past the priorities hold deduplication keys.
            if lane.lane <= u8::MAX.into() {
                findings.messages += found;
            }
        }
        Ok(())
    }
}
