//! Taking a backup of a running broker.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::sync::mpsc;

use super::{Admin, Error, Result};
use crate::store::Backup;
use crate::sys::failure::{spawn, spawn_blocking};

const CHUNK_SIZE: u64 = 256 << 10;
/// A backup that nobody reads is given up after this long, since the data grows while one is open.
const READER_TIMEOUT: Duration = Duration::from_secs(60);

impl Admin {
    /// About how many bytes a backup of everything confirmed so far has, and those bytes.
    pub async fn backup(&self) -> Result<(u64, impl Stream<Item = io::Result<Bytes>> + use<>)> {
        self.require_administrator()?;
        let disk = self.broker().store().disk().clone();
        if !disk.is_durable() {
            return Err(Error::invalid("this broker keeps nothing, so there is nothing to back up"));
        }
        let begun = spawn_blocking(move || disk.backup()).await?;
        let backup = begun.map_err(|error| Error::Internal(format!("cannot begin a backup: {error}")))?;
        self.audit_read("take a backup", &[]);
        let size = backup.size;
        let (sender, receiver) = mpsc::channel(2);
        let copying = spawn(send_chunks(backup, sender));
        // The stream ends in an error unless all of it was sent.
        let chunks =
            stream::try_unfold((receiver, copying), async |(mut receiver, copying)| match receiver.recv().await {
                Some(chunk) => Ok(Some((chunk, (receiver, copying)))),
                None => copying.await?.map(|()| None),
            });
        Ok((size, chunks))
    }
}

/// Gives the backup back, since it is moved to another thread for each read.
fn read_chunk(mut backup: Backup) -> io::Result<(Vec<u8>, Backup)> {
    let mut chunk = Vec::with_capacity(CHUNK_SIZE as usize);
    backup.by_ref().take(CHUNK_SIZE).read_to_end(&mut chunk)?;
    Ok((chunk, backup))
}

async fn send_chunks(mut backup: Backup, sender: mpsc::Sender<Bytes>) -> io::Result<()> {
    loop {
        let (chunk, rest) = spawn_blocking(move || read_chunk(backup)).await??;
        if chunk.is_empty() {
            return Ok(());
        }
        sender.send_timeout(chunk.into(), READER_TIMEOUT).await.map_err(io::Error::other)?;
        backup = rest;
    }
}
