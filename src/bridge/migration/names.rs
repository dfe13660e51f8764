//! The names of what a migration makes on the old broker. They alone say what each thing is for, so nothing about them
//! has to be stored.

use xxhash_rust::xxh3::xxh3_64;

pub const HELPER_PREFIX: &str = "leveret-migration.";
const REMOTE_OUTBOX_PREFIX: &str = "leveret-migration.queue.";
const ENTRY_PREFIX: &str = "leveret-migration.exchange.";
const MAX_NAME: usize = 255;

pub fn is_helper(name: &str) -> bool {
    name.starts_with(HELPER_PREFIX)
}

/// The queue there that gathers messages for a queue which can exist only here. `None` if the name would be too long.
pub fn remote_outbox_of(queue: &str) -> Option<String> {
    Some(format!("{REMOTE_OUTBOX_PREFIX}{queue}")).filter(|name| name.len() <= MAX_NAME)
}

pub fn remote_outbox_target(outbox: &[u8]) -> Option<&[u8]> {
    outbox.strip_prefix(REMOTE_OUTBOX_PREFIX.as_bytes())
}

/// The fanout exchange that leads only to `queue`, and so takes a message there with any routing key. Its name ends in
/// that of the `exchange` which the message was published to.
pub fn entry_to(queue: &str, exchange: &str) -> String {
    let mut name = format!("{ENTRY_PREFIX}{:016x}.{exchange}", xxh3_64(queue.as_bytes()));
    name.truncate(name.floor_char_boundary(MAX_NAME));
    name
}

/// The exchange that a message was published to, if it came through `entry`.
pub fn exchange_behind(entry: &[u8]) -> Option<&[u8]> {
    entry.strip_prefix(ENTRY_PREFIX.as_bytes())?.get(17..)
}
