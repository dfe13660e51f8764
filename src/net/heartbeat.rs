//! Heartbeats: sending one when the line is quiet, and noticing a client that has fallen silent.

use std::time::Duration;

use crate::sys::clock::Instant;

/// The clock ticks twice an interval. A client is given up after two whole intervals of silence.
const SILENT_TICKS: u8 = 4;

pub struct Heartbeat {
    tick: Duration,
    next: Instant,
    pub sent: bool,
    pub heard: bool,
    silent_ticks: u8,
}

pub enum HeartbeatAction {
    Nothing,
    Send,
    Missed,
}

impl Heartbeat {
    /// `None` for an interval of 0.
    pub fn new(seconds: u16, now: Instant) -> Option<Self> {
        let tick = Duration::from_secs(seconds.into()) / 2;
        (seconds > 0).then_some(Self { tick, next: now + tick, sent: false, heard: false, silent_ticks: 0 })
    }

    pub fn deadline(&self) -> Instant {
        self.next
    }

    /// `listening` is false while the broker is not reading, when silence means nothing.
    #[inline]
    pub fn check(&mut self, now: Instant, listening: bool) -> HeartbeatAction {
        if now < self.next {
            return HeartbeatAction::Nothing;
        }
        self.next = now + self.tick;
        self.silent_ticks = if std::mem::take(&mut self.heard) || !listening { 0 } else { self.silent_ticks + 1 };
        match std::mem::take(&mut self.sent) {
            _ if self.silent_ticks >= SILENT_TICKS => HeartbeatAction::Missed,
            true => HeartbeatAction::Nothing,
            false => HeartbeatAction::Send,
        }
    }
}
