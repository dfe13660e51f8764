//! Showing an operator a queue's messages without taking them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::oneshot;

use super::hosted::HostedQueue;
use super::reasons;
use crate::message::Message;
use crate::queue::{Browse, BrowseChoice, Browsed, PageRequest, Place, Queue};
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::store::LaneId;
use crate::vhost::{Result, Vhost};

/// A list of messages for an operator is cut short once it holds this many bytes.
pub const MAX_SHOWN_BYTES: usize = 64 << 20;

impl Vhost {
    /// Up to `count` of the ready messages that `filter` accepts, after the first `offset` of those. Nothing changes.
    pub async fn peek(
        &self,
        queue: &Arc<HostedQueue>,
        filter: Option<&Filter>,
        mut offset: u64,
        count: usize,
    ) -> Result<Vec<Browsed>> {
        let mut found = Vec::new();
        let mut bytes = 0;
        let mut choose = |browsed: Browsed| {
            if offset > 0 {
                offset -= 1;
            } else if found.len() < count {
                bytes += browsed.message.bytes().len();
                found.push(browsed);
            }
            if found.len() < count && bytes < MAX_SHOWN_BYTES { BrowseChoice::Leave } else { BrowseChoice::Stop }
        };
        self.look_through(queue, queue.inspect(Queue::start_browsing), filter, &mut choose).await?;
        Ok(found)
    }

    /// A message that is not in memory, if the store still has it.
    pub async fn read_stored_message(&self, queue: &HostedQueue, place: Place) -> Option<Message> {
        let store = &self.services.store;
        let lane = LaneId { owner: queue.id, lane: place.priority.into() };
        let request = PageRequest { lane, from: place.seq, max_bytes: 1 };
        let (sender, receiver) = oneshot::channel();
        store.load(lane, request.from, request.max_bytes, move |page| drop(sender.send(page)));
        let mut page = receiver.await.ok()?;
        queue.inspect(|queue| reasons::add_to_page(store, queue, request, &mut page));
        let item = page.scratch.into_iter().chain(page.durable).find(|item| item.seq == place.seq)?;
        Some(Message::from_bytes(item.payload))
    }

    /// How many of the ready messages `filter` accepts, up to `limit`.
    pub async fn count_matches(&self, queue: &Arc<HostedQueue>, filter: Option<&Filter>, limit: u64) -> Result<u64> {
        let mut count = 0;
        let mut choose = |_| {
            count += u64::from(count < limit);
            if count < limit { BrowseChoice::Leave } else { BrowseChoice::Stop }
        };
        self.look_through(queue, queue.inspect(Queue::start_browsing), filter, &mut choose).await?;
        Ok(count)
    }

    /// Shows `choose` each ready message that `filter` accepts, until it says to stop.
    pub(super) async fn look_through(
        &self,
        queue: &Arc<HostedQueue>,
        mut browse: Browse,
        filter: Option<&Filter>,
        choose: &mut (dyn FnMut(Browsed) -> BrowseChoice + Send),
    ) -> Result<()> {
        while !browse.is_done() {
            self.look_through_slice(queue, &mut browse, filter, choose).await?;
        }
        Ok(())
    }

    /// As [`Self::look_through`], for one hold of the queue's lock. It then waits until there is more to see.
    pub(super) async fn look_through_slice(
        &self,
        queue: &Arc<HostedQueue>,
        browse: &mut Browse,
        filter: Option<&Filter>,
        choose: &mut (dyn FnMut(Browsed) -> BrowseChoice + Send),
    ) -> Result<()> {
        let mut has_looked = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_looked, true) {
                return Poll::Ready(Ok(()));
            }
            let waker = context.waker();
            match self.change().with(queue, |queue, turn| queue.browse(browse, waker, turn, filter, &mut *choose)) {
                None => Poll::Ready(Err(self.not_found(ResourceKind::Queue, &queue.name))),
                Some(_) if browse.is_done() => Poll::Ready(Ok(())),
                Some(_) => Poll::Pending,
            }
        })
        .await
    }
}
