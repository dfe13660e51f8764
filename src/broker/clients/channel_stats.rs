//! The figures of one channel. Only its own session writes them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::services::Traffic;

#[derive(Clone, Copy, Debug)]
pub enum Gauge {
    Consumers,
    Unacked,
    Unconfirmed,
    UncommittedMessages,
    UncommittedAcks,
    Prefetch,
    GlobalPrefetch,
    /// These two are 0 or 1.
    Confirming,
    Transactional,
}

#[derive(Debug, Default)]
pub struct ChannelStats {
    pub traffic: Traffic,
    gauges: [AtomicU64; Gauge::Transactional as usize + 1],
}

impl ChannelStats {
    pub fn get(&self, gauge: Gauge) -> u64 {
        self.gauges[gauge as usize].load(Relaxed)
    }

    #[inline]
    pub fn set(&self, gauge: Gauge, value: u64) {
        self.gauges[gauge as usize].store(value, Relaxed);
    }
}
