//! What an address names: RabbitMQ's two versions, and the plain names of JMS.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::codec::Terminus;

pub const MANAGEMENT_ADDRESS: &str = "/management";
pub const QUEUES_PREFIX: &str = "/queues/";
pub const EXCHANGES_PREFIX: &str = "/exchanges/";
const TOPIC_EXCHANGE: &str = "amq.topic";
/// For the name of a queue or an exchange, and for a routing key.
pub const MAX_NAME_LENGTH: usize = 255;

/// What a JMS client says that its address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JmsDestination {
    Queue,
    Topic,
}

impl JmsDestination {
    pub fn of_terminus(terminus: &Terminus<'_>) -> Option<Self> {
        if terminus.has("topic") || terminus.has("temporary-topic") {
            Some(Self::Topic)
        } else {
            (terminus.has("queue") || terminus.has("temporary-queue")).then_some(Self::Queue)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkAddress<'a> {
    /// With `is_declared`, the queue is made if it is missing.
    Queue { name: Cow<'a, str>, is_declared: bool },
    /// Without a `key`, a message's subject is its routing key.
    Exchange { name: Cow<'a, str>, key: Option<Cow<'a, str>> },
}

impl<'a> LinkAddress<'a> {
    pub fn parse(address: &'a str, jms: Option<JmsDestination>) -> Option<Self> {
        if address.starts_with(QUEUES_PREFIX) || address.starts_with(EXCHANGES_PREFIX) {
            return Self::parse_version_2(address);
        }
        let parsed = match (address.strip_prefix('/'), jms) {
            (Some(path), _) => Self::parse_version_1(path)?,
            (None, Some(JmsDestination::Topic)) => {
                Self::Exchange { name: TOPIC_EXCHANGE.into(), key: Some(address.into()) }
            }
            (None, Some(JmsDestination::Queue)) => Self::Queue { name: address.into(), is_declared: true },
            (None, None) if address.contains('/') => return None,
            (None, None) => Self::Queue { name: unescape_slashes(address), is_declared: true },
        };
        parsed.checked()
    }

    #[inline]
    pub fn parse_version_2(address: &'a str) -> Option<Self> {
        if !address.is_ascii() {
            return None;
        }
        if let Some(name) = address.strip_prefix(QUEUES_PREFIX).filter(|name| !name.contains('/')) {
            return Self::Queue { name: unquote(name)?, is_declared: false }.checked();
        }
        let path = address.strip_prefix(EXCHANGES_PREFIX)?;
        let (name, key) = path.split_once('/').unwrap_or((path, ""));
        if name.is_empty() || name == "amq.default" || key.contains('/') {
            return None;
        }
        Self::Exchange { name: unquote(name)?, key: Some(unquote(key)?) }.checked()
    }

    fn parse_version_1(path: &'a str) -> Option<Self> {
        let exchange =
            |name, key: &'a str| Self::Exchange { name, key: (!key.is_empty()).then(|| unescape_slashes(key)) };
        Some(match *path.splitn(4, '/').collect::<Vec<_>>() {
            ["exchange", "", ..] | ["topic", ""] => return None,
            ["exchange", name] => exchange(unescape_slashes(name), ""),
            ["exchange", name, key] => exchange(unescape_slashes(name), key),
            ["topic", key] => exchange(TOPIC_EXCHANGE.into(), key),
            ["queue"] => exchange("".into(), ""),
            ["queue", name] => Self::Queue { name: unescape_slashes(name), is_declared: true },
            ["amq", "queue", name] => Self::Queue { name: unescape_slashes(name), is_declared: false },
            _ => return None,
        })
    }

    #[inline]
    fn checked(self) -> Option<Self> {
        let is_valid = match &self {
            Self::Queue { name, .. } => (1..=MAX_NAME_LENGTH).contains(&name.len()),
            Self::Exchange { name, key } => name.len().max(key.as_deref().map_or(0, str::len)) <= MAX_NAME_LENGTH,
        };
        is_valid.then_some(self)
    }

    /// The exchange that a message is published to, and its routing key unless that is the subject.
    #[inline]
    pub fn route(&self) -> (&str, Option<&str>) {
        match self {
            Self::Queue { name, .. } => ("", Some(name)),
            Self::Exchange { name, key } => (name, key.as_deref()),
        }
    }

    pub fn into_owned(self) -> LinkAddress<'static> {
        let owned = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Queue { name, is_declared } => LinkAddress::Queue { name: owned(name), is_declared },
            Self::Exchange { name, key } => LinkAddress::Exchange { name: owned(name), key: key.map(owned) },
        }
    }
}

fn unescape_slashes(text: &str) -> Cow<'_, str> {
    if text.contains("%2F") { text.replace("%2F", "/").into() } else { text.into() }
}

/// `None` unless each `%` begins an escape, and the result is UTF-8.
#[inline]
pub fn unquote(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains('%') {
        return Some(text.into());
    }
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    text.split('%').skip(1).all(is_escape).then(|| percent_decode(text.as_bytes()).decode_utf8().ok())?
}

/// An address of the topic `key` that can be both a source and a target.
pub fn topic_address(key: &str) -> String {
    format!("/topic/{key}")
}
