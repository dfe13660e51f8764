//! What operators do to a queue's messages: get, peek at, move and redrive them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::{Change, HostedQueue, Result, Vhost, unreadable};
use crate::codec::{ProtocolError, ReplyCode};
use crate::queue::{Admission, Admitted, Browse, Browsed, Choice, Got, Outcome, Queue, QueueType, dead_letter};
use crate::selector::Filter;

/// A list of messages for an operator is cut short once it holds this many bytes.
pub const MAX_SHOWN_BYTES: usize = 64 << 20;

pub enum MoveTarget<'a> {
    Queue(Arc<HostedQueue>),
    /// The queue that each message last died in, if the function allows it. Other messages stay.
    LastDeath(&'a (dyn Fn(&HostedQueue) -> Result<()> + Sync)),
}

fn accepts(filter: Option<&Filter>, browsed: &Browsed) -> bool {
    filter.is_none_or(|filter| filter.matches(browsed.message.properties()))
}

impl Change<'_> {
    /// `basic.get`. Also returns how many messages are left ready.
    pub fn get(&mut self, queue: &Arc<HostedQueue>, no_ack: bool, waker: &Waker) -> Result<(Got, u64)> {
        let vhost = self.vhost;
        if queue.kind == QueueType::Stream {
            let text = format!("basic.get not supported by stream queues {}", vhost.describe_queue(queue));
            return Err(ReplyCode::NotImplemented.because(text));
        } else if queue.kind == QueueType::Quorum && queue.inspect(|queue| queue.settings().single_active) {
            return Err(ReplyCode::ResourceLocked.because(format!(
                "cannot obtain access to locked {}. basic.get operations are not supported by <<\"quorum\">> queues with single active consumer",
                vhost.describe_queue(queue)
            )));
        }
        let got = self.with(queue, |queue, turn| (queue.get(no_ack, waker, turn), queue.ready.count));
        got.ok_or_else(|| vhost.not_found("queue", &queue.name))
    }

    /// Moves the next slice, in this one change.
    fn move_slice(&mut self, job: &mut Move<'_>, waker: &Waker) -> Result<()> {
        let (vhost, source) = (self.vhost, job.source);
        self.enter();
        let mut room = job.limit - job.moved;
        let redrives = matches!(job.target, MoveTarget::LastDeath(_));
        let leases = self.with(source, |queue, turn| {
            queue.browse(&mut job.browse, waker, turn, |browsed| match room {
                0 => Choice::Pause,
                _ if !accepts(job.filter, &browsed) => Choice::Leave,
                _ if redrives && dead_letter::last_queue(&browsed.message).is_none() => Choice::Leave,
                _ => {
                    room -= 1;
                    Choice::Take
                }
            })
        });
        let (mut result, mut moved, mut kept) = (Ok(()), Vec::new(), Vec::new());
        for lease in leases.ok_or_else(|| vhost.not_found("queue", &source.name))? {
            let sent = if result.is_ok() { self.move_one(&lease.message, &job.target) } else { Ok(false) };
            let sent = sent.unwrap_or_else(|error| {
                result = Err(error);
                false
            });
            if sent { moved.push(lease) } else { kept.push(lease) }
        }
        job.moved += moved.len() as u64;
        self.with(source, |queue, turn| {
            queue.settle(None, kept, Outcome::Restore, turn);
            queue.settle(None, moved, Outcome::Ack, turn);
        });
        result
    }

    /// Returns false if the message has nowhere to go.
    fn move_one(&mut self, message: &crate::message::Message, target: &MoveTarget<'_>) -> Result<bool> {
        let vhost = self.vhost;
        let (queue, message) = match target {
            MoveTarget::Queue(queue) => (queue.clone(), dead_letter::transfer(message, &queue.name)),
            MoveTarget::LastDeath(check) => {
                let Some(queue) = dead_letter::last_queue(message).and_then(|name| vhost.queue(name).ok()) else {
                    return Ok(false);
                };
                check(&queue)?;
                (queue, dead_letter::revive(message))
            }
        };
        let admitted = self.with(&queue, |queue, turn| match queue.has_room(1, message.body().len() as u64, turn) {
            true => queue.enqueue(message, Admission { after_commit: true, moved: true, ..Admission::default() }, turn),
            false => Admitted::Refused,
        });
        match admitted.ok_or_else(|| vhost.not_found("queue", &queue.name))? {
            Admitted::Refused => Err(ProtocolError::precondition(format!("{} is full", vhost.describe_queue(&queue)))),
            _ => Ok(true),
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
            if found.len() < count && accepts(filter, &browsed) {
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
        self.look_through(queue, choose).await.map(|()| found)
    }

    /// How many of the ready messages `filter` accepts, up to `limit`.
    pub async fn count_matches(&self, queue: &Arc<HostedQueue>, filter: Option<&Filter>, limit: u64) -> Result<u64> {
        let mut count = 0;
        let choose = |browsed: Browsed| {
            count += u64::from(count < limit && accepts(filter, &browsed));
            if count < limit { Choice::Leave } else { Choice::Stop }
        };
        self.look_through(queue, choose).await.map(|()| count)
    }

    async fn look_through(&self, queue: &Arc<HostedQueue>, mut choose: impl FnMut(Browsed) -> Choice) -> Result<()> {
        let mut browse = queue.inspect(Queue::start_browsing);
        poll_fn(|context| {
            match self.change().with(queue, |queue, turn| queue.browse(&mut browse, context.waker(), turn, &mut choose))
            {
                None => Poll::Ready(Err(self.not_found("queue", &queue.name))),
                Some(_) if browse.is_done() => Poll::Ready(Ok(())),
                Some(_) => Poll::Pending,
            }
        })
        .await
    }

    /// Moves up to `limit` of the ready messages that `filter` accepts, each atomically, and returns
    /// how many once they are synced. `progress` is told the number moved and synced so far.
    pub async fn move_messages(
        &self,
        source: &Arc<HostedQueue>,
        target: MoveTarget<'_>,
        filter: Option<&Filter>,
        limit: u64,
        mut progress: impl FnMut(u64),
    ) -> Result<u64> {
        if source.kind == QueueType::Stream {
            return Err(ProtocolError::precondition(format!(
                "messages cannot leave the stream {}",
                self.describe_queue(source)
            )));
        }
        let mut job = Move { source, target, filter, browse: source.inspect(Queue::start_browsing), limit, moved: 0 };
        while !job.browse.is_done() && job.moved < limit {
            let before = job.moved;
            let (result, ticket) = poll_fn(|context| {
                let mut change = self.change();
                let result = change.move_slice(&mut job, context.waker());
                let advanced = result.is_err() || job.moved > before || job.browse.is_done();
                if advanced { Poll::Ready((result, change.finish())) } else { Poll::Pending }
            })
            .await;
            self.services.store.synced(ticket).await.map_err(unreadable)?;
            progress(job.moved);
            result?;
            tokio::task::yield_now().await;
        }
        Ok(job.moved)
    }
}
