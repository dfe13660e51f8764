//! Noticing reads and writes that hang. The thread that waits for one cannot report it, so another has to look.

use std::time::Duration;

use slab::Slab;

use crate::sys::clock::Instant;
use crate::sys::sync::Mutex;

/// In bytes a second. A large read or write is not late before a disk this slow would have finished it.
const SLOWEST_DISK: f64 = (8 << 20) as f64;

/// When each read or write under way is due.
#[derive(Default)]
pub struct Watchdog(Mutex<Slab<Instant>>);

impl Watchdog {
    /// Runs `io`, which moves about `bytes`.
    pub fn watch<T>(&self, bytes: usize, io: impl FnOnce() -> T) -> T {
        let due = Instant::now() + Duration::from_secs_f64(bytes as f64 / SLOWEST_DISK);
        let key = self.0.lock().insert(due);
        let outcome = io();
        self.0.lock().remove(key);
        outcome
    }

    /// Whether a read or write under way is late by more than `limit`.
    pub fn is_overdue(&self, limit: Duration) -> bool {
        self.0.lock().iter().any(|(_, due)| due.elapsed() > limit)
    }
}
