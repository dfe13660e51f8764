//! Streaming the tables to a node that the journal cannot catch up, a chunk at a time.
//!
//! The tables are sent as they are now, which may be further on than the snapshot that Raft knows
//! of. The receiver reads how far they have got from the tables themselves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::raft::SnapshotResponse;
use tokio::sync::mpsc;

use super::machine::{Snapshot, Tables, position};
use super::tls::Stream;
use super::types::{Blob, Types, Vote};
use super::wire::{self, STALL};
use super::{Member, blocking};
use crate::store::{Replica, StoreError};

const INSTALL_PATIENCE: Duration = Duration::from_secs(60);

pub async fn send(mut stream: Stream, replica: Replica, vote: Vote) -> io::Result<SnapshotResponse<Types>> {
    let (chunks, mut exported) = mpsc::channel(2);
    let export = blocking(move || replica.export(|chunk| chunks.blocking_send(chunk).map_err(|_| StoreError::Stopped)));
    let transmit = async {
        while let Some(chunk) = exported.recv().await {
            wire::send(&mut stream, &Some(Blob(chunk.into()))).await?;
        }
        Ok(())
    };
    tokio::try_join!(async { export.await.map_err(io::Error::other) }, transmit)?;
    wire::send(&mut stream, &None::<Blob>).await?;
    wire::send(&mut stream, &vote).await?;
    wire::receive(&mut stream, INSTALL_PATIENCE).await
}

pub async fn receive(member: &Member, mut stream: Stream) -> io::Result<()> {
    let (turn, replica) = (member.receiving.clone().lock_owned().await, member.setup.replica.clone());
    let import = Arc::new(blocking(move || replica.import()).await.map_err(io::Error::other)?);
    wire::welcome(&mut stream).await?;
    while let Some(Blob(chunk)) = wire::receive(&mut stream, STALL).await? {
        let import = import.clone();
        blocking(move || import.add(&chunk)).await.map_err(io::Error::other)?;
    }
    let vote: Vote = wire::receive(&mut stream, STALL).await?;
    let meta = import.progress().and_then(|progress| position(&progress)).map_err(io::Error::other)?;
    if meta.last_log_id.is_none_or(|last| last.leader_id.term > vote.leader_id.term) {
        return Err(io::Error::other("the snapshot's sender has been deposed"));
    }
    let installed =
        member.raft.install_full_snapshot(vote, Snapshot { meta, snapshot: Tables::Received(import, turn) });
    wire::send(&mut stream, &installed.await.map_err(io::Error::other)?).await
}
