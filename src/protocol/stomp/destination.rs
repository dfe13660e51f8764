//! The header `destination`, in RabbitMQ's forms.

use std::borrow::Cow;

use md5::{Digest, Md5};

use super::error::{StompError, StompResult, quoted};
use super::frame::{StompFrame, header_text};
use crate::vhost::{name_from, unique_name};

pub const TEMP_QUEUE_PREFIX: &str = "/temp-queue/";
pub const REPLY_QUEUE_PREFIX: &str = "/reply-queue/";
/// What a destination that can be sent to begins with.
const SENDABLE_PREFIXES: [&str; 5] = ["/exchange", "/topic", "/queue", "/amq/queue", REPLY_QUEUE_PREFIX];
const SUBSCRIPTION_QUEUE_PREFIX: &str = "stomp-subscription-";
pub const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, PartialEq, Eq)]
pub enum StompDestination<'a> {
    /// It is declared when it is first used.
    Queue(Cow<'a, str>),
    /// `/amq/queue/` or `/reply-queue/`.
    ExistingQueue(Cow<'a, str>),
    Topic(Cow<'a, str>),
    Exchange {
        name: Cow<'a, str>,
        key: Cow<'a, str>,
    },
}

fn invalid(detail: impl Into<String>) -> Box<StompError> {
    StompError::new("Invalid destination", detail)
}

/// `%2F` is the only escape that RabbitMQ reads.
#[inline]
fn name_in(part: &str) -> StompResult<Cow<'_, str>> {
    let name = if part.contains('%') { part.replace("%2F", "/").into() } else { Cow::Borrowed(part) };
    if name.len() > MAX_NAME_BYTES {
        return Err(invalid(format!("{} is longer than {MAX_NAME_BYTES} bytes", quoted(name.as_bytes()))));
    }
    Ok(name)
}

impl<'a> StompDestination<'a> {
    #[inline]
    pub fn of_frame(frame: &'a StompFrame<'_>) -> StompResult<Self> {
        let text = header_text("destination", frame.required("destination", "Missing destination")?)?;
        if text.starts_with(TEMP_QUEUE_PREFIX) {
            let (text, command) = (quoted(text.as_bytes()), frame.command.name());
            return Err(invalid(format!("{text} is not a valid destination for '{command}'\n")));
        }
        Self::parse(text)
    }

    fn parse(text: &'a str) -> StompResult<Self> {
        let after = |prefix| text.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let not_a =
            |kind, rest: &str| invalid(format!("{} is not a valid {kind} destination\n", quoted(rest.as_bytes())));
        let one_name = |kind, rest: &'a str| match rest.strip_prefix('/') {
            Some(name) if !name.is_empty() && !name.contains('/') => name_in(name),
            _ => Err(not_a(kind, rest)),
        };
        if let Some(rest) = after("/queue") {
            one_name("queue", rest).map(Self::Queue)
        } else if let Some(rest) = after("/topic") {
            one_name("topic", rest).map(Self::Topic)
        } else if let Some(rest) = after("/amq/queue") {
            one_name("amqqueue", rest).map(Self::ExistingQueue)
        } else if let Some(rest) = after("/exchange") {
            let path = rest.get(1..).unwrap_or_default();
            let (name, key) = path.split_once('/').unwrap_or((path, ""));
            if name.is_empty() || key.contains('/') {
                return Err(not_a("exchange", rest));
            }
            Ok(Self::Exchange { name: name_in(name)?, key: name_in(key)? })
        } else if let Some(name) = text.strip_prefix(REPLY_QUEUE_PREFIX) {
            if name.is_empty() { Err(not_a("reply_queue", "/")) } else { name_in(name).map(Self::ExistingQueue) }
        } else if text.is_empty() {
            Err(invalid("Destination cannot be blank"))
        } else if !text.contains('/') {
            name_in(text).map(Self::Queue)
        } else {
            let (text, kinds) = (quoted(text.as_bytes()), SENDABLE_PREFIXES.join(", "));
            let detail =
                format!("{text} is not a valid destination.\nValid destination types are: /temp-queue, {kinds}.\n");
            Err(StompError::new("Unknown destination", detail))
        }
    }

    /// The exchange and the routing key.
    #[inline]
    pub fn route(&'a self, topic_exchange: &'a str) -> (&'a str, &'a str) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => ("", name),
            Self::Topic(key) => (topic_exchange, key),
            Self::Exchange { name, key } => (name, key),
        }
    }
}

/// Whether a message's `reply-to` is a destination already, and not just a queue's name.
pub fn is_sendable(reply_to: &[u8]) -> bool {
    SENDABLE_PREFIXES.iter().any(|prefix| reply_to.starts_with(prefix.as_bytes()))
}

/// Writes the destination that a message was sent to, as a header's value.
#[inline]
pub fn put_destination(out: &mut Vec<u8>, exchange: &[u8], key: &[u8], topic_exchange: &str, escapes_colon: bool) {
    if exchange.is_empty() {
        out.extend_from_slice(b"/queue/");
    } else if exchange == topic_exchange.as_bytes() {
        out.extend_from_slice(b"/topic/");
    } else {
        out.extend_from_slice(b"/exchange/");
        put_name(out, exchange, escapes_colon);
        if !key.is_empty() {
            out.push(b'/');
        }
    }
    put_name(out, key, escapes_colon);
}

#[inline]
fn put_name(out: &mut Vec<u8>, name: &[u8], escapes_colon: bool) {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    for &byte in name {
        match byte {
            b'/' | b'%' | ..b' ' | 128.. => out.extend_from_slice(&[b'%', digit(byte >> 4), digit(byte & 15)]),
            b':' if escapes_colon => out.extend_from_slice(b"\\c"),
            b'\\' => out.extend_from_slice(b"\\\\"),
            _ => out.push(byte),
        }
    }
}

pub fn transient_queue_name() -> String {
    unique_name(SUBSCRIPTION_QUEUE_PREFIX)
}

pub fn is_generated(queue: &str) -> bool {
    queue.starts_with(SUBSCRIPTION_QUEUE_PREFIX)
}

/// The name is RabbitMQ's, so that a subscription finds its queue after a migration. It is the digest of the pair of
/// strings in Erlang's external term format.
pub fn durable_queue_name(key: &str, id: &str) -> String {
    const PAIR: [u8; 3] = [131, 104, 2];
    const EMPTY_LIST: u8 = 106;
    const STRING: u8 = 107;
    let mut digest = Md5::new_with_prefix(PAIR);
    for text in [key, id] {
        if text.is_empty() {
            digest.update([EMPTY_LIST]);
        } else {
            digest.update([STRING]);
            digest.update((text.len() as u16).to_be_bytes());
            digest.update(text);
        }
    }
    name_from(SUBSCRIPTION_QUEUE_PREFIX, digest.finalize().into())
}
