//! Streaming entries to a follower without waiting for its answers, and the follower's end of that stream.
//!
//! After [`RaftRequest::Pipeline`] a connection carries only appends, which are answered in order. The first that is
//! not taken ends it. The leader keeps within a [`SendWindow`], so the follower can always read on.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::raft::{AppendEntriesRequest, AppendResult};
use tokio::sync::mpsc;

use super::Member;
use super::inbound::{IDLE_TIMEOUT, send_when_ready};
use super::messages::{RaftRequest, RaftResponse};
use super::network::PeerNetwork;
use super::peer::NodeStream;
use super::types::{Types, size_of_entry};
use super::window::{SendWindow, WINDOW_ITEMS, WindowSlot};
use super::wire::{WireReader, WireWriter};
use crate::sys::clock::timeout;

/// A request that only tells of a commit waits this long for one with entries, which would tell of it too.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);

struct UnansweredAppend {
    first_index: Option<u64>,
    _slot: WindowSlot,
}

/// Sends `requests`, and yields their results. It ends once all are answered, or after an error.
pub fn stream_appends<'a>(
    network: &'a PeerNetwork,
    connection: NodeStream,
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'a,
) -> impl Stream<Item = io::Result<AppendResult<Types>>> + Send + 'a {
    let (reader, mut writer) = tokio::io::split(connection);
    let (sent, unanswered) = mpsc::unbounded_channel();
    let sending = async move { send_appends(network, &mut writer, requests, sent).await.err().map(Err) };
    let results = stream::try_unfold((reader, unanswered), move |(mut reader, mut unanswered)| async move {
        let Some(append) = unanswered.recv().await else { return Ok(None) };
        match network.await_response(&mut reader, append.first_index).await? {
            RaftResponse::Append(result) => Ok(Some((result.into(), (reader, unanswered)))),
            _ => Err(io::Error::other("its disk takes no entries")),
        }
    });
    stream::select(sending.into_stream().filter_map(std::future::ready), results)
}

async fn send_appends(
    network: &PeerNetwork,
    writer: &mut WireWriter,
    requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    sent: mpsc::UnboundedSender<UnansweredAppend>,
) -> io::Result<()> {
    RaftRequest::Pipeline.send(writer).await?;
    let mut requests = requests.fuse();
    let window = SendWindow::default();
    while let Some(mut request) = requests.next().await {
        if request.entries.is_empty()
            && let Ok(Some(next)) = timeout(COMMIT_NOTICE_DELAY, requests.next()).await
        {
            request = next;
        }
        let slot = window.occupy(request.entries.iter().map(size_of_entry).sum());
        let request = RaftRequest::Append(request.into());
        let first_index = request.first_index();
        network.check_not_purged(first_index)?;
        request.send(writer).await?;
        sent.send(UnansweredAppend { first_index, _slot: slot }).map_err(|_| io::ErrorKind::BrokenPipe)?;
        window.until_room().await;
    }
    Ok(())
}

impl Member {
    pub(super) async fn answer_pipeline(self: Arc<Self>, connection: NodeStream) -> io::Result<()> {
        let (mut reader, mut writer) = tokio::io::split(connection);
        let (received, mut requests) = mpsc::channel(WINDOW_ITEMS);
        let (asked, mut unanswered) = mpsc::channel(WINDOW_ITEMS);
        let member = self.clone();
        let admitted = stream::poll_fn(move |context| requests.poll_recv(context)).then(move |request| {
            let member = member.clone();
            async move {
                member.until_room_for(&request).await;
                request
            }
        });
        let mut results = pin!(self.raft.stream_append(admitted));
        let answer = async {
            while unanswered.recv().await.is_some() {
                let appended =
                    async { results.next().await.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other) };
                let response = send_when_ready(&mut writer, self.unless_refused(appended)).await?;
                if !response.is_success() {
                    break;
                }
            }
            Ok(())
        };
        tokio::select! {
            biased;
            ended = answer => ended,
            ended = self.receive_appends(&mut reader, received, asked) => ended,
        }
    }

    async fn receive_appends(
        &self,
        reader: &mut WireReader,
        received: mpsc::Sender<AppendEntriesRequest<Types>>,
        asked: mpsc::Sender<()>,
    ) -> io::Result<()> {
        while let RaftRequest::Append(request) = RaftRequest::receive(reader, IDLE_TIMEOUT).await? {
            let request = AppendEntriesRequest::try_from(request)?;
            self.note_leader_contact(&request.vote);
            // Raft stops taking requests after one that it rejects, whose answer is still to be sent.
            received.send(request).await.ok();
            asked.send(()).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}
