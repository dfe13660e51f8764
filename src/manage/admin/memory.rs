//! A node's memory, broken down under RabbitMQ's headings.
//!
//! Only cached messages are counted apart, as `binary`, which is where RabbitMQ has its messages. All else is
//! `other_system`, so the parts add up to the node's `mem_used`.

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{Admin, Result};

/// Parts of RabbitMQ and of Erlang's runtime that have no figure here. Typed clients need each to be present.
const UNMEASURED: [&str; 24] = [
    "connection_readers",
    "connection_writers",
    "connection_channels",
    "connection_other",
    "stream_queue_procs",
    "stream_queue_replica_reader_procs",
    "stream_queue_coordinator_procs",
    "quorum_queue_procs",
    "quorum_queue_dlx_procs",
    "queue_procs",
    "plugins",
    "metadata_store",
    "other_proc",
    "metrics",
    "mgmt_db",
    "quorum_ets",
    "mnesia",
    "metadata_store_ets",
    "other_ets",
    "msg_index",
    "code",
    "atom",
    "allocated_unused",
    "reserved_unallocated",
];

#[derive(Debug, Serialize)]
pub struct MemoryView {
    /// The breakdown, or `not_available` for a node that is down.
    memory: Json,
}

/// In bytes.
struct MemoryUsage {
    total: u64,
    messages: u64,
}

impl MemoryUsage {
    fn parts(&self, scale: impl Fn(u64) -> u64) -> Map<String, Json> {
        let measured = [("binary", self.messages), ("other_system", self.total - self.messages)];
        let parts = UNMEASURED.into_iter().map(|name| (name, 0)).chain(measured);
        parts.map(|(name, bytes)| (name.into(), scale(bytes).into())).collect()
    }

    fn in_bytes(self) -> Json {
        let mut parts = self.parts(|bytes| bytes);
        parts.insert("strategy".into(), "rss".into());
        parts.insert("total".into(), json!({ "erlang": self.total, "rss": self.total, "allocated": self.total }));
        parts.into()
    }

    /// As in RabbitMQ, only a part with no bytes at all is 0 percent.
    fn in_percent(self) -> Json {
        let percent = |bytes: u64| if bytes == 0 { 0 } else { ((bytes * 100 + self.total / 2) / self.total).max(1) };
        let mut parts = self.parts(percent);
        parts.insert("total".into(), 100.into());
        parts.into()
    }
}

#[derive(Clone, Copy)]
pub struct MemoryAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl MemoryAdmin<'_> {
    pub fn in_bytes(self, name: &str) -> Result<MemoryView> {
        self.view(name, MemoryUsage::in_bytes)
    }

    pub fn in_percent(self, name: &str) -> Result<MemoryView> {
        self.view(name, MemoryUsage::in_percent)
    }

    fn view(self, name: &str, show: fn(MemoryUsage) -> Json) -> Result<MemoryView> {
        let node = self.admin.node(name)?;
        if !node.running {
            return Ok(MemoryView { memory: "not_available".into() });
        }
        // Only the node that runs the broker caches messages.
        let cached =
            if node.name == self.admin.node_name() { self.admin.broker().services.memory.used() as u64 } else { 0 };
        let total = node.resources.mem_used;
        // Each queue counts a message that it shares with others, so their sum can exceed what the process has.
        Ok(MemoryView { memory: show(MemoryUsage { total, messages: cached.min(total) }) })
    }
}
