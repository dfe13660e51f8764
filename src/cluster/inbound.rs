//! Answering other nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::raft::AppendEntriesRequest;

use super::leadership::ForwardedClient;
use super::tls::NodeStream;
use super::types::Types;
use super::wire::{self, Appended, Hello, ProbeReply, Purpose, Request, Response, WORKING_INTERVAL};
use super::{Member, snapshot};
use crate::sys::clock::{sleep, timeout};

/// A follower takes no more entries while this many, or this many bytes of them, are committed and not applied.
const MAX_UNAPPLIED: u64 = 8;
const MAX_UNAPPLIED_BYTES: u64 = 16 << 20;
const CONGESTION_PAUSE: Duration = Duration::from_millis(2);

impl Member {
    pub(super) async fn answer(self: Arc<Self>, mut stream: NodeStream, hello: Hello) -> io::Result<()> {
        let meant_for_me = match hello.to {
            Some(to) => to == (self.network.cluster, self.id()),
            None => matches!(hello.purpose, Purpose::Probe | Purpose::Command(_)),
        };
        if !meant_for_me {
            let reason = "another node is at that address now, or this one has been reset";
            return Err(wire::refuse(&mut stream, reason.into()).await);
        }
        match hello.purpose {
            Purpose::Probe => {
                let reply =
                    ProbeReply { cluster: Some(self.network.cluster), address: self.setup.contact.address.clone() };
                wire::welcome(&mut stream).await?;
                wire::send(&mut stream, &reply).await
            }
            Purpose::Raft => {
                wire::welcome(&mut stream).await?;
                loop {
                    self.answer_request(&mut stream).await?;
                }
            }
            Purpose::Snapshot(size) => snapshot::receive(&self, stream, size).await,
            Purpose::Command(command) => {
                wire::welcome(&mut stream).await?;
                // A member has looked for the leader itself. For anyone else, this node does.
                let outcome =
                    if hello.to.is_some() { self.carry_out(command).await } else { self.take_to_leader(command).await };
                wire::send(&mut stream, &outcome).await
            }
            Purpose::Client(note) => {
                let Some(forwarded_clients) = self.await_broker().await else {
                    return Err(wire::refuse(&mut stream, "it is not serving clients".into()).await);
                };
                wire::welcome(&mut stream).await?;
                forwarded_clients
                    .send(ForwardedClient::new(stream, note.0, hello.from, &self))
                    .await
                    .map_err(|_| io::ErrorKind::NotConnected.into())
            }
        }
    }

    /// A caller that has hung up is noticed at the next `Working`, and its request is dropped.
    async fn answer_request(&self, stream: &mut NodeStream) -> io::Result<()> {
        let request = Request::receive(stream, Duration::from_hours(1)).await?;
        let mut response = std::pin::pin!(self.respond(request));
        loop {
            match timeout(WORKING_INTERVAL, &mut response).await {
                Ok(response) => return wire::send(stream, &response?).await,
                Err(_) => wire::send(stream, &Response::Working).await?,
            }
        }
    }

    async fn respond(&self, request: Request) -> io::Result<Response> {
        Ok(match request {
            Request::Append(request) => {
                self.hear(&request.vote);
                tokio::select! {
                    biased;
                    () = self.until_entries_are_refused() => Response::Refused,
                    appended = self.append_when_applied(request) => Response::Append(appended?),
                }
            }
            Request::Heartbeat(request) => {
                self.hear(&request.vote);
                // Raft may be waiting for a bad disk, which is when the leader most needs the vitals.
                let appended = timeout(self.setup.timeout / 2, self.append(request)).await.ok().transpose()?;
                Response::Heartbeat(appended, self.stats())
            }
            Request::Vote(request) => Response::Vote(self.raft.vote(request).await.map_err(io::Error::other)?),
            Request::PreVote(request) => Response::Vote(self.raft.pre_vote(request).await.map_err(io::Error::other)?),
            Request::Transfer(request) => {
                Response::Transfer(self.raft.handle_transfer_leader(request).await.map_err(io::Error::other)?)
            }
        })
    }

    async fn until_entries_are_refused(&self) {
        while self.accepts_entries() {
            sleep(self.setup.tick()).await;
        }
    }

    /// openraft reads all that is to be applied into memory at once, and the folder's inbox has no bound either.
    pub(super) fn is_behind_on_applying(&self) -> bool {
        let unapplied = self.observe(|now| now.last_applied.next_index()..now.local_committed.next_index());
        unapplied.end > unapplied.start + MAX_UNAPPLIED
            || self.log.weight_of(unapplied) > MAX_UNAPPLIED_BYTES
            || self.setup.replica.is_congested()
    }

    async fn append_when_applied(&self, request: AppendEntriesRequest<Types>) -> io::Result<Appended> {
        while !request.entries.is_empty() && self.is_behind_on_applying() {
            sleep(CONGESTION_PAUSE).await;
        }
        self.append(request).await
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> io::Result<Appended> {
        self.raft.append_entries(request).await.map(Appended::from).map_err(io::Error::other)
    }
}
