//! Where Raft's tasks run: on a thread of their own, so that no client's work can delay a heartbeat or a vote.
//!
//! Nothing on that thread may wait for the disk, or for a lock that is held across a write.

use std::io;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::sys::failure::{self, Failure};
use crate::sys::runtime;

/// Starts `task` on `runtime`, as a task of the caller's node. It is aborted when the handle is dropped.
///
/// The future is boxed so that Tokio's machinery for a task is compiled once for each type of output.
#[track_caller]
pub fn start_task_on<T: Send + 'static>(runtime: &Handle, task: BoxFuture<'static, T>) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(runtime.spawn(failure::guard(task)))
}

pub struct RaftThread {
    pub handle: Handle,
    /// The thread runs for as long as this task of the clients' runtime does. Its own tasks keep the member alive,
    /// so it would otherwise outlast a runtime that is dropped with the broker still running.
    owner: AbortOnDropHandle<()>,
    /// Cancelled once every task, and all their blocking work, has ended.
    ended: CancellationToken,
}

impl RaftThread {
    pub fn start(failure: &Failure) -> io::Result<Self> {
        let stopped = CancellationToken::new();
        let stop = stopped.clone().drop_guard();
        let ended = CancellationToken::new();
        let running = ended.clone().drop_guard();
        let (built, handle) = crate::sys::channel::channel();
        failure.spawn_thread("raft", move || {
            let _running = running;
            let started = built.clone();
            let main = async move {
                started.send(Ok(Handle::current())).ok();
                stopped.cancelled().await;
            };
            if let Err(error) = runtime::run_on_this_thread("raft-blocking", main) {
                built.send(Err(error)).ok();
            }
        })?;
        let handle = handle.recv().map_err(io::Error::other)??;
        let stop_when_dropped = async move {
            let _stop = stop;
            std::future::pending::<()>().await;
        };
        let owner = start_task_on(&Handle::current(), Box::pin(stop_when_dropped));
        Ok(Self { handle, owner, ended })
    }

    /// Ends every task, and waits for their blocking work.
    pub async fn stop(&self) {
        self.owner.abort();
        self.ended.cancelled().await;
    }
}
