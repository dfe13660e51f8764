//! Reads and writes for Raft, repeated until they succeed. openraft stops for good on a storage error.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::store::{RETRY_PAUSE, Replica, Result, StoreError, Watchdog};

/// Its methods block. They give up when the member stops.
#[derive(Clone)]
pub struct Retrying {
    pub replica: Replica,
    stopping: CancellationToken,
    writes: Arc<Watchdog>,
    reads: Arc<Watchdog>,
}

impl Retrying {
    pub fn new(replica: Replica, stopping: CancellationToken) -> Self {
        Self { replica, stopping, writes: Arc::default(), reads: Arc::default() }
    }

    /// For work that is done while no member runs, and that fails at the first error.
    pub fn without_retries(replica: Replica) -> Self {
        let stopping = CancellationToken::new();
        stopping.cancel();
        Self::new(replica, stopping)
    }

    /// Writes about `bytes`. The disk alarm is raised for as long as that fails.
    pub fn write(&self, bytes: usize, write: impl Fn(&Replica) -> Result<()>) -> Result<()> {
        let attempt = || {
            let result = write(&self.replica);
            self.replica.report(&result);
            result
        };
        self.writes.watch(bytes, || self.repeat(attempt))
    }

    /// Reads about `bytes`.
    pub fn read<T>(&self, bytes: usize, read: impl Fn(&Replica) -> Result<T>) -> Result<T> {
        let mut has_failed = false;
        let attempt = || {
            let result = read(&self.replica);
            match &result {
                Err(error) if !has_failed && is_transient(error) => tracing::error!(%error, "a read failed: retrying"),
                Ok(_) if has_failed => tracing::info!("reads succeed again"),
                _ => {}
            }
            has_failed = result.is_err();
            result
        };
        self.reads.watch(bytes, || self.repeat(attempt))
    }

    fn repeat<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(error) if is_transient(&error) && !self.stopping.is_cancelled() => {
                    crate::sys::thread::sleep(RETRY_PAUSE)
                }
                result => return result,
            }
        }
    }

    /// Whether a write is failing, or is late by more than `limit`. This does not block.
    pub fn cannot_write(&self, limit: Duration) -> bool {
        self.replica.journal_is_failing() || self.writes.is_overdue(limit)
    }

    /// Whether a read has failed or hung for longer than `limit`. This does not block.
    pub fn cannot_read(&self, limit: Duration) -> bool {
        self.reads.is_overdue(limit)
    }
}

/// Whether a retry may succeed. Damaged data stays damaged, however often it is read.
fn is_transient(error: &StoreError) -> bool {
    matches!(error, StoreError::Io(_) | StoreError::Lmdb(_) | StoreError::Full)
}
