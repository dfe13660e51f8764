//! The frame: a size, a channel, a performative and perhaps a payload.

use super::LinkRole;
use crate::message::amqp10::{AmqpWriter, Descriptor};
use crate::protocol::amqp10::error::{AmqpError, ErrorCondition};

pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
/// The heartbeat.
pub const EMPTY_FRAME: &[u8; 8] = &[0, 0, 0, 8, 2, 0, 0, 0];
/// Every peer has to take frames of this size.
pub const MIN_MAX_FRAME_SIZE: u32 = 512;
/// The most that [`write_transfer`] writes.
pub const TRANSFER_OVERHEAD: usize = 33;

const HEADER_SIZE: usize = 8;
const AMQP_TYPE: u8 = 0;
const SASL_TYPE: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AmqpFrame<'a> {
    pub channel: u16,
    pub body: &'a [u8],
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameStart<'a> {
    Whole(AmqpFrame<'a>),
    /// The input has to be this long first.
    Needs(usize),
}

impl<'a> FrameStart<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8], is_sasl: bool, max_size: u32) -> Result<Self, AmqpError> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = bytes.first_chunk() else {
            return Ok(Self::Needs(HEADER_SIZE));
        };
        let size = u32::from_be_bytes([a, b, c, d]) as usize;
        let offset = usize::from(offset) * 4;
        let problem = if size > max_size as usize {
            format!("frame size ({size} bytes) > maximum frame size ({max_size} bytes)")
        } else if !(HEADER_SIZE..=size).contains(&offset) {
            format!("a frame of {size} bytes cannot have its body at byte {offset}")
        } else if kind != if is_sasl { SASL_TYPE } else { AMQP_TYPE } {
            format!("unexpected frame type {kind}")
        } else {
            let channel = u16::from_be_bytes([high, low]);
            let whole = |body| Self::Whole(AmqpFrame { channel, body, size });
            return Ok(bytes.get(offset..size).map_or(Self::Needs(size), whole));
        };
        Err(ErrorCondition::FramingError.because(problem))
    }
}

#[inline]
fn write(
    out: &mut Vec<u8>,
    [kind, high, low]: [u8; 3],
    performative: Descriptor,
    payload_size: usize,
    fill: impl FnOnce(&mut AmqpWriter<'_>),
) {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
    AmqpWriter::new(out).composite(performative, fill);
    let size = (out.len() - start + payload_size) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

#[inline]
fn on_channel(channel: u16) -> [u8; 3] {
    let [high, low] = channel.to_be_bytes();
    [AMQP_TYPE, high, low]
}

#[inline]
pub fn write_frame(out: &mut Vec<u8>, channel: u16, performative: Descriptor, fill: impl FnOnce(&mut AmqpWriter<'_>)) {
    write(out, on_channel(channel), performative, 0, fill);
}

pub fn write_sasl_frame(out: &mut Vec<u8>, performative: Descriptor, fill: impl FnOnce(&mut AmqpWriter<'_>)) {
    write(out, [SASL_TYPE, 0, 0], performative, 0, fill);
}

/// Writes a transfer, all but its payload. The delivery's id is also its tag.
#[inline]
pub fn write_transfer(
    out: &mut Vec<u8>,
    (channel, handle): (u16, u32),
    delivery_id: u32,
    is_settled: bool,
    has_more: bool,
    payload_size: usize,
) {
    write(out, on_channel(channel), Descriptor::Transfer, payload_size, |fields| {
        fields.uint(handle).uint(delivery_id).binary(&delivery_id.to_be_bytes()).uint(0);
        fields.bool(is_settled).bool(has_more);
    });
}

/// Settles the deliveries from `first` to `last`. `role` is the broker's.
#[inline]
pub fn write_disposition(
    out: &mut Vec<u8>,
    channel: u16,
    role: LinkRole,
    (first, last): (u32, u32),
    state: impl FnOnce(&mut AmqpWriter<'_>),
) {
    write_frame(out, channel, Descriptor::Disposition, |fields| {
        fields.bool(role == LinkRole::Receiver).uint(first);
        fields.optional((last != first).then_some(last), AmqpWriter::uint).bool(true);
        state(fields);
    });
}

pub fn write_detach(out: &mut Vec<u8>, (channel, handle): (u16, u32), is_closed: bool, error: Option<&AmqpError>) {
    write_frame(out, channel, Descriptor::Detach, |fields| {
        fields.uint(handle).bool(is_closed).optional(error, |field, error| error.write(field));
    });
}

pub fn write_close(out: &mut Vec<u8>, error: Option<&AmqpError>) {
    write_frame(out, 0, Descriptor::Close, |fields| {
        fields.optional(error, |field, error| error.write(field));
    });
}
