//! The answer to a control, for async code and for any other.

use std::fmt::{self, Display};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::JoinHandle;

use crate::manage::admin;
use crate::sys::failure::Failure;
use crate::sys::runtime;

/// Why a test broker did not start, or a control failed.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TestError(String);

/// A test that unwraps it, or returns it, shows this.
impl fmt::Debug for TestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl TestError {
    pub(super) fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    pub(super) fn stopped() -> Self {
        Self::new("the test broker has stopped")
    }
}

/// A control that is under way on the broker's own thread. It is a future for any async runtime.
#[must_use = "the control may not have had its effect until it has been awaited or waited for"]
pub struct Control<T> {
    task: JoinHandle<admin::Result<T>>,
    failure: Failure,
}

impl<T> Control<T> {
    pub(super) fn new(task: JoinHandle<admin::Result<T>>, failure: Failure) -> Self {
        Self { task, failure }
    }

    /// Blocks this thread until the control has ended. In async code, `.await` it instead, so that consumers on the
    /// same thread can run meanwhile.
    pub fn wait(self) -> Result<T, TestError> {
        runtime::park_until(self)
    }
}

impl<T> Future for Control<T> {
    type Output = Result<T, TestError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.task).poll(context).map(|ended| match (ended, self.failure.cause()) {
            (_, Some(cause)) => Err(TestError::new(format_args!("the broker has failed: {cause}"))),
            (Ok(outcome), None) => outcome.map_err(TestError::new),
            (Err(_), None) => Err(TestError::stopped()),
        })
    }
}
