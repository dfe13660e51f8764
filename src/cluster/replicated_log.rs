//! Raft as the log that a leader's broker commits to, with several entries in flight.
//!
//! The next entry is taken once this node's disk has synced the last, or the cluster has committed it. So entries are
//! batched as on a single node, however far away the followers are.
//!
//! Either event also shows that Raft has appended the entry. Raft may refuse one write and take the next, so without
//! that proof an entry could be committed without the one before it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Member;
use super::member::RETRY_PAUSE;
use super::types::{Proposal, Term};
use super::window::{SendWindow, WindowSlot};
use crate::store::{CommitLog, CommitReport, Payload, Result, StoreError};
use crate::sys::clock::sleep;
use crate::sys::runtime::block_on;

/// Followers can commit without the leader's disk, but only this far ahead of it.
const MAX_UNSYNCED: usize = 16 << 20;

pub struct ReplicatedLog {
    member: Arc<Member>,
    term: u64,
    /// Cancelled once no further commit may succeed.
    lost: CancellationToken,
    runtime: Handle,
    window: SendWindow,
    /// The window bounds it.
    in_flight: mpsc::UnboundedSender<EntryInFlight>,
}

/// An entry that Raft has appended. Dropping it before it is committed ends the leadership.
struct EntryInFlight {
    is_committed: BoxFuture<'static, bool>,
    report: Option<CommitReport>,
    lost: CancellationToken,
    _slot: WindowSlot,
}

impl Drop for EntryInFlight {
    fn drop(&mut self) {
        if let Some(report) = &self.report {
            self.lost.cancel();
            report.lost();
        }
    }
}

/// Reports the entries' commits in order, until one fails.
async fn report_commits(mut in_flight: mpsc::UnboundedReceiver<EntryInFlight>) {
    while let Some(mut entry) = in_flight.recv().await
        && (&mut entry.is_committed).await
    {
        if let Some(report) = entry.report.take() {
            report.committed();
        }
    }
}

impl ReplicatedLog {
    pub fn new(member: Arc<Member>, term: u64, lost: CancellationToken) -> Self {
        let (in_flight, entries) = mpsc::unbounded_channel();
        let until_lost = lost.clone();
        member.start_task(Box::pin(async move {
            until_lost.run_until_cancelled(report_commits(entries)).await;
        }));
        Self { member, term, lost, runtime: Handle::current(), window: SendWindow::default(), in_flight }
    }

    /// Returns whether the entry is known to be in Raft's log.
    async fn propose(&self, entry: &Payload, report: &CommitReport) -> bool {
        self.member.log.drained_to(MAX_UNSYNCED).await;
        loop {
            let (responder, mut outcome) = ProgressResponder::complete_only();
            let write = self.member.raft.write(Proposal::Operations(entry.clone()));
            if write.with_leader(Term::new(self.term)).responder(responder).await.is_err() {
                return false;
            }
            let outcome = tokio::select! {
                biased;
                outcome = &mut outcome => outcome,
                () = self.member.log.until_synced(self.term, report.ticket()) => {
                    let in_flight = EntryInFlight {
                        is_committed: outcome.map(|outcome| matches!(outcome, Ok(Ok(_)))).boxed(),
                        report: Some(report.clone()),
                        lost: self.lost.clone(),
                        _slot: self.window.occupy(entry.size()),
                    };
                    return self.in_flight.send(in_flight).is_ok() && !self.lost.is_cancelled();
                }
            };
            match outcome {
                Ok(Ok(_)) => {
                    report.committed();
                    return true;
                }
                // Refused before it reached the journal, so it can be offered again.
                Ok(Err(ClientWriteError::ForwardToLeader(to))) if to.reason == ForwardReason::LeaseExpired => {
                    sleep(RETRY_PAUSE).await;
                }
                _ => return false,
            }
        }
    }

    /// Blocks until `work` is done. It fails, and the leadership is over, if that returns false or comes too late.
    fn while_leading(&self, work: impl Future<Output = bool>) -> Result<()> {
        let succeeded = block_on(&self.runtime, async {
            tokio::select! {
                biased;
                () = self.lost.cancelled() => false,
                succeeded = work => succeeded,
            }
        });
        if !succeeded {
            self.lost.cancel();
            return Err(StoreError::Stopped);
        }
        Ok(())
    }
}

impl CommitLog for ReplicatedLog {
    fn commit(&mut self, entry: &Payload, report: &CommitReport) -> Result<()> {
        // What a failed broker holds in memory cannot be trusted, so it ends as a crash would.
        if self.member.disk().failure.has_happened() {
            self.lost.cancel();
        }
        self.while_leading(async {
            let is_appended = self.propose(entry, report).await;
            if is_appended {
                self.window.until_room().await;
            }
            is_appended
        })
    }

    fn flush(&mut self) {
        self.while_leading(self.window.until_empty().map(|()| true)).ok();
    }
}
