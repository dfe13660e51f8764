//! Faults that a node cannot go on after: a panic, or a part that has stopped for good.
//!
//! Every thread and task of a node is started through this module, which reports a panic to the node's
//! [`Failure`]. The server watches that, and stops the node. Nothing here is process-wide, so the other
//! brokers that a program embeds carry on.

#[cfg(test)]
mod tests;

use std::any::Any;
use std::fmt::Display;
use std::io;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinHandle};

use super::thread::{self, Thread};

tokio::task_local! {
    /// The node that the running thread or task belongs to.
    static CURRENT: Failure;
}

/// Why a node has to stop, once it has to. Its clones share the cause.
#[derive(Clone, Default)]
pub struct Failure(watch::Sender<Option<Arc<str>>>);

impl Failure {
    /// That of the node which the caller runs for. Outside any node, it is one that nobody watches.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Has the node stop. Only the first cause is kept, since the later ones follow from it.
    pub fn report(&self, cause: impl Display) {
        let cause: Arc<str> = cause.to_string().into();
        let is_first = self.0.send_if_modified(|first| {
            let is_first = first.is_none();
            first.get_or_insert_with(|| cause.clone());
            is_first
        });
        if is_first {
            tracing::error!(%cause, "this node has failed, and stops");
        }
    }

    pub fn cause(&self) -> Option<Arc<str>> {
        self.0.borrow().clone()
    }

    pub fn has_happened(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Waits for the cause.
    pub async fn wait(&self) -> Arc<str> {
        self.0.subscribe().wait_for(Option::is_some).await.ok();
        self.cause().expect("the wait ends only with a cause, as the sender is alive")
    }

    /// Runs `work` for this node, and reports its panic. `what` names it in the report.
    pub fn catch<T>(&self, what: impl Display, work: impl FnOnce() -> T) -> thread::Result<T> {
        let mut work = Some(work);
        let mut output = None;
        self.catch_erased(&what, &mut || output = work.take().map(|work| work()))?;
        Ok(output.expect("the work has run to its end"))
    }

    /// This is compiled once, however many kinds of work there are.
    fn catch_erased(&self, what: &dyn Display, work: &mut dyn FnMut()) -> thread::Result<()> {
        // Whatever a panic leaves half done is not used again, as the node stops.
        let outcome = CURRENT.sync_scope(self.clone(), || panic::catch_unwind(AssertUnwindSafe(work)));
        outcome.inspect_err(|panic| self.report_panic(what, &**panic))
    }

    /// Starts a thread of this node.
    pub fn spawn_thread<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Thread<T>> {
        let failure = self.clone();
        let guarded = move || resume(failure.catch(format_args!("the thread {name:?}"), work));
        Thread::spawn(name, guarded)
    }

    /// Makes `task` one of this node. Its panic is reported, and then goes on to whoever joins it.
    #[track_caller]
    pub fn guard<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let origin = Location::caller();
        // An async block would hold room for `task` twice, which every idle connection would pay for.
        let guarded = AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            let report = |panic: &_| Self::current().report_panic(format_args!("the task from {origin}"), panic);
            resume(outcome.inspect_err(|panic| report(&**panic)))
        });
        CURRENT.scope(self.clone(), guarded)
    }

    fn report_panic(&self, what: impl Display, panic: &(dyn Any + Send)) {
        let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        self.report(format_args!("{what} panicked: {}", message.unwrap_or("it gave no message")));
    }
}

fn resume<T>(outcome: thread::Result<T>) -> T {
    outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// Makes `task` one of the caller's node, as for a `JoinSet`.
#[track_caller]
pub fn guard<F: Future>(task: F) -> impl Future<Output = F::Output> + use<F> {
    Failure::current().guard(task)
}

/// Tokio's `spawn`, for a task of the caller's node.
#[track_caller]
pub fn spawn<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    tokio::spawn(guard(task))
}

/// Tokio's `spawn_blocking`, for work of the caller's node. The work begins at once, and is not cancelled.
#[track_caller]
pub fn spawn_blocking<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    work: W,
) -> impl Future<Output = Result<T, JoinError>> + Unpin + use<T, W> {
    // With the types erased, Tokio's machinery for a task is compiled once instead of for every caller.
    let erased = spawn_blocking_erased(Box::new(move || Box::new(work())));
    erased.map(|output| Ok(*output?.downcast().expect("the output is that of the work")))
}

type AnyOutput = Box<dyn Any + Send>;

#[track_caller]
fn spawn_blocking_erased(work: Box<dyn FnOnce() -> AnyOutput + Send>) -> JoinHandle<AnyOutput> {
    let failure = Failure::current();
    let origin = Location::caller();
    super::runtime::spawn_blocking(move || resume(failure.catch(format_args!("the blocking work from {origin}"), work)))
}
