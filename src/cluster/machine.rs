//! The tables as Raft's state machine.
//!
//! Applying an entry only hands it to the folder. The tables know the index that they have folded;
//! its term and the members are in a landmark, written whenever either changes.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::types::{Blob, Entry, LogId, Members, Position, Types, log_id};
use super::{blocking, persevere};
use crate::store::{Import, Progress, Replica, Result, StoreError};

/// Held by a broker while it reads the tables, which must then show no other leader's entries.
pub type TablesLock = Arc<Mutex<()>>;

/// A snapshot is the tables themselves, copied only when they are sent.
pub enum Tables {
    Live(Replica),
    /// With the right to the one place where tables are received.
    Received(Arc<Import>, #[allow(dead_code, reason = "held until the import is gone")] OwnedMutexGuard<()>),
}

pub type Snapshot = SnapshotOf<Types, Tables>;

pub fn position(progress: &Progress) -> Result<Position> {
    let Some((_, landmark)) = progress.landmarks.last() else { return Ok(Position::default()) };
    let damaged = |error| StoreError::Damaged(format!("the list of cluster members does not decode: {error}"));
    let (term, last_membership) = serde_json::from_slice(landmark).map_err(damaged)?;
    Ok(Position { last_log_id: Some(log_id(term, progress.folded - 1)), last_membership })
}

#[derive(Clone)]
pub struct Machine {
    replica: Replica,
    applied: Position,
    in_use: TablesLock,
    stopping: watch::Receiver<bool>,
}

impl Machine {
    /// This blocks.
    pub fn open(replica: Replica, in_use: TablesLock, stopping: watch::Receiver<bool>) -> Result<Self> {
        replica.0.fold_now()?;
        Ok(Self { applied: position(&replica.progress()?)?, replica, in_use, stopping })
    }

    fn begins_term(&self, entry: &Entry) -> bool {
        self.applied.last_log_id.is_none_or(|last| last.leader_id != entry.log_id.leader_id)
    }

    pub fn apply_one(&mut self, entry: Entry) -> Result<()> {
        let (index, mut changed) = (entry.log_id.index + 1, self.begins_term(&entry));
        let operations = match entry.payload {
            EntryPayload::Normal(Blob(operations)) => Some(operations),
            EntryPayload::Blank => None,
            EntryPayload::Membership(members) => {
                (self.applied.last_membership, changed) = (Members::new(Some(entry.log_id), members), true);
                None
            }
        };
        if changed {
            let landmark = serde_json::to_vec(&(entry.log_id.leader_id.term, &self.applied.last_membership));
            let older = self.replica.progress()?.landmarks.into_iter().rev().skip(1).map(|(index, _)| index);
            self.replica.mark(index, &landmark.expect("members are keyed by numbers"), older);
        }
        self.replica.fold(index, operations);
        self.applied.last_log_id = Some(entry.log_id);
        Ok(())
    }

    async fn snapshot(&self) -> io::Result<Snapshot> {
        let replica = self.replica.clone();
        let read =
            blocking(move || Ok(Snapshot { meta: position(&replica.progress()?)?, snapshot: Tables::Live(replica) }));
        read.await.map_err(io::Error::other)
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Tables;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let replica = self.replica.clone();
        // If the fold fails, the snapshot is only older: the folder raises the alarm and retries.
        blocking(move || replica.0.fold_now()).await.ok();
        self.snapshot().await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Tables;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Members)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            if self.begins_term(&entry) {
                drop(self.in_use.lock().await);
            }
            self.apply_one(entry).map_err(io::Error::other)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, position: &Position, tables: Tables) -> io::Result<()> {
        let (_no_broker, replica, stopping) = (self.in_use.lock().await, self.replica.clone(), self.stopping.clone());
        let installed = blocking(move || match &tables {
            Tables::Received(import, _) => persevere(&replica, &stopping, &mut || replica.install(import)),
            Tables::Live(source) => {
                let import = replica.import()?;
                source.export(|chunk| import.add(&chunk))?;
                replica.install(&import)
            }
        });
        installed.await.map_err(io::Error::other)?;
        tracing::info!(entries = position.last_log_id.next_index(), "installed a snapshot of the leader's data");
        self.applied = position.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
