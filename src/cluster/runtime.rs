//! The async runtime, the clock and the randomness that openraft is given.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::AsyncRuntime;
use openraft::impls::TokioRuntime;

use crate::sys::clock::{self, Instant};
use crate::sys::failure;
use crate::sys::random;

impl openraft::Instant for Instant {
    fn now() -> Self {
        Self::now()
    }

    fn checked_add(&self, span: Duration) -> Option<Self> {
        Self::checked_add(*self, span)
    }

    fn checked_sub(&self, span: Duration) -> Option<Self> {
        Self::checked_sub(*self, span)
    }
}

/// Where openraft gets its election timeouts from.
pub struct SystemRandom;

impl rand_core::TryRng for SystemRandom {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(random::number() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(random::number())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill_with(|| random::number() as u8);
        Ok(())
    }
}

/// Tokio as openraft uses it, but with the time and randomness of [`crate::sys`], and with tasks whose panic fails
/// the node. openraft itself notices only a panic of its core.
#[derive(Debug)]
pub struct NodeRuntime(TokioRuntime);

impl AsyncRuntime for NodeRuntime {
    type JoinError = <TokioRuntime as AsyncRuntime>::JoinError;
    type JoinHandle<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::JoinHandle<T>;
    type Sleep = clock::Sleep;
    type Instant = Instant;
    type TimeoutError = clock::TimedOut;
    type Timeout<R, T: Future<Output = R> + Send> = clock::Timeout<T>;
    type ThreadLocalRng = SystemRandom;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(task: T) -> Self::JoinHandle<T::Output> {
        // With a box, Tokio's machinery for a task is compiled for each type of output, and not for each future.
        let task: BoxFuture<'static, T::Output> = Box::pin(task);
        failure::spawn(task)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        clock::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        clock::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, work: F) -> Self::Timeout<R, F> {
        clock::timeout(duration, work)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, work: F) -> Self::Timeout<R, F> {
        clock::timeout_at(deadline, work)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        TokioRuntime::is_panic(error)
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        SystemRandom
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, work: F) -> T {
        self.0.block_on(work)
    }
}
