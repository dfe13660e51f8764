//! Reading operations back from their bytes.

use std::ops::Range;

use bytes::Bytes;

use super::{ATTACHED, DELETE, DROP_OWNER, ENQUEUE, POSITION, PUT, REPEATED, RETURNS, SETTLE, WIDE};
use crate::store::tables::space_of;
use crate::store::{Damage, Item, LaneId, OwnerId, Payload, Seq, Ticket, WATERMARKS};
use crate::sys::hash::HashMap;
use crate::wire::{Malformed, Reader};

#[derive(Debug)]
pub enum Op {
    Enqueue(LaneId, Item),
    Settle(LaneId, Range<Seq>),
    Returns(LaneId, Seq, u32),
    /// Sets a record, or deletes it.
    Record(Vec<u8>, Option<Bytes>),
    DropOwner(OwnerId),
}

/// Shows `visit` each operation of a journal entry, and returns the entry's ticket.
pub fn decode_entry(entry: &Payload, visit: impl FnMut(Op)) -> Result<Ticket, Malformed> {
    let mut later = entry.rest.iter();
    let mut next_part = || later.next().ok_or(Malformed::Truncated);
    let mut part = &entry.first;
    let mut reader = Reader::new(part);
    let ticket = Ticket::new(reader.u64()?);
    let mut length = match reader.u32()? {
        WIDE => reader.u64()? as usize,
        length => length as usize,
    };
    let mut ops = Vec::new();
    // Unless the operations end in a part, they go on in the next. An entry that has been read from disk has only one.
    while reader.rest().len() < length || reader.rest().len() == length && ops.len() < entry.rest.len() {
        length -= reader.rest().len();
        ops.push(part.slice_ref(reader.rest()));
        part = next_part()?;
        reader = Reader::new(part);
    }
    ops.push(part.slice_ref(reader.take(length)?));
    let mut attached: Vec<Bytes> = Vec::new();
    while !reader.rest().is_empty() {
        attached.push(match reader.u32()? {
            REPEATED => attached.get(reader.u32()? as usize).ok_or(Malformed::Truncated)?.clone(),
            _ if reader.rest().is_empty() => {
                let apart = next_part()?;
                part = next_part()?;
                reader = Reader::new(part);
                apart.clone()
            }
            length => part.slice_ref(reader.take(length as usize)?),
        });
    }
    decode_ops(&ops, attached, visit).map(|()| ticket)
}

/// The messages that a damaged entry seems to add, or `None` if it may hold more than messages.
pub fn messages_of(entry: &Payload) -> Option<Vec<(LaneId, Damage)>> {
    let mut lanes = HashMap::default();
    let mut only_messages = true;
    let decoded = decode_entry(entry, |op| match op {
        Op::Enqueue(lane, Item { seq, payload, .. }) => {
            let damage = lanes.entry(lane).or_insert(Damage { range: seq..seq, lost: Vec::new(), bytes: Vec::new() });
            damage.range.end = damage.range.end.max(seq.saturating_add(1));
            damage.bytes.extend_from_slice(&payload);
        }
        Op::Settle(..) | Op::Returns(..) => {}
        Op::Record(key, _) if space_of(&key).is_ok_and(|space| space.kind == WATERMARKS) => {}
        Op::Record(..) | Op::DropOwner(_) => only_messages = false,
    });
    (decoded.is_ok() && only_messages).then(|| lanes.into_iter().collect())
}

pub(super) fn decode_ops(chunks: &[Bytes], attached: Vec<Bytes>, mut visit: impl FnMut(Op)) -> Result<(), Malformed> {
    let mut attached = attached.into_iter();
    chunks.iter().try_for_each(|chunk| decode_chunk(chunk, &mut attached, &mut visit))
}

/// A chunk's first `ENQUEUE` has a `POSITION` of its own.
fn decode_chunk(
    ops: &Bytes,
    attached: &mut impl Iterator<Item = Bytes>,
    mut visit: impl FnMut(Op),
) -> Result<(), Malformed> {
    fn read_position(reader: &mut Reader<'_>) -> Result<(LaneId, Seq), Malformed> {
        Ok((LaneId { owner: OwnerId::new(reader.u64()?), lane: reader.u16()? }, Seq::new(reader.u64()?)))
    }
    let reader = &mut Reader::new(ops);
    let mut lane = LaneId { owner: OwnerId::BROKER, lane: 0 };
    let mut next = Seq::FIRST;
    let mut time = 0;
    let mut payload = |reader: &mut Reader<'_>| match reader.u32()? {
        ATTACHED => attached.next().ok_or(Malformed::Truncated),
        length => Ok(ops.slice_ref(reader.take(length as usize)?)),
    };
    while let Ok(tag) = reader.u8() {
        match tag {
            POSITION => {
                (lane, next) = read_position(reader)?;
                time = reader.u64()?;
            }
            ENQUEUE => {
                let size = reader.u32()?;
                let payload = payload(reader)?;
                visit(Op::Enqueue(lane, Item { seq: next, time, size, returns: 0, payload }));
                next = next.saturating_add(1);
            }
            SETTLE => {
                let (lane, start) = read_position(reader)?;
                visit(Op::Settle(lane, start..Seq::new(reader.u64()?)));
            }
            RETURNS => {
                let (lane, seq) = read_position(reader)?;
                visit(Op::Returns(lane, seq, reader.u32()?));
            }
            PUT => visit(Op::Record(reader.long()?.to_vec(), Some(payload(reader)?))),
            DELETE => visit(Op::Record(reader.long()?.to_vec(), None)),
            DROP_OWNER => visit(Op::DropOwner(OwnerId::new(reader.u64()?))),
            other => return Err(Malformed::FieldType(other)),
        }
    }
    Ok(())
}
