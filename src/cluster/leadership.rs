//! A [`Leadership`] is the time for which one broker serves on the leader.
//!
//! A broker's memory runs ahead of what is committed. So once one of its entries may have been lost,
//! the leadership is over for good, even if the same node goes on to lead in the same term.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Member;
use super::forwarding::ForwardedClient;
use super::leader::LeaderState;
use super::member::RETRY_PAUSE;
use super::replicated_log::ReplicatedLog;
use super::thread::start_task_on;
use crate::store::CommitLog;
use crate::sys::clock::sleep;

const MAX_WAITING_CLIENTS: usize = 256;

pub struct Leadership {
    member: Arc<Member>,
    term: u64,
    /// Cancelled once no further commit may succeed.
    lost: CancellationToken,
    _watcher: AbortOnDropHandle<()>,
    _tables: OwnedMutexGuard<()>,
}

impl Member {
    /// Waits until this node leads, and every entry that was ever committed has been handed to its folder.
    pub async fn await_leadership(self: &Arc<Self>) -> Leadership {
        loop {
            let mine = |state: &LeaderState| state.as_ref().is_ok_and(|leader| leader.id == self.id());
            self.resigning.subscribe().wait_for(|count| *count == 0).await.ok();
            let Ok(Ok(leader)) = self.known_leader.subscribe().wait_for(mine).await.map(|state| state.clone()) else {
                continue;
            };
            // Once this is applied, so is anything that an earlier leadership left undecided.
            let settled = tokio::select! {
                written = self.raft.write_blank() => {
                    written.is_ok_and(|written| written.log_id.leader_id.term == leader.term)
                }
                () = self.leader_lost(&leader) => false,
            };
            let tables = self.tables.clone().lock_owned().await;
            if settled && *self.resigning.borrow() == 0 && self.known_leader.borrow().as_ref() == Ok(&leader) {
                let lost = CancellationToken::new();
                let leader_lost = self.leader_lost(&leader);
                let to_cancel = lost.clone();
                let watch = async move {
                    leader_lost.await;
                    to_cancel.cancel();
                };
                let watcher = start_task_on(&Handle::current(), Box::pin(watch));
                return Leadership {
                    member: self.clone(),
                    term: leader.term,
                    lost,
                    _watcher: watcher,
                    _tables: tables,
                };
            }
            drop(tables);
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Leadership {
    /// The log that this leadership's broker commits to.
    pub fn log(&self) -> Box<dyn CommitLog> {
        Box::new(ReplicatedLog::new(self.member.clone(), self.term, self.lost.clone()))
    }

    /// Lets in other nodes' clients, until the receiver is dropped.
    pub fn accept_forwarded_clients(&self) -> mpsc::Receiver<ForwardedClient> {
        let (forwarded_clients, forwarded) = mpsc::channel(MAX_WAITING_CLIENTS);
        self.member.forwarded_clients.send_replace(Some(forwarded_clients));
        forwarded
    }

    /// Completes when the broker should stop: leadership is lost, or is to be handed over.
    pub async fn ended(&self) {
        let mut resigning = self.member.resigning.subscribe();
        tokio::select! {
            () = self.lost.cancelled() => {}
            _ = resigning.wait_for(|count| *count > 0) => {}
        }
    }

    /// Makes the commits under way fail, and all after them.
    pub fn abandon(&self) {
        self.lost.cancel();
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.abandon();
    }
}
