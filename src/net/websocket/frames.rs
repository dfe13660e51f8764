//! WebSocket's frames. A client's are unmasked as their bytes arrive, so no message is ever held whole.

use crate::wire::Reader;

const FINAL: u8 = 0x80;
const RESERVED_BITS: u8 = 0x70;
const MASKED: u8 = 0x80;
const LONGEST_HEADER: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;
pub const NORMAL_CLOSE: u16 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    const ALL: [Self; 6] = [Self::Continuation, Self::Text, Self::Binary, Self::Close, Self::Ping, Self::Pong];

    fn is_control(self) -> bool {
        self as u8 >= Self::Close as u8
    }
}

/// A rule of RFC 6455 that a client has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameViolation {
    #[error("a WebSocket frame {0}")]
    Malformed(&'static str),
    #[error("this subprotocol takes only binary messages")]
    UnwantedText,
    #[error("a WebSocket frame has text that is not UTF-8")]
    NotUtf8,
}

impl FrameViolation {
    pub fn close_code(self) -> u16 {
        match self {
            Self::Malformed(_) => 1002,
            Self::UnwantedText => 1003,
            Self::NotUtf8 => 1007,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum ControlFrame {
    Ping(Vec<u8>),
    /// With its code, if it has one.
    Close(Option<u16>),
}

/// The frame whose payload is arriving.
#[derive(Clone, Copy)]
struct IncomingFrame {
    opcode: Opcode,
    is_final: bool,
    /// Turned so that its first byte is for the next byte of the payload.
    mask: [u8; 4],
    remaining: u64,
}

impl IncomingFrame {
    /// The header at the start of `bytes`, and its length. `None` if it is not complete.
    #[inline]
    fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, FrameViolation> {
        use FrameViolation::Malformed;
        let mut reader = Reader::new(bytes);
        let Ok([first, second]) = reader.array() else { return Ok(None) };
        let opcode = Opcode::ALL.into_iter().find(|opcode| *opcode as u8 == first & 0x0F);
        let opcode = opcode.ok_or(Malformed("has an unknown opcode"))?;
        if first & RESERVED_BITS != 0 {
            return Err(Malformed("has a reserved bit set"));
        } else if second & MASKED == 0 {
            return Err(Malformed("is not masked"));
        }
        let (length, range) = match second & !MASKED {
            126 => (reader.u16().map(u64::from), 126..=u64::MAX),
            127 => (reader.u64(), 1 << 16..=u64::MAX >> 1),
            length => (Ok(length.into()), 0..=u64::MAX),
        };
        let (Ok(remaining), Ok(mask)) = (length, reader.array()) else { return Ok(None) };
        let is_final = first & FINAL != 0;
        if !range.contains(&remaining) {
            return Err(Malformed("has a length that is not in its shortest form, or is too great"));
        } else if opcode.is_control() && (!is_final || remaining > MAX_CONTROL_BYTES) {
            return Err(Malformed("for control is fragmented, or longer than 125 bytes"));
        }
        Ok(Some((Self { opcode, is_final, mask, remaining }, bytes.len() - reader.rest().len())))
    }

    /// Moves as much of the payload as `input` has to `out`.
    #[inline]
    fn unmask(&mut self, input: &mut &[u8], out: &mut Vec<u8>) {
        let (masked, rest) = input.split_at(self.remaining.min(input.len() as u64) as usize);
        *input = rest;
        self.remaining -= masked.len() as u64;
        let start = out.len();
        out.extend_from_slice(masked);
        let (words, tail) = out[start..].as_chunks_mut();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(self.mask)).to_ne_bytes();
        }
        tail.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask.rotate_left(masked.len() % 4);
    }
}

/// Checks text that may be cut anywhere.
#[derive(Default)]
struct Utf8Check {
    /// The start of a character.
    partial: [u8; char::MAX_LEN_UTF8],
    length: u8,
}

impl Utf8Check {
    fn feed(&mut self, mut text: &[u8]) -> Result<(), FrameViolation> {
        while let (1.., [byte, rest @ ..]) = (self.length, text) {
            let mut character = self.partial;
            character[usize::from(self.length)] = *byte;
            self.check(&character[..=self.length.into()])?;
            text = rest;
        }
        if text.is_empty() { Ok(()) } else { self.check(text) }
    }

    fn check(&mut self, text: &[u8]) -> Result<(), FrameViolation> {
        let partial = match str::from_utf8(text) {
            Ok(_) => &[],
            Err(error) if error.error_len().is_none() => &text[error.valid_up_to()..],
            Err(_) => return Err(FrameViolation::NotUtf8),
        };
        self.partial[..partial.len()].copy_from_slice(partial);
        self.length = partial.len() as u8;
        Ok(())
    }
}

#[derive(Default)]
pub struct FrameDecoder {
    takes_text: bool,
    frame: Option<IncomingFrame>,
    /// The start of a header, or of the payload of a control frame.
    partial: Vec<u8>,
    /// The kind of the message that has begun and not ended.
    message: Option<Opcode>,
    text: Utf8Check,
}

impl FrameDecoder {
    pub fn new(takes_text: bool) -> Self {
        Self { takes_text, ..Self::default() }
    }

    /// Moves the data of messages from `input` to `data`, up to the end of `input` or a control frame that needs an
    /// answer. After an error or a close, it must not be called again.
    pub fn decode(&mut self, input: &mut &[u8], data: &mut Vec<u8>) -> Result<Option<ControlFrame>, FrameViolation> {
        loop {
            let frame = match self.frame.take() {
                None => self.read_header(input)?,
                begun => begun,
            };
            let Some(mut frame) = frame else { return Ok(None) };
            if frame.opcode.is_control() {
                frame.unmask(input, &mut self.partial);
            } else {
                self.read_data(&mut frame, input, data)?;
            }
            if frame.remaining > 0 {
                self.frame = Some(frame);
                return Ok(None);
            }
            match (frame.opcode, std::mem::take(&mut self.partial)) {
                (Opcode::Ping, payload) => return Ok(Some(ControlFrame::Ping(payload))),
                (Opcode::Close, payload) => return close_code(&payload).map(|code| Some(ControlFrame::Close(code))),
                _ => {}
            }
        }
    }

    #[inline]
    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<IncomingFrame>, FrameViolation> {
        let earlier = self.partial.len();
        let next = &input[..input.len().min(LONGEST_HEADER - earlier)];
        let mut header = [0; LONGEST_HEADER];
        header[..earlier].copy_from_slice(&self.partial);
        header[earlier..][..next.len()].copy_from_slice(next);
        let Some((frame, length)) = IncomingFrame::parse(&header[..earlier + next.len()])? else {
            self.partial.extend_from_slice(std::mem::take(input));
            return Ok(None);
        };
        *input = &input[length - earlier..];
        self.partial.clear();
        match (frame.opcode, self.message) {
            (Opcode::Continuation, None) => return Err(FrameViolation::Malformed("continues no message")),
            (Opcode::Text | Opcode::Binary, Some(_)) => {
                return Err(FrameViolation::Malformed("begins a message within another"));
            }
            (Opcode::Text, None) if !self.takes_text => return Err(FrameViolation::UnwantedText),
            (Opcode::Text | Opcode::Binary, None) => self.message = Some(frame.opcode),
            _ => {}
        }
        Ok(Some(frame))
    }

    #[inline]
    fn read_data(
        &mut self,
        frame: &mut IncomingFrame,
        input: &mut &[u8],
        data: &mut Vec<u8>,
    ) -> Result<(), FrameViolation> {
        let start = data.len();
        frame.unmask(input, data);
        let ends_message = frame.is_final && frame.remaining == 0;
        if self.message == Some(Opcode::Text)
            && (self.text.feed(&data[start..]).is_err() || ends_message && self.text.length > 0)
        {
            data.truncate(start);
            return Err(FrameViolation::NotUtf8);
        }
        if ends_message {
            self.message = None;
        }
        Ok(())
    }
}

fn close_code(payload: &[u8]) -> Result<Option<u16>, FrameViolation> {
    match payload.split_first_chunk().map(|(code, reason)| (u16::from_be_bytes(*code), reason)) {
        None if payload.is_empty() => Ok(None),
        Some((code @ (1000..=1003 | 1007..=1014 | 3000..=4999), reason)) => {
            str::from_utf8(reason).map(|_| Some(code)).map_err(|_| FrameViolation::NotUtf8)
        }
        _ => Err(FrameViolation::Malformed("closes with a code that is not valid")),
    }
}

/// Writes the header of a whole message, or of a control frame.
#[inline]
pub fn put_frame_header(out: &mut Vec<u8>, opcode: Opcode, length: usize) {
    out.push(FINAL | opcode as u8);
    match length {
        ..126 => out.push(length as u8),
        126..=0xFFFF => {
            out.push(126);
            out.extend_from_slice(&(length as u16).to_be_bytes());
        }
        _ => {
            out.push(127);
            out.extend_from_slice(&(length as u64).to_be_bytes());
        }
    }
}
