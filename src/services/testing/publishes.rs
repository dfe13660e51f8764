//! The latest messages that clients have published to a test broker, and where each went.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;

use crate::ids::ConnectionId;
use crate::message::Message;
use crate::sys::sync::Mutex;
use crate::time::Timestamp;

/// Past either of these, the oldest records are forgotten.
const MAX_RECORDS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;
/// Only the start of a longer body is recorded.
const MAX_BODY: usize = 1 << 20;

/// What became of a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PublishOutcome {
    /// It reached its queues.
    Routed,
    /// No queue was bound for it.
    Unroutable,
    /// An exchange took it, as a scheduled message, a half message or a rollback.
    Held,
    /// An exchange or a queue dropped it as a duplicate.
    Duplicate,
    /// A fault or a full queue refused it.
    Nacked,
}

#[derive(Clone, Debug)]
pub struct PublishRecord {
    pub vhost: Arc<str>,
    /// `None` for a publish through the HTTP API, or from before a crash.
    pub connection: Option<ConnectionId>,
    pub time: Timestamp,
    pub message: Message,
    /// The size of the whole body.
    pub size: u32,
    /// In order of name.
    pub queues: Vec<Arc<str>>,
    pub outcome: PublishOutcome,
}

impl PublishRecord {
    fn bytes(&self) -> usize {
        self.message.bytes().len() + size_of_val(&self.queues[..])
    }
}

#[derive(Default)]
struct RecordedPublishes {
    records: VecDeque<PublishRecord>,
    bytes: usize,
    forgotten: u64,
}

#[derive(Default)]
pub struct PublishLog(Mutex<RecordedPublishes>);

impl PublishLog {
    pub fn add(&self, mut record: PublishRecord) {
        if let Some(excess @ 1..) = record.message.body().len().checked_sub(MAX_BODY) {
            let bytes = record.message.bytes();
            record.message = Message::from_bytes(Bytes::copy_from_slice(&bytes[..bytes.len() - excess]));
        }
        let log = &mut *self.0.lock();
        log.bytes += record.bytes();
        log.records.push_back(record);
        while let Some(oldest) =
            log.records.front().filter(|_| log.records.len() > MAX_RECORDS || log.bytes > MAX_BYTES)
        {
            log.bytes -= oldest.bytes();
            log.records.pop_front();
            log.forgotten += 1;
        }
    }

    /// The records that `is_wanted` accepts, oldest first, and how many records of any kind have been forgotten.
    pub fn find(&self, is_wanted: impl Fn(&PublishRecord) -> bool) -> (Vec<PublishRecord>, u64) {
        let log = self.0.lock();
        (log.records.iter().filter(|record| is_wanted(record)).cloned().collect(), log.forgotten)
    }

    /// For a crash, after which the connections are numbered anew.
    pub fn forget_connections(&self) {
        for record in &mut self.0.lock().records {
            record.connection = None;
        }
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = RecordedPublishes::default();
    }
}
