//! How a fold changes runs: it packs new messages into them, and takes settled ones out.

use std::ops::Range;

use super::{Found, LANE_PREFIX, RUN_BYTES, RUN_MESSAGES, Run, RunSlot, lane_key, run_at, run_within};
use crate::store::lmdb::View;
use crate::store::ops::{LARGE, narrow};
use crate::store::tables::blobs::{BlobRef, Content, ContentAddress};
use crate::store::tables::{Fold, RUN, SUMMARY, Summary, key};
use crate::store::unfolded::LaneChanges;
use crate::store::{Item, LaneId, OwnerId, Result, Seq};
use crate::sys::hash::HashMap;

/// The messages of one run.
pub(in crate::store::tables) type Pack<'a> = Vec<&'a Item>;

/// Cuts a lane's messages from the entries through `index` into runs. A large message gets one of its own.
pub(in crate::store::tables) fn packs(changes: &LaneChanges, index: u64) -> Vec<Pack<'_>> {
    let mut packs: Vec<Pack<'_>> = Vec::new();
    let mut room = 0;
    for item in changes.items_through(index) {
        let length = if item.payload.len() >= LARGE { RUN_BYTES + 1 } else { item.payload.len() };
        match packs.last_mut() {
            Some(pack) if pack.len() < RUN_MESSAGES && length < room => pack.push(item),
            _ => {
                packs.push(vec![item]);
                room = RUN_BYTES + 1;
            }
        }
        room -= length;
    }
    packs
}

pub(in crate::store::tables) fn content<'a>(pack: &[&'a Item]) -> Content<'a> {
    Content(pack.iter().map(|item| &item.payload[..]).collect())
}

/// `ranges` in order, with those that touch or overlap joined.
fn merged(ranges: &[Range<Seq>]) -> Vec<Range<Seq>> {
    let mut merged = ranges.to_vec();
    sort_ranges(&mut merged);
    merged.dedup_by(|next, range| {
        let touches = next.start <= range.end;
        if touches {
            range.end = range.end.max(next.end);
        }
        touches
    });
    merged
}

fn sort_ranges(ranges: &mut [Range<Seq>]) {
    ranges.sort_unstable_by_key(|range| range.start);
}

impl Fold<'_, '_> {
    /// Applies one lane's changes, and adds `packs` to it.
    pub(in crate::store::tables) fn write_lane(
        &mut self,
        lane: LaneId,
        changes: &LaneChanges,
        packs: &[Pack<'_>],
        staged: &HashMap<ContentAddress, BlobRef>,
    ) -> Result<()> {
        self.marks.highest_owner = self.marks.highest_owner.max(lane.owner);
        let summary_key = lane_key(SUMMARY, lane, &[]);
        let mut summary: Summary = self.edit.view().get_sealed(&summary_key)?.unwrap_or_default();
        self.revise(lane, changes, &mut summary)?;
        if run_at(self.edit.view(), lane, Seq::FIRST)?.is_none() {
            summary.count = 0;
            summary.bytes = 0;
        }

        for pack in packs {
            let blob = self.write_blob(&content(pack), staged)?;
            self.write_run(lane, pack, blob)?;
            summary.count += pack.len() as u64;
            summary.bytes += pack.iter().map(|item| u64::from(item.size)).sum::<u64>();
        }
        summary.end = summary.end.max(changes.end);
        self.edit.put_sealed(&summary_key, &summary)
    }

    /// Applies settles and requeue counts, rewriting each run that they touch once.
    fn revise(&mut self, lane: LaneId, changes: &LaneChanges, summary: &mut Summary) -> Result<()> {
        let settled = merged(&changes.settled);
        let is_settled = |seq| {
            settled.get(settled.partition_point(|range| range.end <= seq)).is_some_and(|range| range.start <= seq)
        };

        let mut touched: Vec<_> =
            changes.returns.keys().map(|&seq| seq..seq + 1).chain(settled.iter().cloned()).collect();
        sort_ranges(&mut touched);
        let mut done = Seq::FIRST;
        for range in touched {
            while done < range.end
                && let Some(found) = run_within(self.edit.view(), lane, &(range.start.max(done)..range.end))?
            {
                done = found.span.end;
                let Some(mut run) = found.run else {
                    if is_settled(found.span.start) && found.span.end.previous().is_some_and(is_settled) {
                        self.edit.delete(&found.key)?;
                        // A damaged run cannot say how many messages went with it.
                        recount(self.edit.view(), lane, summary)?;
                    }
                    continue;
                };
                self.note_passing(run.blob.length as usize);
                let base = run.seq;
                run.slots.retain_mut(|slot| {
                    let gone = is_settled(base + slot.seq);
                    if gone {
                        summary.count = summary.count.saturating_sub(1);
                        summary.bytes = summary.bytes.saturating_sub(slot.size.into());
                    } else if let Some(&returns) = changes.returns.get(&(base + slot.seq)) {
                        slot.returns = returns;
                    }
                    !gone
                });
                self.edit.delete(&found.key)?;
                self.put_run(lane, &run)?;
            }
        }
        Ok(())
    }

    /// Stores a run, or gives up its reference to its blob if it is empty.
    fn put_run(&mut self, lane: LaneId, run: &Run) -> Result<()> {
        match run.slots.first().zip(run.slots.last()) {
            Some((first, last)) => {
                self.edit.put_sealed(&lane_key(RUN, lane, &[run.seq_of(last), run.seq_of(first)]), run)
            }
            None => self.release_blob(run.blob),
        }
    }

    fn write_run(&mut self, lane: LaneId, pack: &[&Item], blob: BlobRef) -> Result<()> {
        let Some((first, last)) = pack.first().zip(pack.last()) else { return Ok(()) };
        let mut end = 0;
        let slots = pack.iter().map(|item| {
            let length = narrow(item.payload.len());
            let time = item.time.wrapping_sub(first.time) as i64;
            end += length;
            RunSlot {
                seq: item.seq - first.seq,
                time,
                offset: end - length,
                length,
                size: item.size,
                returns: item.returns,
            }
        });
        let run = Run { blob, seq: first.seq, time: first.time, slots: slots.collect() };
        if run_within(self.edit.view(), lane, &(first.seq..last.seq + 1))?.is_none() {
            self.put_run(lane, &run)
        } else {
            self.interleave(lane, &run)
        }
    }

    /// Stores a run whose messages fall between those of others, as happens in scratch, by cutting both.
    fn interleave(&mut self, lane: LaneId, run: &Run) -> Result<()> {
        for stretch in run.slots.chunk_by(|slot, next| slot.seq + 1 == next.seq) {
            let start = run.seq_of(&stretch[0]);
            if let Some(Found { key, run: Some(mut around), .. }) =
                run_within(self.edit.view(), lane, &(start..start + 1))?
            {
                let after = Run { slots: around.slots.split_off(around.position(start)), ..around };
                self.edit.delete(&key)?;
                self.share_blob(around.blob)?;
                self.put_run(lane, &around)?;
                self.put_run(lane, &after)?;
            }
            self.share_blob(run.blob)?;
            self.put_run(lane, &Run { slots: stretch.to_vec(), ..*run })?;
        }
        self.release_blob(run.blob)
    }

    /// Deletes one run of a dropped owner, if it has any.
    pub(in crate::store::tables) fn sweep_run(&mut self, owner: OwnerId) -> Result<bool> {
        let Some(pair) = self.edit.view().first(&key(RUN, owner.get()), 9)? else { return Ok(false) };
        let found = Found::decode(pair)?;
        if let Some(run) = found.run {
            self.note_passing(run.blob.length as usize);
            self.release_blob(run.blob)?;
        }
        self.edit.delete(&found.key)
    }
}

/// Counts the messages of a lane's sound runs into its summary.
fn recount(view: View<'_>, lane: LaneId, summary: &mut Summary) -> Result<()> {
    summary.count = 0;
    summary.bytes = 0;
    for pair in view.scan(&lane_key(RUN, lane, &[]), LANE_PREFIX)? {
        for slot in Found::decode(pair?)?.run.iter().flat_map(|run| &run.slots) {
            summary.count += 1;
            summary.bytes += u64::from(slot.size);
        }
    }
    Ok(())
}
