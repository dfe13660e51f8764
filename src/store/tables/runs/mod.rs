//! Runs: a lane's messages, packed a few hundred to a blob.
//!
//! A run lists its unsettled messages, so settling one rewrites the list and never the blob. The
//! runs of a lane do not overlap, and are keyed by their last sequence number, so that one lookup finds the
//! run that holds a message, or else the next one.

mod write;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(super) use write::{content, packs};

use super::blobs::BlobRef;
use super::loaded::LoadedBlobs;
use super::{RUN, SUMMARY, Summary, damaged_key, key, split_key};
use crate::store::lmdb::{Pair, View, is_sealed, unseal};
use crate::store::{Damage, Item, LaneId, OwnerId, Page, Result, Seq};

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
    slots: Vec<RunSlot>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct RunSlot {
    seq: u64,
    time: i64,
    offset: u32,
    length: u32,
    size: u32,
    returns: u32,
}

impl Run {
    fn seq_of(&self, slot: &RunSlot) -> Seq {
        self.seq + slot.seq
    }

    /// The message in `slot`. `blob` is the run's bytes.
    fn item(&self, slot: &RunSlot, blob: &bytes::Bytes) -> Item {
        Item {
            seq: self.seq_of(slot),
            time: self.time.saturating_add_signed(slot.time),
            size: slot.size,
            returns: slot.returns,
            payload: blob.slice(slot.offset as usize..(slot.offset + slot.length) as usize),
        }
    }

    /// How many of its slots come before `seq`.
    fn position(&self, seq: Seq) -> usize {
        self.slots.partition_point(|slot| self.seq_of(slot) < seq)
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

fn lane_key(table: u8, lane: LaneId, seqs: &[Seq]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(RUN_KEY_SIZE);
    bytes.extend(key(table, lane.owner.get()));
    bytes.extend(lane.lane.to_be_bytes());
    bytes.extend(seqs.iter().flat_map(|seq| seq.get().to_be_bytes()));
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
    let mut page = Page { covers: within.clone(), ..Page::default() };
    let mut read = 0;
    // The key of a run that fails its checksum cannot be believed, so such a run stands for all
    // that lies between the sound ones around it.
    let mut garbled = None::<Vec<u8>>;
    let mut sound_end = within.start;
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
        if let Some(bytes) = garbled.take() {
            page.damaged.push(Damage { range: gap, lost: Vec::new(), bytes });
        }
        read += run.blob.length as usize + run.slots.len() * size_of::<Item>();
        match loaded.read(run.blob, view)? {
            Ok(blob) => {
                let wanted = &run.slots[run.position(within.start)..run.position(within.end)];
                page.durable.extend(wanted.iter().map(|slot| run.item(slot, &blob)));
            }
            Err(bytes) => {
                let lost = run.slots.iter().map(|slot| (run.seq_of(slot), slot.size)).collect();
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

/// The messages at `seqs`, which are in order, without their payloads. Those that are gone are left out.
pub fn describe(view: View<'_>, lane: LaneId, seqs: &[Seq]) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    let mut rest = seqs;
    while let Some(&first) = rest.first()
        && let Some(Found { span, run, .. }) = run_within(view, lane, &(first..Seq::MAX))?
    {
        let within;
        (within, rest) = rest.split_at(rest.partition_point(|seq| *seq < span.end).max(1));
        let Some(run) = run else { continue };
        for &seq in within {
            if let Some(slot) = run.slots.get(run.position(seq)).filter(|slot| run.seq_of(slot) == seq) {
                items.push(run.item(&RunSlot { offset: 0, length: 0, ..*slot }, &bytes::Bytes::new()));
            }
        }
    }
    Ok(items)
}

/// A run's lane, span and number of messages, and whether they are intact.
pub fn verify(view: View<'_>, pair: Pair<'_>) -> Result<(LaneId, Range<Seq>, u64, bool)> {
    let Found { span, run, .. } = Found::decode(pair)?;
    let run = run.ok_or_else(|| damaged_key(pair.0))?;
    Ok((lane_of(pair.0)?, span, run.slots.len() as u64, run.blob.read(view)?.is_ok()))
}

pub fn seek(view: View<'_>, lane: LaneId, time: u64) -> Result<Seq> {
    let summary: Summary = view.get_sealed(&lane_key(SUMMARY, lane, &[]))?.unwrap_or_default();
    let mut low = Seq::FIRST;
    let mut high = summary.end;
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

/// The time of the last message in `lane`, found by bisection, since the end of the lane may have been settled.
pub fn last_time(view: View<'_>, lane: LaneId, end: Seq) -> Result<Option<u64>> {
    let mut low = Seq::FIRST;
    let mut high = end;
    let mut last = None;
    while low < high {
        let middle = low + (high - low) / 2;
        let Some(Found { span, run, .. }) = run_within(view, lane, &(middle..Seq::MAX))? else {
            high = middle;
            continue;
        };
        last =
            last.max(run.and_then(|run| run.slots.iter().map(|slot| run.time.saturating_add_signed(slot.time)).max()));
        low = span.end.max(middle + 1);
    }
    Ok(last)
}
