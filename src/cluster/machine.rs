//! The tables as Raft's state machine.
//!
//! Applying an entry only hands it to the folder. The tables know the index that they have folded;
//! its term and the members are in a membership mark, a record that is written whenever either changes.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::sync::Mutex;

use super::blocking;
use super::retry::Retrying;
use super::snapshot::IncomingSnapshot;
use super::types::{LogId, Members, Position, Proposal, RaftEntry, Types, log_id};
use crate::store::{FoldProgress, Replica, Result, StoreError};

/// Held by a broker while it reads the tables, which must then show no other leader's entries.
pub type TablesLock = Arc<Mutex<()>>;

/// A snapshot is the tables themselves, copied only when they are sent.
pub enum SnapshotTables {
    /// This node's own tables. Only openraft's suite of storage tests installs them, into a second store.
    Live {
        #[cfg(test)]
        source: Replica,
    },
    /// Tables that the leader has sent.
    Received(Arc<IncomingSnapshot>),
}

pub type Snapshot = SnapshotOf<Types, SnapshotTables>;

pub fn position(progress: &FoldProgress) -> Result<Position> {
    let Some((_, membership_mark)) = progress.membership_marks.last() else { return Ok(Position::default()) };
    let damaged = |error| StoreError::Damaged(format!("the list of cluster members does not decode: {error}"));
    let (term, last_membership) = serde_json::from_slice(membership_mark).map_err(damaged)?;
    Ok(Position { last_log_id: Some(log_id(term, progress.folded - 1)), last_membership })
}

#[derive(Clone)]
pub struct Machine {
    disk: Retrying,
    applied: Position,
    in_use: TablesLock,
}

impl Machine {
    /// This blocks.
    pub fn open(disk: Retrying, in_use: TablesLock) -> Result<Self> {
        disk.replica.fold_now()?;
        Ok(Self { applied: position(&disk.replica.progress()?)?, disk, in_use })
    }

    fn begins_term(&self, entry: &RaftEntry) -> bool {
        self.applied.last_log_id.is_none_or(|last| last.leader_id != entry.log_id.leader_id)
    }

    fn needs_membership_mark(&self, entry: &RaftEntry) -> bool {
        self.begins_term(entry) || matches!(entry.payload, EntryPayload::Membership(_))
    }

    /// An entry that needs a membership mark comes with the `progress` of the tables, whose older marks it drops.
    pub fn apply_one(&mut self, entry: RaftEntry, progress: Option<FoldProgress>) {
        let index = entry.log_id.index + 1;
        let operations = match entry.payload {
            EntryPayload::Normal(Proposal::Operations(operations)) => Some(operations),
            EntryPayload::Normal(Proposal::Format(format)) => {
                self.disk.replica.disk().use_format(format);
                None
            }
            EntryPayload::Blank => None,
            EntryPayload::Membership(members) => {
                self.applied.last_membership = Members::new(Some(entry.log_id), members);
                None
            }
        };
        if let Some(progress) = progress {
            let membership_mark = serde_json::to_vec(&(entry.log_id.leader_id.term, &self.applied.last_membership));
            let older = progress.membership_marks.into_iter().rev().skip(1).map(|(index, _)| index);
            self.disk.replica.mark(index, &membership_mark.expect("members are keyed by numbers"), older);
        }
        self.disk.replica.fold(index, operations);
        self.applied.last_log_id = Some(entry.log_id);
    }

    async fn progress(&self) -> io::Result<FoldProgress> {
        let disk = self.disk.clone();
        blocking(move || disk.read(0, Replica::progress)).await.map_err(io::Error::other)
    }

    async fn snapshot(&self) -> io::Result<Snapshot> {
        let meta = position(&self.progress().await?).map_err(io::Error::other)?;
        let snapshot = SnapshotTables::Live {
            #[cfg(test)]
            source: self.disk.replica.clone(),
        };
        Ok(Snapshot { meta, snapshot })
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotTables;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let replica = self.disk.replica.clone();
        // If the fold fails, the snapshot is only older: the folder raises the alarm and retries.
        blocking(move || replica.fold_now()).await.ok();
        self.snapshot().await
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotTables;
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
            let progress = if self.needs_membership_mark(&entry) { Some(self.progress().await?) } else { None };
            self.apply_one(entry, progress);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, position: &Position, tables: SnapshotTables) -> io::Result<()> {
        let _no_broker = self.in_use.lock().await;
        let disk = self.disk.clone();
        let installed = blocking(move || match &tables {
            SnapshotTables::Received(incoming) => disk.write(0, |replica| replica.install(incoming.import())),
            #[cfg(not(test))]
            SnapshotTables::Live {} => {
                Err(io::Error::other("only a snapshot from another node can be installed").into())
            }
            #[cfg(test)]
            SnapshotTables::Live { source } => {
                let import = disk.replica.import()?;
                source.export(|chunk| import.add(&chunk))?;
                disk.replica.install(&import)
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
