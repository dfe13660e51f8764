//! Short work that the store's threads pass to the threads that serve connections, so that it is spread over the cores.
//!
//! It waits in a line of its own. However much there is, it takes at most one task for each thread, and those give way
//! to connections.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::sys::clock::Instant;
use crate::sys::failure::Failure;
use crate::sys::sync::{Mutex, RwLock};

/// After working for this long, a task lets the connections have its thread.
const SLICE: Duration = Duration::from_micros(200);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct WaitingWork {
    line: VecDeque<Work>,
    tasks: usize,
}

pub struct Workers {
    runtime: Handle,
    failure: Failure,
    waiting: Mutex<WaitingWork>,
    /// Each piece of work holds this while it runs.
    has_stopped: RwLock<bool>,
}

impl Workers {
    /// Those of the caller's runtime, if it is one with several threads.
    pub(super) fn of_caller(failure: &Failure) -> Option<Arc<Self>> {
        let runtime =
            Handle::try_current().ok().filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)?;
        Some(Arc::new(Self { runtime, failure: failure.clone(), waiting: Mutex::default(), has_stopped: false.into() }))
    }

    pub fn run(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) {
        let mut waiting = self.waiting.lock();
        waiting.line.push_back(Box::new(work));
        if waiting.tasks < self.runtime.metrics().num_workers().min(waiting.line.len()) {
            waiting.tasks += 1;
            drop(waiting);
            self.runtime.spawn(self.failure.guard(self.clone().work_off()));
        }
    }

    async fn work_off(self: Arc<Self>) {
        let mut began = Instant::now();
        while let Some(work) = self.next() {
            if let Some(_running) = self.has_stopped.try_read().filter(|has_stopped| !**has_stopped) {
                work();
            }
            if began.elapsed() >= SLICE {
                tokio::task::yield_now().await;
                began = Instant::now();
            }
        }
    }

    /// If there is none, the task that asks has to end.
    fn next(&self) -> Option<Work> {
        let mut waiting = self.waiting.lock();
        let work = waiting.line.pop_front();
        waiting.tasks -= usize::from(work.is_none());
        work
    }

    /// Returns once no work is running, and none will.
    pub(super) fn stop(&self) {
        *self.has_stopped.write() = true;
    }
}
