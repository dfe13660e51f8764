//! The frame: a type, a channel, a sized payload and an end marker.

use super::method::BasicDeliver;
use super::{ProtocolError, ReplyCode};
use crate::wire::{Malformed, Reader};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const HEARTBEAT: &[u8; 8] = b"\x08\x00\x00\x00\x00\x00\x00\xce";
pub const END: u8 = 0xce;
/// The bytes before a frame's payload.
pub const HEAD_SIZE: usize = 7;
/// The bytes of a frame that are not payload.
pub const OVERHEAD: usize = HEAD_SIZE + 1;
/// The only class whose methods carry content.
pub const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first frame of `input`, or `None` while it is incomplete.
    ///
    /// A frame is refused from its first seven bytes, before any of its payload is buffered. As in
    /// RabbitMQ, a payload may fill all of `frame_max`: some clients leave the overhead out of their sums.
    #[inline(always)]
    pub fn parse(input: &'a [u8], frame_max: usize) -> Result<Option<Self>, ProtocolError> {
        let Some((head, rest)) = input.split_first_chunk::<HEAD_SIZE>() else { return Ok(None) };
        let channel = u16::from_be_bytes([head[1], head[2]]);
        let size = u32::from_be_bytes([head[3], head[4], head[5], head[6]]) as usize;
        if size > frame_max {
            return Err(bad_frame(
                head[0],
                format_args!("all octets = <<>>: {{frame_too_large,{size},{}}}", frame_max - OVERHEAD),
            ));
        }
        let kind = match head[0] {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(bad_frame(other, format_args!("unknown_frame"))),
        };
        match rest.get(size) {
            None => Ok(None),
            Some(&END) => Ok(Some(Self { kind, channel, payload: &rest[..size] })),
            Some(end) => Err(bad_frame(head[0], format_args!("{{invalid_frame_end_marker,{end}}}"))),
        }
    }

    /// The frame's size on the wire.
    #[inline]
    pub fn size(&self) -> usize {
        self.payload.len() + OVERHEAD
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        write_head(out, self.kind, self.channel, self.payload.len());
        out.extend_from_slice(self.payload);
        out.push(END);
    }
}

/// The payload of the first frame of `input` and what follows it, if that frame is whole, sound and as expected.
#[inline(always)]
pub fn split_frame(input: &[u8], kind: FrameKind, channel: u16, frame_max: usize) -> Option<(&[u8], &[u8])> {
    let (&[found, high, low, a, b, c, d], rest) = input.split_first_chunk()?;
    let size = u32::from_be_bytes([a, b, c, d]) as usize;
    let is_expected = found == kind as u8 && u16::from_be_bytes([high, low]) == channel && size <= frame_max;
    match rest.split_at_checked(size)? {
        (payload, [END, rest @ ..]) if is_expected => Some((payload, rest)),
        _ => None,
    }
}

#[cold]
fn bad_frame(kind: u8, cause: std::fmt::Arguments<'_>) -> ProtocolError {
    ReplyCode::FrameError.because(format!("type {kind}, {cause}"))
}

/// The payload of a content header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Not yet checked: see [`crate::message::Properties::parse`].
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(payload);
        let class = reader.u16()?;
        let _weight = reader.u16()?;
        let body_size = reader.u64()?;
        Ok(Self { class, body_size, properties: reader.rest() })
    }
}

#[inline(always)]
fn head(kind: FrameKind, channel: u16, payload_size: usize) -> [u8; HEAD_SIZE] {
    let channel = channel.to_be_bytes();
    let size = (payload_size as u32).to_be_bytes();
    [kind as u8, channel[0], channel[1], size[0], size[1], size[2], size[3]]
}

/// Appends the seven bytes that open a frame.
#[inline(always)]
pub fn write_head(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload_size: usize) {
    out.extend_from_slice(&head(kind, channel, payload_size));
}

/// Turns an incomplete body frame into a whole one of the bytes that have arrived, so that they need
/// not be kept until the rest does. `input` is that frame and one spare byte. Returns the head that
/// makes a frame of the rest.
pub fn cut_body(input: &mut [u8]) -> Option<[u8; HEAD_SIZE]> {
    let (start, rest) = input.split_first_chunk_mut::<HEAD_SIZE>()?;
    let (end, arrived) = rest.split_last_mut()?;
    let mut reader = Reader::new(start);
    let kind = reader.u8().ok()?;
    let channel = reader.u16().ok()?;
    let size = reader.u32().ok()? as usize;
    let missing = size.checked_sub(arrived.len()).filter(|missing| kind == FrameKind::Body as u8 && *missing > 0)?;
    *start = head(FrameKind::Body, channel, arrived.len());
    *end = END;
    Some(head(FrameKind::Body, channel, missing))
}

/// Appends a content header frame.
#[inline(always)]
pub fn write_header(out: &mut Vec<u8>, channel: u16, properties: &[u8], body_size: usize) {
    let mut start = [0; HEAD_SIZE + 12];
    start[..HEAD_SIZE].copy_from_slice(&head(FrameKind::Header, channel, 12 + properties.len()));
    start[HEAD_SIZE + 1] = BASIC_CLASS as u8;
    start[HEAD_SIZE + 4..].copy_from_slice(&(body_size as u64).to_be_bytes());
    out.extend_from_slice(&start);
    out.extend_from_slice(properties);
    out.push(END);
}

/// Appends the three frames of a delivery whose body is not empty, and fits in one. This is what [`write_content`] and
/// the method's own writer would append, in fewer steps.
#[inline(always)]
pub fn write_delivery(out: &mut Vec<u8>, channel: u16, method: BasicDeliver<'_>, properties: &[u8], body: &[u8]) {
    let BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key } = method;
    let [tag, exchange, key] = [consumer_tag, exchange, routing_key].map(|text| &text[..text.len().min(255)]);
    let (class, id) = BasicDeliver::ID;
    let method_size = 16 + tag.len() + exchange.len() + key.len();
    let start = out.len();
    // The body is left out, since filling its room first would take as long as copying it.
    out.resize(start + method_size + 12 + properties.len() + 2 * OVERHEAD + HEAD_SIZE, END);
    let room = &mut &mut out[start..];
    put(room, &head(FrameKind::Method, channel, method_size));
    put(room, &[0, class as u8, 0, id as u8, tag.len() as u8]);
    put(room, tag);
    put(room, &delivery_tag.to_be_bytes());
    put(room, &[redelivered.into(), exchange.len() as u8]);
    put(room, exchange);
    put(room, &[key.len() as u8]);
    put(room, key);
    put(room, &[END]);
    put(room, &head(FrameKind::Header, channel, 12 + properties.len()));
    put(room, &[0, BASIC_CLASS as u8, 0, 0]);
    put(room, &(body.len() as u64).to_be_bytes());
    put(room, properties);
    put(room, &[END]);
    put(room, &head(FrameKind::Body, channel, body.len()));
    out.extend_from_slice(body);
    out.push(END);
}

/// Fills the start of `room`, which is long enough, and leaves the rest in it.
#[inline(always)]
fn put(room: &mut &mut [u8], bytes: &[u8]) {
    let (start, rest) = std::mem::take(room).split_at_mut(bytes.len());
    if !bytes.is_empty() {
        start.copy_from_slice(bytes);
    }
    *room = rest;
}

/// Appends a content header frame, and the body in frames of at most `frame_max` bytes.
#[inline]
pub fn write_content(out: &mut Vec<u8>, channel: u16, properties: &[u8], mut body: &[u8], frame_max: usize) {
    write_header(out, channel, properties, body.len());
    while !body.is_empty() {
        let (payload, rest) = body.split_at(body.len().min(frame_max - OVERHEAD));
        Frame { kind: FrameKind::Body, channel, payload }.write(out);
        body = rest;
    }
}
