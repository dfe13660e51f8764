//! The limit on how many dead letters one publish may become.
//!
//! A cycle is noticed only along one copy's own history, so n queues that dead-letter to each other would make about n! copies. All the
//! copies of a publish share its [`Lineage`], and this table counts them. It has a fixed size. A count that it has
//! lost, to a restart or to newer lineages, goes on from the one that each dead letter carries.

use crate::message::Lineage;
use crate::sys::sync::Mutex;

pub const MAX_COPIES: u16 = 10_000;
const BUCKETS: usize = 8192;

/// Each bucket keeps the lineages with the most copies, which are the ones that matter.
#[derive(Debug, Default)]
pub struct CopyLimit(Mutex<Vec<[u64; 8]>>);

impl CopyLimit {
    /// `lineage` with the count that the table has for it, if that is higher.
    pub fn current(&self, lineage: Lineage) -> Lineage {
        let table = self.0.lock();
        let bucket = table.get(lineage.id as usize % BUCKETS).into_iter().flatten();
        let known = bucket.map(|bits| Lineage::from_bits(*bits)).find(|known| known.id == lineage.id);
        known.filter(|known| known.copies > lineage.copies).unwrap_or(lineage)
    }

    /// Counts one more copy, unless the limit has been reached.
    pub fn admit(&self, lineage: Lineage) -> bool {
        let mut table = self.0.lock();
        table.resize(BUCKETS, [0; _]);
        let bucket = &mut table[lineage.id as usize % BUCKETS];
        // The lineage's own slot is taken if it has one, and otherwise the slot with the lowest count.
        let rank = |bits: &&mut u64| {
            let known = Lineage::from_bits(**bits);
            (known.id != lineage.id, known.copies)
        };
        let Some(slot) = bucket.iter_mut().min_by_key(rank) else { return true };
        let known = Some(Lineage::from_bits(*slot)).filter(|known| known.id == lineage.id);
        let copies = known.map_or(0, |known| known.copies).max(lineage.copies);
        *slot = Lineage { copies: (copies + 1).min(MAX_COPIES), ..lineage }.to_bits();
        copies < MAX_COPIES
    }
}

#[test]
fn a_lineage_keeps_its_count_among_many_that_make_one_copy() {
    let limit = CopyLimit::default();
    let ring = Lineage { id: 7, copies: 0 };
    let mut others = (1..).map(|number| Lineage { id: 7 + number * BUCKETS as u64, copies: 0 });
    assert!(limit.admit(ring) && limit.admit(ring));
    let admitted = (0..2 * MAX_COPIES).filter(|_| limit.admit(others.next().unwrap()) && limit.admit(ring)).count();
    assert_eq!(admitted + 2, usize::from(MAX_COPIES));
    assert!(
        !CopyLimit::default().admit(limit.current(ring)),
        "the count that a dead letter carries outlives the table"
    );
}
