//! Counts of what channels have done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::message::Message;
use crate::sys::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Published,
    Confirmed,
    Returned,
    /// Unroutable, and not mandatory.
    Dropped,
    Delivered,
    DeliveredNoAck,
    Got,
    GotNoAck,
    GotEmpty,
    Redelivered,
    Acked,
}

#[derive(Debug, Default)]
pub struct Traffic([AtomicU64; Count::Acked as usize + 1]);

impl Traffic {
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    /// Adds to a channel's own counts. Only that channel writes them, so this needs no locked instruction.
    #[inline]
    pub fn count(&self, count: Count, more: u64) {
        self.0[count as usize].store(self.get(count) + more, Relaxed);
    }

    /// Adds to counts that several threads may write.
    pub fn add(&self, count: Count, more: u64) {
        self.0[count as usize].fetch_add(more, Relaxed);
    }

    pub fn absorb(&self, other: &Self) {
        for (total, more) in self.0.iter().zip(&other.0) {
            total.fetch_add(more.load(Relaxed), Relaxed);
        }
    }
}

/// The exchange and routing key of a recent publish that reached no queue.
#[derive(Debug, Default)]
pub struct LastUnroutable(Mutex<Option<[Vec<u8>; 2]>>);

impl LastUnroutable {
    /// Skips the message if another thread has the lock, since any recent one will do.
    #[cold]
    pub fn note(&self, message: &Message) {
        let Some(mut last) = self.0.try_lock() else { return };
        let [exchange, key] = last.get_or_insert_default();
        message.exchange().clone_into(exchange);
        message.routing_key().clone_into(key);
    }

    pub fn get(&self) -> Option<[Vec<u8>; 2]> {
        self.0.lock().clone()
    }
}
