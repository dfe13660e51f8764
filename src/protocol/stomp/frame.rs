//! Reading a client's frames in place. A header is copied only if it has an escape.

use std::borrow::Cow;
use std::str::FromStr;

use memchr::{memchr, memchr2};
use smallvec::SmallVec;

use super::error::{MAX_QUOTED_BYTES, StompError, StompResult, quoted};
use crate::sys::hash::HashSet;

/// The most that a frame's command and headers may take.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_HEADERS: usize = 1024;
/// Up to this many headers need no allocation, and are compared with one another to find repeats.
const FEW_HEADERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StompVersion {
    V10,
    V11,
    V12,
}

impl StompVersion {
    pub const ALL: [Self; 3] = [Self::V10, Self::V11, Self::V12];

    pub fn name(self) -> &'static str {
        match self {
            Self::V10 => "1.0",
            Self::V11 => "1.1",
            Self::V12 => "1.2",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StompCommand {
    Connect,
    Disconnect,
    Send,
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
}

impl StompCommand {
    const NAMES: [(&str, Self); 11] = [
        ("SEND", Self::Send),
        ("ACK", Self::Ack),
        ("NACK", Self::Nack),
        ("BEGIN", Self::Begin),
        ("COMMIT", Self::Commit),
        ("ABORT", Self::Abort),
        ("SUBSCRIBE", Self::Subscribe),
        ("UNSUBSCRIBE", Self::Unsubscribe),
        ("CONNECT", Self::Connect),
        ("STOMP", Self::Connect),
        ("DISCONNECT", Self::Disconnect),
    ];

    fn parse(line: &[u8]) -> StompResult<Self> {
        let known = Self::NAMES.iter().find(|(name, _)| name.as_bytes() == line).map(|(_, command)| *command);
        known.ok_or_else(|| {
            let command = String::from_utf8_lossy(&line[..line.len().min(MAX_QUOTED_BYTES)]);
            StompError::new("Bad command", format!("Could not interpret command {command:?}\n"))
        })
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, command)| *command == self).map_or("", |(name, _)| name)
    }
}

type HeaderList<'a> = SmallVec<[(Cow<'a, [u8]>, Cow<'a, [u8]>); FEW_HEADERS]>;

#[derive(Debug, PartialEq, Eq)]
pub struct StompFrame<'a> {
    pub command: StompCommand,
    /// Of those with one name, only the first is here.
    headers: HeaderList<'a>,
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it lives on the stack, and is nearly always a frame")]
pub enum FrameProgress<'a> {
    /// With the bytes that it takes.
    Whole(StompFrame<'a>, usize),
    /// It ends at a NUL, which has to be within this many bytes of its start.
    NeedsEnd(usize),
    NeedsLength(usize),
}

fn bad_frame(detail: impl Into<String>) -> Box<StompError> {
    StompError::new("Bad frame", detail)
}

fn too_large(part: &str, limit: usize) -> Box<StompError> {
    StompError::new("Frame too large", format!("the {part} of a frame can have at most {limit} bytes"))
}

/// Takes a line without its end. `None` if the end has not come yet.
#[inline]
fn take_line<'a>(rest: &mut &'a [u8]) -> StompResult<Option<&'a [u8]>> {
    let Some(end) = memchr2(b'\n', 0, rest) else { return Ok(None) };
    if rest[end] == 0 {
        return Err(bad_frame("the frame ends before the empty line after its headers"));
    }
    let line = &rest[..end];
    *rest = &rest[end + 1..];
    Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
}

/// Unless `is_strict`, a backslash that begins no escape stands for itself.
#[cold]
fn unescape(text: &[u8], is_strict: bool) -> StompResult<Cow<'_, [u8]>> {
    let mut plain = Vec::with_capacity(text.len());
    let mut rest = text;
    loop {
        let (byte, length) = match rest {
            [] => return Ok(plain.into()),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b'c', ..] => (b':', 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', ..] if is_strict => {
                return Err(bad_frame(format!(
                    "a header has the unknown escape {}",
                    quoted(&rest[..rest.len().min(2)])
                )));
            }
            [b'\r', ..] => return Err(bad_frame("a header has a carriage return that is not escaped")),
            [byte, ..] => (*byte, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
}

fn drop_repeats(headers: &mut HeaderList<'_>) {
    if headers.len() > FEW_HEADERS {
        let mut seen = HashSet::default();
        headers.retain(|(name, _)| seen.insert(name.clone()));
        return;
    }
    for position in (1..headers.len()).rev() {
        if headers[..position].iter().any(|(name, _)| *name == headers[position].0) {
            headers.remove(position);
        }
    }
}

impl<'a> StompFrame<'a> {
    /// `bytes` begin with a command. `version` is `None` until it has been agreed.
    pub fn parse(bytes: &'a [u8], version: Option<StompVersion>, max_body: usize) -> StompResult<FrameProgress<'a>> {
        let head = &bytes[..bytes.len().min(MAX_HEAD_BYTES)];
        let incomplete = || match head.len() {
            MAX_HEAD_BYTES => Err(too_large("headers", MAX_HEAD_BYTES)),
            _ => Ok(FrameProgress::NeedsEnd(MAX_HEAD_BYTES)),
        };
        let mut rest = head;
        let Some(command) = take_line(&mut rest)? else { return incomplete() };
        let mut frame = Self { command: StompCommand::parse(command)?, headers: SmallVec::new(), body: &[] };
        loop {
            match take_line(&mut rest)? {
                None => return incomplete(),
                Some([]) => break,
                Some(line) => frame.add_header(line, version > Some(StompVersion::V10))?,
            }
        }
        drop_repeats(&mut frame.headers);
        if version == Some(StompVersion::V10) {
            frame.trim_values();
        }

        let start = head.len() - rest.len();
        let rest = &bytes[start..];
        // Some clients give other frames a length that is not true.
        let declared =
            if frame.command == StompCommand::Send { frame.number::<usize>("content-length")? } else { None };
        let length = declared.or_else(|| memchr(0, rest));
        if length.unwrap_or(rest.len()) > max_body {
            return Err(too_large("body", max_body).answering(frame.receipt()));
        }
        let Some(length) = length else { return Ok(FrameProgress::NeedsEnd(start + max_body)) };
        match rest.get(length) {
            None => Ok(FrameProgress::NeedsLength(start + length + 1)),
            Some(0) => Ok(FrameProgress::Whole(Self { body: &rest[..length], ..frame }, start + length + 1)),
            Some(_) => Err(bad_frame(format!("no NUL follows the {length} bytes that content-length gives"))
                .answering(frame.receipt())),
        }
    }

    #[inline]
    fn add_header(&mut self, line: &'a [u8], is_strict: bool) -> StompResult {
        let colon = line.iter().position(|byte| *byte == b':');
        let colon = colon.ok_or_else(|| bad_frame("a header has no colon"))?;
        if self.headers.len() == MAX_HEADERS {
            return Err(StompError::new("Frame too large", format!("a frame can have at most {MAX_HEADERS} headers")));
        }
        let (name, value) = (&line[..colon], &line[colon + 1..]);
        self.headers.push(match memchr2(b'\\', b'\r', line) {
            None => (name.into(), value.into()),
            Some(_) => (unescape(name, is_strict)?, unescape(value, is_strict)?),
        });
        Ok(())
    }

    /// Clients of STOMP 1.0 put spaces after the colon.
    pub fn trim_values(&mut self) {
        for (_, value) in &mut self.headers {
            let spaces = value.iter().take_while(|byte| **byte == b' ').count();
            match value {
                Cow::Borrowed(bytes) => *bytes = &bytes[spaces..],
                Cow::Owned(bytes) => drop(bytes.drain(..spaces)),
            }
        }
    }

    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    #[inline]
    pub fn header(&self, wanted: &str) -> Option<&[u8]> {
        self.headers().find_map(|(name, value)| (name == wanted.as_bytes()).then_some(value))
    }

    #[inline]
    pub fn receipt(&self) -> Option<&[u8]> {
        self.header("receipt")
    }

    /// `summary` is that of the error if it is missing.
    #[inline]
    pub fn required(&self, name: &str, summary: &'static str) -> StompResult<&[u8]> {
        let missing =
            || StompError::new(summary, format!("{:?} must include a '{name}' header\n", self.command.name()));
        self.header(name).ok_or_else(missing)
    }

    pub fn text(&self, name: &str) -> StompResult<Option<&str>> {
        self.header(name).map(|value| header_text(name, value)).transpose()
    }

    /// As in RabbitMQ, a value that is neither true nor false counts as missing.
    #[inline]
    pub fn flag(&self, name: &str) -> Option<bool> {
        parse_flag(self.header(name)?)
    }

    #[inline]
    pub fn number<N: FromStr>(&self, name: &str) -> StompResult<Option<N>> {
        self.header(name).map(|value| header_number(name, value)).transpose()
    }
}

#[inline]
pub fn header_text<'a>(name: &str, value: &'a [u8]) -> StompResult<&'a str> {
    str::from_utf8(value).map_err(|_| StompError::invalid_header(name, "UTF-8", value))
}

#[inline]
pub fn header_number<N: FromStr>(name: &str, value: &[u8]) -> StompResult<N> {
    parse_number(value).ok_or_else(|| StompError::invalid_header(name, "a whole number in its range", value))
}

#[inline]
pub fn parse_number<N: FromStr>(value: &[u8]) -> Option<N> {
    str::from_utf8(value.trim_ascii()).ok()?.parse().ok()
}

/// Python's clients write these with a capital.
#[inline]
pub fn parse_flag(value: &[u8]) -> Option<bool> {
    match value {
        b"true" | b"True" => Some(true),
        b"false" | b"False" => Some(false),
        _ => None,
    }
}
