//! What operators do to a queue's messages: get, peek at, move and redrive them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{Change, HostedQueue, Result, Vhost, VhostError};
use crate::message::Message;
use crate::queue::{Admission, Browse, Browsed, Choice, Got, Queue, QueueType, Settlement, dead_letter};
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::store::Ticket;

/// A list of messages for an operator is cut short once it holds this many bytes.
pub const MAX_SHOWN_BYTES: usize = 64 << 20;

pub enum MoveTarget<'a> {
    Queue(Arc<HostedQueue>),
    /// The queue that each message last died in, if the function allows it. Other messages stay.
    LastDeath(&'a (dyn Fn(&HostedQueue) -> Result<()> + Sync)),
}

impl Change<'_> {
    /// `basic.get`. Also returns how many messages are left ready.
    pub fn get(&mut self, queue: &Arc<HostedQueue>, no_ack: bool, waker: &Waker) -> Result<(Got, u64)> {
        let vhost = self.vhost;
        if queue.kind == QueueType::Stream {
            return Err(VhostError::GetFromStream(vhost.queue_resource(queue)).into());
        } else if queue.kind == QueueType::Quorum && queue.inspect(|queue| queue.settings().single_active) {
            return Err(VhostError::GetWithSingleActiveConsumer(vhost.queue_resource(queue)).into());
        }
        let got = self.with(queue, |queue, turn| (queue.get(no_ack, waker, turn), queue.ready.count));
        got.ok_or_else(|| vhost.not_found(ResourceKind::Queue, &queue.name))
    }

    /// Puts a message in a queue if it is within the length limit, whatever the queue would do with a publish past it.
    fn move_one(&mut self, queue: &Arc<HostedQueue>, message: Message) -> Result<bool> {
        let admission = Admission { after_commit: true, reserved: true, resent: true };
        let fits = self.with(queue, |queue, turn| {
            let fits = !queue.exceeds(1, message.body().len() as u64);
            if fits {
                queue.enqueue(message, admission, turn);
            }
            fits
        });
        fits.ok_or_else(|| self.vhost.not_found(ResourceKind::Queue, &queue.name))
    }
}

impl Vhost {
    /// Moves the next slice, in one commit, and returns the ticket that covers it.
    fn move_slice(&self, job: &mut Move<'_>, waker: &Waker) -> (Result<()>, Ticket) {
        let (source, before) = (job.source, job.browse.clone());
        let mut room = job.limit - job.moved;
        let redrives = matches!(job.target, MoveTarget::LastDeath(_));
        let leases = self.change().with(source, |queue, turn| {
            queue.browse(&mut job.browse, waker, turn, job.filter, |browsed| match room {
                0 => Choice::Pause,
                _ if redrives && dead_letter::last_queue(&browsed.message).is_none() => Choice::Leave,
                _ => {
                    room -= 1;
                    Choice::Take
                }
            })
        });
        let Some(leases) = leases else {
            return (Err(self.not_found(ResourceKind::Queue, &source.name)), Ticket::NONE);
        };
        // Looking up the queues and copying the messages needs no gate.
        let prepared: Vec<_> = leases.iter().map(|lease| self.prepare_move(&lease.message, &job.target)).collect();
        for (queue, _) in prepared.iter().flatten().flatten().take(1) {
            // Its consumers get the chance to take what the last slice brought.
            self.change().with(queue, |_, _| {});
        }

        let mut change = self.change();
        change.enter();
        let (mut result, mut moved, mut kept) = (Ok(()), Vec::new(), Vec::new());
        let mut is_full = false;
        for (lease, prepared) in leases.into_iter().zip(prepared) {
            let prepared = if result.is_ok() { prepared } else { Ok(None) };
            let sent = prepared.and_then(|prepared| {
                let Some((queue, message)) = prepared else { return Ok(false) };
                is_full = !change.move_one(&queue, message)?;
                if is_full { Err(VhostError::QueueFull(self.queue_resource(&queue)).into()) } else { Ok(true) }
            });
            if matches!(sent, Ok(true)) {
                moved.push(lease)
            } else {
                kept.push(lease)
            }
            result = result.and(sent.map(drop));
        }
        if is_full && !moved.is_empty() {
            // Consumers see moved messages only once they are committed, and may then make room.
            job.browse = before;
            result = Ok(());
        }
        job.moved += moved.len() as u64;
        change.with(source, |queue, turn| {
            queue.settle(None, kept, Settlement::Restore, turn);
            queue.settle(None, moved, Settlement::Ack, turn);
        });
        (result, change.finish().ticket)
    }

    /// Where a message goes and in what form, unless it has nowhere to go.
    fn prepare_move(&self, message: &Message, target: &MoveTarget<'_>) -> Result<Option<(Arc<HostedQueue>, Message)>> {
        match target {
            MoveTarget::Queue(queue) => Ok(Some((queue.clone(), dead_letter::transfer(message, &queue.name)))),
            MoveTarget::LastDeath(check) => {
                let Some(queue) = dead_letter::last_queue(message).and_then(|name| self.queue(name).ok()) else {
                    return Ok(None);
                };
                check(&queue).map(|()| Some((queue, dead_letter::revive(message))))
            }
        }
    }
}

struct Move<'a> {
    source: &'a Arc<HostedQueue>,
    target: MoveTarget<'a>,
    filter: Option<&'a Filter>,
    browse: Browse,
    limit: u64,
    moved: u64,
}

impl Vhost {
    /// Up to `count` of the ready messages that `filter` accepts, after the first `offset` of those. Nothing changes.
    pub async fn peek(
        &self,
        queue: &Arc<HostedQueue>,
        filter: Option<&Filter>,
        mut offset: u64,
        count: usize,
    ) -> Result<Vec<Browsed>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let choose = |browsed: Browsed| {
            if found.len() < count {
                match offset.checked_sub(1) {
                    Some(left) => offset = left,
                    None => {
                        bytes += browsed.message.bytes().len();
                        found.push(browsed);
                    }
                }
            }
            if found.len() < count && bytes < MAX_SHOWN_BYTES { Choice::Leave } else { Choice::Stop }
        };
        self.look_through(queue, filter, choose).await.map(|()| found)
    }

    /// How many of the ready messages `filter` accepts, up to `limit`.
    pub async fn count_matches(&self, queue: &Arc<HostedQueue>, filter: Option<&Filter>, limit: u64) -> Result<u64> {
        let mut count = 0;
        let choose = |_| {
            count += u64::from(count < limit);
            if count < limit { Choice::Leave } else { Choice::Stop }
        };
        self.look_through(queue, filter, choose).await.map(|()| count)
    }

    async fn look_through(
        &self,
        queue: &Arc<HostedQueue>,
        filter: Option<&Filter>,
        mut choose: impl FnMut(Browsed) -> Choice,
    ) -> Result<()> {
        let mut browse = queue.inspect(Queue::start_browsing);
        poll_fn(|context| {
            match self
                .change()
                .with(queue, |queue, turn| queue.browse(&mut browse, context.waker(), turn, filter, &mut choose))
            {
                None => Poll::Ready(Err(self.not_found(ResourceKind::Queue, &queue.name))),
                Some(_) if browse.is_done() => Poll::Ready(Ok(())),
                Some(_) => Poll::Pending,
            }
        })
        .await
    }

    /// Moves up to `limit` of the ready messages that `filter` accepts, each atomically, and returns
    /// how many once they are synced. It fails at the first that a length limit has no room for.
    /// `progress` is told the number moved and synced so far.
    pub async fn move_messages(
        &self,
        source: &Arc<HostedQueue>,
        target: MoveTarget<'_>,
        filter: Option<&Filter>,
        limit: u64,
        mut progress: impl FnMut(u64),
    ) -> Result<u64> {
        if source.kind == QueueType::Stream {
            return Err(VhostError::MoveFromStream(self.queue_resource(source)).into());
        }
        let mut job = Move { source, target, filter, browse: source.inspect(Queue::start_browsing), limit, moved: 0 };
        while !job.browse.is_done() && job.moved < limit {
            let before = job.moved;
            let (result, ticket) = poll_fn(|context| {
                let (result, ticket) = self.move_slice(&mut job, context.waker());
                let advanced = result.is_err() || job.moved > before || job.browse.is_done();
                if advanced { Poll::Ready((result, ticket)) } else { Poll::Pending }
            })
            .await;
            self.services.store.synced(ticket).await?;
            progress(job.moved);
            result?;
            tokio::task::yield_now().await;
        }
        Ok(job.moved)
    }
}
