//! Streaming the tables to a node that the journal cannot catch up, a chunk at a time.
//!
//! The tables are sent as they are now, which may be further on than the snapshot that Raft knows
//! of. The receiver reads how far they have got from the tables themselves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, mpsc};

use super::machine::{Snapshot, SnapshotTables, position};
use super::messages::{SnapshotPart, WireVote};
use super::peer::NodeStream;
use super::types::{Types, Vote};
use super::wire::{self, STALL_TIMEOUT};
use super::{Member, blocking};
use crate::store::{Import, Replica, StoreError};
use crate::sys::failure;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Tables that are being received, and the lock that allows only one such import at a time.
pub struct IncomingSnapshot(Option<(Import, OwnedMutexGuard<()>)>);

impl IncomingSnapshot {
    pub fn import(&self) -> &Import {
        &self.0.as_ref().expect("only the drop takes it").0
    }
}

impl Drop for IncomingSnapshot {
    /// Removing a large file takes a while, and Raft's thread may be the last to let go of it.
    fn drop(&mut self) {
        let parts = self.0.take();
        if Handle::try_current().is_ok() {
            drop(failure::spawn_blocking(move || drop(parts)));
        }
    }
}

pub async fn send(mut stream: NodeStream, replica: Replica, vote: Vote) -> io::Result<SnapshotResponse<Types>> {
    let (chunks, mut exported) = mpsc::channel(2);
    let runtime = Handle::current();
    let pass_on =
        move |chunk| crate::sys::runtime::block_on(&runtime, chunks.send(chunk)).map_err(|_| StoreError::Stopped);
    let export = blocking(move || replica.export(pass_on));
    let transmit = async {
        while let Some(chunk) = exported.recv().await {
            wire::send_with(&mut stream, &SnapshotPart::Chunk, vec![chunk.into()]).await?;
        }
        Ok(())
    };
    tokio::try_join!(async { export.await.map_err(io::Error::other) }, transmit)?;
    wire::send(&mut stream, &SnapshotPart::End(vote.into())).await?;
    let vote: WireVote = wire::receive(&mut stream, INSTALL_TIMEOUT).await?;
    Ok(SnapshotResponse { vote: vote.into() })
}

/// `size` is about how many bytes the tables take.
pub async fn receive(member: &Member, mut stream: NodeStream, size: u64) -> io::Result<()> {
    let incoming = match begin(member, size).await {
        Ok(incoming) => Arc::new(incoming),
        Err(reason) => return Err(wire::refuse(&mut stream, reason).await),
    };
    wire::welcome(&mut stream).await?;
    let vote = loop {
        if let SnapshotPart::End(vote) = wire::receive(&mut stream, STALL_TIMEOUT).await? {
            break Vote::from(vote);
        }
        let chunk = wire::receive_attachment(&mut stream).await?;
        let incoming = incoming.clone();
        blocking(move || incoming.import().add(&chunk)).await.map_err(io::Error::other)?;
    };
    let whole = incoming.clone();
    let disk = member.disk().clone();
    let inspect = move || {
        let progress = whole.import().progress()?;
        // The tables hold only what is committed, so their format is in force.
        disk.mark_format(progress.format)?;
        disk.use_format(progress.format);
        position(&progress)
    };
    let meta = blocking(inspect).await.map_err(io::Error::other)?;
    if meta.last_log_id.is_none_or(|last| last.leader_id.term > vote.leader_id.term) {
        return Err(io::Error::other("the snapshot's sender is no longer the leader"));
    }
    let installed =
        member.raft.install_full_snapshot(vote, Snapshot { meta, snapshot: SnapshotTables::Received(incoming) });
    wire::send(&mut stream, &WireVote::from(installed.await.map_err(io::Error::other)?.vote)).await
}

/// The error is the reason for the sender, which tries again soon.
async fn begin(member: &Member, size: u64) -> Result<IncomingSnapshot, String> {
    let permit = member.receiving.clone().try_lock_owned().map_err(|_| "it is still busy with an earlier snapshot")?;
    let free = member.gauges.lock().disk_free;
    if member.cannot_write_journal() {
        return Err("its disk is failing".into());
    } else if free < size {
        return Err(format!("its disk has {free} bytes free, and the snapshot takes {size}"));
    }
    let replica = member.setup.replica.clone();
    blocking(move || Ok(IncomingSnapshot(Some((replica.import()?, permit))))).await.map_err(|error| error.to_string())
}
