//! MQTT's topics and filters, and the routing keys and binding keys that stand for them.

use smallvec::SmallVec;

const MAX_ROUTING_KEY: usize = 255;

/// A topic or a key. One as short as a routing key needs no allocation.
pub type TopicBytes = SmallVec<[u8; 256]>;

/// A topic or a filter in the form that bindings and topic permissions see: `/` is `.`, and `+` is `*`.
#[inline(always)]
pub fn key_form(topic: &[u8]) -> TopicBytes {
    let mut key = TopicBytes::from_slice(topic);
    for byte in &mut key {
        *byte = match *byte {
            b'/' => b'.',
            b'+' => b'*',
            other => other,
        };
    }
    key
}

/// The [`key_form`] of a topic, cut between two characters if it is too long.
#[inline(always)]
pub fn routing_key(topic: &str) -> TopicBytes {
    key_form(&topic.as_bytes()[..topic.floor_char_boundary(MAX_ROUTING_KEY)])
}

#[inline]
pub fn fits_routing_key(topic: &str) -> bool {
    topic.len() <= MAX_ROUTING_KEY
}

/// Whether [`topic_of_key`] gives the topic back from its routing key.
#[inline]
pub fn follows_from_key(topic: &str) -> bool {
    fits_routing_key(topic) && !topic.as_bytes().contains(&b'.')
}

/// The topic that a routing key stands for. It is always valid: what a topic cannot have becomes U+FFFD, and the empty
/// key becomes `/`.
#[inline(always)]
pub fn topic_of_key(key: &[u8]) -> TopicBytes {
    let mut topic = TopicBytes::from_slice(if key.is_empty() { b"." } else { key });
    let mut is_plain = true;
    for byte in &mut topic {
        is_plain &= !matches!(*byte, 0 | b'+' | b'#' | 0x80..);
        *byte = if *byte == b'.' { b'/' } else { *byte };
    }
    if !is_plain && !str::from_utf8(&topic).is_ok_and(|text| !text.contains(['\0', '+', '#'])) {
        return String::from_utf8_lossy(&topic).replace(['\0', '+', '#'], "\u{fffd}").into_bytes().into();
    }
    topic
}

/// The filter that a binding key stands for.
pub fn filter_of_key(key: &[u8]) -> String {
    let key = String::from_utf8_lossy(key);
    key.split('.').map(|word| if word == "*" { "+" } else { word }).collect::<Vec<_>>().join("/")
}

/// Whether it is not empty, each wildcard is a whole level, and only the last level is `#`.
pub fn is_valid_filter(filter: &str) -> bool {
    let is_valid_level = |level: &str| level == "+" || !level.contains(['+', '#']);
    let mut levels = filter.split('/');
    !filter.is_empty()
        && levels.next_back().is_some_and(|last| last == "#" || is_valid_level(last))
        && levels.all(is_valid_level)
}

/// Whether a filter matches a topic, by MQTT's rules.
pub fn matches(filter: &str, topic: &[u8]) -> bool {
    matches_levels(filter.split('/'), topic.split(|byte| *byte == b'/'))
}

/// The same for a message from another protocol. It has only a routing key, so a `.` in the filter separates too.
pub fn matches_key(filter: &str, key: &[u8]) -> bool {
    matches_levels(filter.split(['/', '.']), key.split(|byte| *byte == b'.'))
}

fn matches_levels<'a>(filter: impl Iterator<Item = &'a str>, mut topic: impl Iterator<Item = &'a [u8]>) -> bool {
    for (index, wanted) in filter.enumerate() {
        match (wanted, topic.next()) {
            ("#" | "+", Some([b'$', ..])) if index == 0 => return false,
            ("#", _) => return true,
            (_, Some(level)) if wanted == "+" || wanted.as_bytes() == level => {}
            _ => return false,
        }
    }
    topic.next().is_none()
}
