//! Answering other nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendResult};

use super::admission::check_caller;
use super::forwarding::ForwardedClient;
use super::messages::{ConnectionPurpose, Hello, ProbeReply, RaftRequest, RaftResponse};
use super::peer::NodeStream;
use super::types::{Blob, Types};
use super::window::WINDOW_ITEMS;
use super::wire::{self, WORKING_INTERVAL, WireWriter};
use super::{Member, snapshot};
use crate::sys::clock::{sleep, timeout};

/// A follower takes no more entries while this many, or this many bytes of them, are committed and not applied.
const MAX_UNAPPLIED: u64 = WINDOW_ITEMS as u64;
const MAX_UNAPPLIED_BYTES: u64 = 16 << 20;
const CONGESTION_PAUSE: Duration = Duration::from_millis(2);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_hours(1);

/// Sends `response` once it is ready, and returns it. A caller that has hung up is noticed at the next `Working`.
pub(super) async fn send_when_ready(
    stream: &mut WireWriter,
    response: impl Future<Output = io::Result<RaftResponse>>,
) -> io::Result<RaftResponse> {
    let mut response = std::pin::pin!(response);
    loop {
        match timeout(WORKING_INTERVAL, &mut response).await {
            Ok(response) => {
                let response = response?;
                return wire::send(stream, &response).await.map(|()| response);
            }
            Err(_) => wire::send(stream, &RaftResponse::Working).await?,
        }
    }
}

impl Member {
    pub(super) async fn answer(self: Arc<Self>, mut stream: NodeStream, hello: Hello) -> io::Result<()> {
        if let Err(refusal) = check_caller(&hello, self.network.cluster, self.id(), self.disk().format()) {
            wire::refuse(&mut stream, refusal.to_string()).await;
            return Err(io::Error::other(refusal));
        }
        match hello.purpose {
            ConnectionPurpose::Probe => {
                let reply =
                    ProbeReply { cluster: Some(self.network.cluster), address: self.setup.contact.address.clone() };
                wire::welcome(&mut stream).await?;
                wire::send(&mut stream, &reply).await
            }
            ConnectionPurpose::Raft => {
                wire::welcome(&mut stream).await?;
                loop {
                    match RaftRequest::receive(&mut stream, IDLE_TIMEOUT).await? {
                        RaftRequest::Pipeline => return self.answer_pipeline(stream).await,
                        request => send_when_ready(&mut stream, self.respond(request)).await?,
                    };
                }
            }
            ConnectionPurpose::Snapshot(size) => snapshot::receive(&self, stream, size).await,
            ConnectionPurpose::Command(command) => {
                wire::welcome(&mut stream).await?;
                // A member sends its commands straight to the leader. Those of other callers are forwarded.
                let outcome = if hello.to.is_some() {
                    self.execute(command).await
                } else {
                    self.forward_to_leader(command).await
                };
                wire::send(&mut stream, &outcome).await
            }
            ConnectionPurpose::Client(Blob(client_info)) => {
                let Some(forwarded_clients) = self.await_broker().await else {
                    return Err(wire::refuse(&mut stream, "it is not serving clients".into()).await);
                };
                wire::welcome(&mut stream).await?;
                forwarded_clients
                    .send(ForwardedClient::new(stream, client_info, hello.from, &self))
                    .await
                    .map_err(|_| io::ErrorKind::NotConnected.into())
            }
        }
    }

    async fn respond(&self, request: RaftRequest) -> io::Result<RaftResponse> {
        Ok(match request {
            RaftRequest::Append(request) => {
                let request = AppendEntriesRequest::try_from(request)?;
                self.note_leader_contact(&request.vote);
                let appended = async {
                    self.until_room_for(&request).await;
                    self.append(request).await
                };
                self.unless_refused(appended).await?
            }
            RaftRequest::Heartbeat(request) => {
                let request = AppendEntriesRequest::try_from(request)?;
                self.note_leader_contact(&request.vote);
                // Raft may be waiting for a bad disk, which is when the leader most needs this node's stats.
                let appended = timeout(self.setup.timeout / 2, self.append(request)).await.ok().transpose()?;
                RaftResponse::Heartbeat(appended.map(Into::into), self.stats())
            }
            RaftRequest::Vote(request) => {
                RaftResponse::Vote(self.raft.vote(request.into()).await.map_err(io::Error::other)?.into())
            }
            RaftRequest::PreVote(request) => {
                RaftResponse::Vote(self.raft.pre_vote(request.into()).await.map_err(io::Error::other)?.into())
            }
            RaftRequest::Transfer(request) => RaftResponse::Transfer(
                self.raft.handle_transfer_leader(request.into()).await.map_err(io::Error::other)?.into(),
            ),
            RaftRequest::Pipeline => return Err(io::ErrorKind::InvalidData.into()),
        })
    }

    /// The response to an append. It does not wait for a disk that takes no entries.
    pub(super) async fn unless_refused(
        &self,
        appended: impl Future<Output = io::Result<AppendResult<Types>>>,
    ) -> io::Result<RaftResponse> {
        tokio::select! {
            biased;
            () = self.until_entries_are_refused() => Ok(RaftResponse::Refused),
            appended = appended => Ok(RaftResponse::Append(appended?.into())),
        }
    }

    async fn until_entries_are_refused(&self) {
        while self.accepts_entries() {
            sleep(self.setup.tick()).await;
        }
    }

    /// Whether new entries have to wait. This bounds memory, since openraft reads all that is to be applied at once,
    /// and the folder's inbox has no limit of its own.
    pub(super) fn is_behind_on_applying(&self) -> bool {
        let unapplied = self.observe(|metrics| metrics.last_applied.next_index()..metrics.local_committed.next_index());
        unapplied.end > unapplied.start + MAX_UNAPPLIED
            || self.log.weight_of(unapplied) > MAX_UNAPPLIED_BYTES
            || self.setup.replica.is_congested()
    }

    pub(super) async fn until_room_for(&self, request: &AppendEntriesRequest<Types>) {
        while !request.entries.is_empty() && self.is_behind_on_applying() {
            sleep(CONGESTION_PAUSE).await;
        }
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> io::Result<AppendResult<Types>> {
        self.raft.append_entries(request).await.map_err(io::Error::other)
    }
}
