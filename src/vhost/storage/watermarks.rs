//! Storing the lanes' redelivery watermarks, and finding from them which recovered messages to flag.

use std::collections::BTreeMap;

use crate::ids::{OwnerId, Seq};
use crate::queue::StoredWatermark;
use crate::services::Section;
use crate::store::{Inventory, LaneId, Result, Space, Store};

/// Has a record once every lane that needs a watermark has one.
pub const KEPT: Space = Space { owner: OwnerId::BROKER, kind: Section::Watermarks as u8 };

/// For each lane that still has messages from before a crash, the place below which they are flagged as redelivered.
pub type FlaggedBelow = BTreeMap<LaneId, Seq>;

/// What a start knows about the deliveries that were unsettled when the last broker stopped.
pub enum PastDeliveries {
    /// There were none, and it noted which messages it was flagging.
    Settled(FlaggedBelow),
    /// Their clients are all still there, and claim them.
    Claimed,
    BelowWatermarks,
    /// Any message may have been delivered.
    Unknown,
}

pub fn store(store: &Store, lane: LaneId, watermark: StoredWatermark) {
    let value = postcard::to_stdvec(&watermark).expect("a watermark is two numbers");
    store.put(Section::Watermarks.of(lane.owner), &lane.lane.to_be_bytes(), value);
}

/// A queue's watermarks by lane. One that is damaged is above every message.
pub fn load(store: &Store, inventory: &Inventory, queue: OwnerId) -> Result<BTreeMap<u16, StoredWatermark>> {
    let space = Section::Watermarks.of(queue);
    let mut watermarks = BTreeMap::new();
    if inventory.count(space) > 0 {
        store.scan(space, &[], |key, value| {
            let stored = value.and_then(|value| postcard::from_bytes(&value).ok());
            let stored = stored.unwrap_or(StoredWatermark { flagged_below: Seq::MAX, watermark: Seq::MAX });
            watermarks.extend(key.try_into().ok().map(|lane| (u16::from_be_bytes(lane), stored)));
            true
        })?;
    }
    Ok(watermarks)
}

impl PastDeliveries {
    /// The place below which the messages of `lane`, which ends at `end`, are flagged as redelivered.
    pub fn flagged_below(&self, lane: LaneId, stored: StoredWatermark, end: Seq) -> Seq {
        let below = match self {
            Self::Settled(flagged) => flagged.get(&lane).copied().unwrap_or(Seq::FIRST),
            Self::Claimed => stored.flagged_below,
            Self::BelowWatermarks => stored.watermark.max(stored.flagged_below),
            Self::Unknown => end,
        };
        below.min(end)
    }
}
