//! Where Raft's tasks run: on a thread of their own, so that no client's work can delay a heartbeat or a vote.
//!
//! Nothing on that thread may wait for the disk, or for a lock that is held across a write.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use openraft::AsyncRuntime;
use openraft::impls::TokioRuntime;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use crate::sys::clock::{self, Instant};
use crate::sys::failure::{self, Failure};
use crate::sys::{random, runtime};

pub struct RaftThread {
    pub handle: Handle,
    /// The thread runs for as long as this task of the clients' runtime does. Its own tasks keep the member alive,
    /// so it would otherwise outlast a runtime that is dropped with the broker still running.
    owner: AbortHandle,
    /// Closed once every task, and all their blocking work, has ended.
    ended: watch::Receiver<()>,
}

impl RaftThread {
    pub fn start(failure: &Failure) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel::<()>();
        let (running, ended) = watch::channel(());
        let (built, handle) = crate::sys::channel::channel();
        failure.spawn_thread("raft", move || {
            let _running = running;
            let started = built.clone();
            let main = async move {
                started.send(Ok(Handle::current())).ok();
                stopped.await.ok();
            };
            if let Err(error) = runtime::run_on_this_thread("raft-blocking", main) {
                built.send(Err(error)).ok();
            }
        })?;
        let handle = handle.recv().map_err(io::Error::other)??;
        let owner = failure::spawn(async move {
            let _stop = stop;
            std::future::pending::<()>().await;
        });
        Ok(Self { handle, owner: owner.abort_handle(), ended })
    }

    /// Ends every task, and waits for their blocking work.
    pub async fn stop(&self) {
        self.owner.abort();
        self.ended.clone().changed().await.ok();
    }
}

impl Drop for RaftThread {
    fn drop(&mut self) {
        self.owner.abort();
    }
}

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
