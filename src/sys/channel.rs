//! Unbounded channels to a thread that blocks on them. Async code uses Tokio's.

use std::time::Duration;

#[cfg(feature = "simulator")]
pub use super::simulated::channel::{Receiver, Sender, channel};
pub use std::sync::mpsc::RecvTimeoutError;
#[cfg(not(feature = "simulator"))]
pub use std::sync::mpsc::{Receiver, Sender, channel};

use super::clock::Instant;
use super::heap;

/// After this long without a request, a thread gives its free memory back.
const IDLE_TIME: Duration = Duration::from_millis(250);

/// Waits for a thread's next request until `due`. With nothing due, a thread that stays idle trims its heap.
pub fn next_request<T>(requests: &Receiver<T>, due: Option<Instant>) -> Result<T, RecvTimeoutError> {
    match requests.recv_timeout(due.map_or(IDLE_TIME, |due| due - Instant::now())) {
        Err(RecvTimeoutError::Timeout) if due.is_none() => {
            heap::trim();
            Ok(requests.recv()?)
        }
        request => request,
    }
}
