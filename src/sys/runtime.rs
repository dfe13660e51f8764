//! Where blocking threads and Tokio's runtimes meet.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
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

/// Blocks any thread, in a runtime or not, until other threads have finished `work`.
pub fn park_until<F: Future>(work: F) -> F::Output {
    struct Unparker(std::thread::Thread);
    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unparker(std::thread::current())).into();
    // In a Tokio task that has used up its budget, the work would otherwise stay pending until the task had yielded.
    let mut work = std::pin::pin!(tokio::task::coop::unconstrained(work));
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

pub(super) fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    if_simulated!(host => host.spawn_blocking(work));
    tokio::task::spawn_blocking(work)
}
