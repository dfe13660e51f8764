//! Runs: a lane's messages, packed a few hundred to a blob.
//!
//! A run lists its unsettled messages, so settling one rewrites the list and never the blob. The
//! runs of a lane do not overlap, and are keyed by their last place, so that one lookup finds the
//! run that holds a place or else the next one.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::blobs::{Address, BlobRef, Content};
use super::loaded::LoadedBlobs;
use super::{Fold, RUN, SUMMARY, Summary, damaged_key, key, split_key};
use crate::store::lmdb::{Pair, View, is_sealed, unseal};
use crate::store::ops::{LARGE, narrow};
use crate::store::unfolded::LaneChanges;
use crate::store::{Damage, Item, LaneId, OwnerId, Page, Result, Seq};
use crate::sys::hash::HashMap;

const RUN_MESSAGES: usize = 256;
const RUN_BYTES: usize = 64 * 1024;
pub const LANE_PREFIX: usize = 11;
const RUN_KEY_SIZE: usize = LANE_PREFIX + 16;

#[derive(Clone, Serialize, Deserialize)]
struct Run {
    blob: BlobRef,
    /// Slots count from these two, which keeps their numbers short.
    seq: Seq,
    time: u64,
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Slot {
    seq: u64,
    time: i64,
    offset: u32,
    length: u32,
    size: u32,
    returns: u32,
}

impl Run {
    fn place(&self, slot: &Slot) -> Seq {
        self.seq + slot.seq
    }

    /// How many of its slots come before `seq`.
    fn position(&self, seq: Seq) -> usize {
        self.slots.partition_point(|slot| self.place(slot) < seq)
    }
}

/// A run as it was found.
struct Found {
    key: Vec<u8>,
    span: Range<Seq>,
    /// `None` if it is damaged.
    run: Option<Run>,
}

impl Found {
    fn decode((key, value): Pair<'_>) -> Result<Self> {
        Ok(Self { key: key.to_vec(), span: span_of(key)?, run: unseal(key, value) })
    }
}

fn span_of(key: &[u8]) -> Result<Range<Seq>> {
    let (_, mut rest) = split_key(key)?;
    match (rest.u16(), rest.u64(), rest.u64()) {
        (Ok(_lane), Ok(last), Ok(first)) => Ok(Seq::new(first)..Seq::new(last).saturating_add(1)),
        _ => Err(damaged_key(key)),
    }
}

fn lane_of(key: &[u8]) -> Result<LaneId> {
    let (owner, mut rest) = split_key(key)?;
    Ok(LaneId { owner: OwnerId::new(owner), lane: rest.u16().map_err(|_| damaged_key(key))? })
}

fn lane_key(table: u8, lane: LaneId, places: &[Seq]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(RUN_KEY_SIZE);
    bytes.extend(key(table, lane.owner.get()));
    bytes.extend(lane.lane.to_be_bytes());
    bytes.extend(places.iter().flat_map(|place| place.get().to_be_bytes()));
    bytes
}

/// The run that holds `seq`, or else the next one.
fn run_at(view: View<'_>, lane: LaneId, seq: Seq) -> Result<Option<Pair<'_>>> {
    view.first(&lane_key(RUN, lane, &[seq]), LANE_PREFIX)
}

/// The first run that reaches into `range`.
fn run_within(view: View<'_>, lane: LaneId, range: &Range<Seq>) -> Result<Option<Found>> {
    match run_at(view, lane, range.start)? {
        Some(pair) if span_of(pair.0)?.start < range.end => Found::decode(pair).map(Some),
        _ => Ok(None),
    }
}

pub fn summaries(view: View<'_>) -> Result<BTreeMap<LaneId, (Seq, Summary)>> {
    let describe = |key| {
        let lane = lane_of(key)?;
        let summary: Summary = view.get_sealed(key)?.unwrap_or_default();
        let first = match run_at(view, lane, Seq::FIRST)? {
            Some(pair) if is_sealed(pair) => span_of(pair.0)?.start,
            None if summary.count == 0 => summary.end,
            _ => Seq::FIRST,
        };
        Ok((lane, (first, summary)))
    };
    view.scan(&[SUMMARY], 1)?.map(|pair| describe(pair?.0)).collect()
}

pub fn page(view: View<'_>, loaded: &LoadedBlobs, lane: LaneId, within: Range<Seq>, max_bytes: usize) -> Result<Page> {
    let (mut page, mut read) = (Page { covers: within.clone(), ..Page::default() }, 0);
    // The key of a run that fails its checksum cannot be believed, so such a run stands for all
    // that lies between the sound ones around it.
    let (mut garbled, mut sound_end) = (None::<Vec<u8>>, within.start);
    let from = lane_key(RUN, lane, &[within.start]);
    for pair in view.scan(&from, 0)? {
        let (key, value) = pair?;
        if key.len() != RUN_KEY_SIZE {
            break;
        }
        let Some(run) = unseal::<Run>(key, value) else {
            garbled.get_or_insert_default().extend_from_slice(value);
            continue;
        };
        let span = span_of(key)?;
        if key < &from[..] {
            continue;
        } else if !key.starts_with(&from[..LANE_PREFIX]) {
            break;
        } else if span.start >= within.end || read >= max_bytes {
            page.covers.end = span.start.min(within.end);
            break;
        }
        let gap = std::mem::replace(&mut sound_end, span.end)..span.start;
        page.damaged.extend(garbled.take().map(|bytes| Damage { range: gap, lost: Vec::new(), bytes }));
        read += run.blob.length as usize + run.slots.len() * size_of::<Item>();
        match loaded.read(run.blob, view)? {
            Ok(blob) => {
                page.durable.extend(run.slots[run.position(within.start)..run.position(within.end)].iter().map(
                    |slot| Item {
                        seq: run.place(slot),
                        time: run.time.saturating_add_signed(slot.time),
                        size: slot.size,
                        returns: slot.returns,
                        payload: blob.slice(slot.offset as usize..(slot.offset + slot.length) as usize),
                    },
                ));
            }
            Err(bytes) => {
                let lost = run.slots.iter().map(|slot| (run.place(slot), slot.size)).collect();
                page.damaged.push(Damage { range: span, lost, bytes });
            }
        }
    }
    if let Some(bytes) = garbled {
        let summary: Summary = view.get_sealed(&lane_key(SUMMARY, lane, &[]))?.unwrap_or_default();
        page.damaged.push(Damage { range: sound_end..page.covers.end.min(summary.end), lost: Vec::new(), bytes });
    }
    Ok(page)
}

/// A run's lane, span and number of messages, and whether they are intact.
pub fn verify(view: View<'_>, pair: Pair<'_>) -> Result<(LaneId, Range<Seq>, u64, bool)> {
    let Found { span, run, .. } = Found::decode(pair)?;
    let run = run.ok_or_else(|| damaged_key(pair.0))?;
    Ok((lane_of(pair.0)?, span, run.slots.len() as u64, run.blob.read(view)?.is_ok()))
}

/// Counts the messages of a lane's sound runs into its summary.
fn recount(view: View<'_>, lane: LaneId, summary: &mut Summary) -> Result<()> {
    (summary.count, summary.bytes) = (0, 0);
    for pair in view.scan(&lane_key(RUN, lane, &[]), LANE_PREFIX)? {
        for slot in Found::decode(pair?)?.run.iter().flat_map(|run| &run.slots) {
            summary.count += 1;
            summary.bytes += u64::from(slot.size);
        }
    }
    Ok(())
}

pub fn seek(view: View<'_>, lane: LaneId, time: u64) -> Result<Seq> {
    let summary: Summary = view.get_sealed(&lane_key(SUMMARY, lane, &[]))?.unwrap_or_default();
    let (mut low, mut high) = (Seq::FIRST, summary.end);
    while low < high {
        let middle = low + (high - low) / 2;
        let is_older = |run: &Run| run.slots.iter().all(|slot| run.time.saturating_add_signed(slot.time) < time);
        match run_within(view, lane, &(middle..Seq::MAX))? {
            Some(Found { span, run: Some(run), .. }) if is_older(&run) => low = span.end,
            _ => high = middle,
        }
    }
    Ok(low)
}

/// The messages of one run.
pub(super) type Pack<'a> = Vec<&'a Item>;

/// Cuts a lane's messages from the entries through `index` into runs. A large message gets one of its own.
pub(super) fn packs(changes: &LaneChanges, index: u64) -> Vec<Pack<'_>> {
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

pub(super) fn content<'a>(pack: &[&'a Item]) -> Content<'a> {
    Content(pack.iter().map(|item| &item.payload[..]).collect())
}

impl Fold<'_, '_> {
    /// Applies one lane's changes, and adds `packs` to it.
    pub(super) fn write_lane(
        &mut self,
        lane: LaneId,
        changes: &LaneChanges,
        packs: &[Pack<'_>],
        staged: &HashMap<Address, BlobRef>,
    ) -> Result<()> {
        self.marks.highest_owner = self.marks.highest_owner.max(lane.owner);
        let summary_key = lane_key(SUMMARY, lane, &[]);
        let mut summary: Summary = self.edit.view().get_sealed(&summary_key)?.unwrap_or_default();
        self.revise(lane, changes, &mut summary)?;
        if run_at(self.edit.view(), lane, Seq::FIRST)?.is_none() {
            (summary.count, summary.bytes) = (0, 0);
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
        let mut settled = changes.settled.clone();
        settled.sort_unstable_by_key(|range| range.start);
        settled
            .dedup_by(|next, range| (next.start <= range.end).then(|| range.end = range.end.max(next.end)).is_some());
        let is_settled = |seq| {
            settled.get(settled.partition_point(|range| range.end <= seq)).is_some_and(|range| range.start <= seq)
        };

        let mut touched: Vec<_> =
            changes.returns.keys().map(|&seq| seq..seq + 1).chain(settled.iter().cloned()).collect();
        touched.sort_unstable_by_key(|range| range.start);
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
                self.edit.put_sealed(&lane_key(RUN, lane, &[run.place(last), run.place(first)]), run)
            }
            None => self.release_blob(run.blob),
        }
    }

    fn write_run(&mut self, lane: LaneId, pack: &[&Item], blob: BlobRef) -> Result<()> {
        let Some((first, last)) = pack.first().zip(pack.last()) else { return Ok(()) };
        let mut end = 0;
        let slots = pack.iter().map(|item| {
            let (length, time) = (narrow(item.payload.len()), item.time.wrapping_sub(first.time) as i64);
            end += length;
            Slot {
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
            let start = run.place(&stretch[0]);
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
    pub(super) fn sweep_run(&mut self, owner: OwnerId) -> Result<bool> {
        let Some(pair) = self.edit.view().first(&key(RUN, owner.get()), 9)? else { return Ok(false) };
        let found = Found::decode(pair)?;
        if let Some(run) = found.run {
            self.release_blob(run.blob)?;
        }
        self.edit.delete(&found.key)
    }
}
