//! Moving messages from one queue to another, and sending dead letters back to the queues that they died in.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::hosted::HostedQueue;
use crate::arguments::QueueType;
use crate::ids::Ticket;
use crate::message::Message;
use crate::queue::{Admission, Admitted, Browse, BrowseChoice, Browsed, Lease, Queue, Settlement, dead_letter};
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::vhost::{Change, Result, Vhost, VhostError};

pub enum MoveTarget<'a> {
    Queue(Arc<HostedQueue>),
    /// The queue that each message last died in, if the function allows it. Other messages stay.
    LastDeath(&'a (dyn Fn(&HostedQueue) -> Result<()> + Sync)),
}

impl Change<'_> {
    /// Puts a message in a queue. It fails if that would pass the length limit, whatever the queue's `x-overflow` is.
    fn move_one(&mut self, queue: &Arc<HostedQueue>, message: Message) -> Result<()> {
        let admission = Admission { after_commit: true, released: false, reserved: true, resent: true };
        let fits = self.with(queue, |queue, turn| {
            !queue.exceeds(1, message.body().len() as u64)
                && queue.accepts(&[&message], turn)
                && queue.enqueue(message, admission, turn) != Admitted::Refused
        });
        match fits {
            Some(true) => Ok(()),
            Some(false) => Err(VhostError::QueueFull(self.vhost.queue_resource(queue)).into()),
            None => Err(self.vhost.not_found(ResourceKind::Queue, &queue.name)),
        }
    }
}

impl Vhost {
    /// Moves the next slice in one commit, and returns the ticket that covers it.
    fn move_slice(&self, job: &mut MoveJob<'_>, waker: &Waker) -> (Result<()>, Ticket) {
        let slice_start = job.browse.clone();
        let Some(leases) = self.lease_slice(job, waker) else {
            return (Err(self.not_found(ResourceKind::Queue, &job.source.name)), Ticket::NONE);
        };
        // Looking up the queues and copying the messages needs no gate.
        let prepared: Vec<_> = leases.iter().map(|lease| self.prepare_move(&lease.message, &job.target)).collect();
        if let Some((queue, _)) = prepared.iter().flatten().flatten().next() {
            // An empty turn lets the target's consumers take what the last slice brought.
            self.change().with(queue, |_, _| {});
        }

        let mut change = self.change();
        change.enter();
        let mut result = Ok(());
        let mut moved = Vec::new();
        let mut kept = Vec::new();
        for (lease, prepared) in leases.into_iter().zip(prepared) {
            let sent = match prepared {
                _ if result.is_err() => Ok(false),
                Ok(Some((queue, message))) => change.move_one(&queue, message).map(|()| true),
                Ok(None) => Ok(false),
                Err(error) => Err(error),
            };
            match sent {
                Ok(true) => moved.push(lease),
                Ok(false) => kept.push(lease),
                Err(error) => {
                    result = Err(error);
                    kept.push(lease);
                }
            }
        }
        let is_full = result.as_ref().is_err_and(|error| matches!(**error, VhostError::QueueFull(_)));
        if is_full && !moved.is_empty() {
            // Consumers see moved messages only once they are committed, and may then make room. So the move goes on.
            job.browse = slice_start;
            result = Ok(());
        }
        job.moved += moved.len() as u64;
        change.with(job.source, |queue, turn| {
            queue.settle(None, kept, Settlement::Restore, turn);
            queue.settle(None, moved, Settlement::Ack, turn);
        });
        (result, change.finish().ticket)
    }

    /// Leases the messages of the next slice, unless their queue has been deleted.
    fn lease_slice(&self, job: &mut MoveJob<'_>, waker: &Waker) -> Option<Vec<Lease>> {
        let mut room = job.limit - job.moved;
        let needs_death = matches!(job.target, MoveTarget::LastDeath(_));
        let choose = |browsed: Browsed| {
            if room == 0 {
                BrowseChoice::Pause
            } else if needs_death && dead_letter::last_queue(&browsed.message).is_none() {
                BrowseChoice::Leave
            } else {
                room -= 1;
                BrowseChoice::Take
            }
        };
        self.change().with(job.source, |queue, turn| queue.browse(&mut job.browse, waker, turn, job.filter, choose))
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

struct MoveJob<'a> {
    source: &'a Arc<HostedQueue>,
    target: MoveTarget<'a>,
    filter: Option<&'a Filter>,
    browse: Browse,
    limit: u64,
    moved: u64,
}

impl Vhost {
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
        if source.kind() == QueueType::Stream {
            return Err(VhostError::MoveFromStream(self.queue_resource(source)).into());
        }
        let mut job =
            MoveJob { source, target, filter, browse: source.inspect(Queue::start_browsing), limit, moved: 0 };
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
