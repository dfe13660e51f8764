//! Where blocking threads and Tokio's runtimes meet.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

/// What an idle blocking thread has allocated goes back to the system only once it has ended.
const BLOCKING_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Runs `main` on a new runtime that has only this thread. Afterwards it ends the runtime's other tasks, and waits
/// for their blocking work, whose threads are called `blocking_name`.
pub fn run_on_this_thread(blocking_name: &str, main: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    if_simulated!(host => host.run_runtime(main));
    let mut builder = Builder::new_current_thread();
    builder.enable_all().thread_name(blocking_name).thread_keep_alive(BLOCKING_KEEP_ALIVE);
    builder.build()?.block_on(main);
    Ok(())
}

/// Blocks this thread, which must not be one of a runtime's workers, until `work` is done.
pub fn block_on<F: Future>(runtime: &Handle, work: F) -> F::Output {
    if_simulated!(host => host.scheduler().block_on(runtime, work));
    runtime.block_on(work)
}

pub(super) fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    if_simulated!(host => host.spawn_blocking(work));
    tokio::task::spawn_blocking(work)
}
