//! Short work that the store's threads pass to the threads that serve connections, so that it is spread over the cores.

use std::sync::Arc;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::sys::failure::Failure;
use crate::sys::sync::RwLock;

pub struct Workers {
    runtime: Handle,
    failure: Failure,
    /// Each piece of work holds this while it runs.
    has_stopped: Arc<RwLock<bool>>,
}

impl Workers {
    /// Those of the caller's runtime, if it is one with several threads.
    pub(super) fn of_caller(failure: &Failure) -> Option<Self> {
        let runtime =
            Handle::try_current().ok().filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)?;
        Some(Self { runtime, failure: failure.clone(), has_stopped: Arc::default() })
    }

    pub fn run(&self, work: impl FnOnce() + Send + 'static) {
        let has_stopped = self.has_stopped.clone();
        self.runtime.spawn(self.failure.guard(async move {
            if let Some(_running) = has_stopped.try_read().filter(|has_stopped| !**has_stopped) {
                work();
            }
        }));
    }

    /// Returns once no work is running, and none will.
    pub(super) fn stop(&self) {
        *self.has_stopped.write() = true;
    }
}
