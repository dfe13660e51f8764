//! Long work and long waits on a connection's thread, done so that the other connections carry on.

use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

/// A lock that is not free within this time is waited for [`in_place`].
pub const SHORT_WAIT: Duration = Duration::from_micros(500);

/// Runs `work` on this thread, after handing the thread's other tasks to another.
///
/// A runtime with one thread cannot do that, and there the others wait.
pub fn in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current() {
        Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// As [`in_place`] if the work is `long`. Short work is not worth the hand-over.
#[inline]
pub fn in_place_if<T>(long: bool, work: impl FnOnce() -> T) -> T {
    if long { in_place(work) } else { work() }
}
