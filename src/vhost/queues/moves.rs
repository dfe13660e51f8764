//! Moving messages from one queue to another, and sending dead letters back to the queues that they died in.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::death_groups::DeathCause;
use super::hosted::HostedQueue;
use crate::arguments::QueueType;
use crate::ids::Ticket;
use crate::message::Message;
use crate::queue::{Admission, Admitted, Browse, BrowseChoice, Browsed, Lease, Queue, Settlement, dead_letter};
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::vhost::{Change, Result, Vhost, VhostError};

/// The most deleted queues that a [`LeftBehind`] names.
const MAX_NAMED_QUEUES: usize = 20;

/// Which of the ready messages to move.
pub struct MoveSelection {
    pub filter: Option<Filter>,
    /// Only the dead letters whose [`DeathCause`] has this id.
    pub group: Option<u64>,
    pub limit: u64,
}

impl MoveSelection {
    pub(super) fn takes_every_message(&self) -> bool {
        self.filter.is_none() && self.group.is_none()
    }

    pub(super) fn is_in_group(&self, message: &Message) -> bool {
        self.group.is_none_or(|id| DeathCause::of(message).is_some_and(|cause| cause.id() == id))
    }
}

/// The selected messages that a redrive had nowhere to send.
#[derive(Debug, Default)]
pub struct LeftBehind {
    pub never_died: u64,
    /// Those whose queue no longer exists, by its name.
    pub orphans: BTreeMap<String, u64>,
    /// The same, for the queues past [`MAX_NAMED_QUEUES`].
    pub other_orphans: u64,
    /// Those whose queue takes no more, by its name.
    pub blocked: BTreeMap<Arc<str>, (MoveObstacle, u64)>,
}

/// Why a queue takes no more moved messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveObstacle {
    Full,
    /// Its time to live is 0, and it delivers to no consumer.
    Expiry,
}

impl LeftBehind {
    pub(super) fn add_orphans(&mut self, queue: &str, count: u64) {
        if self.orphans.len() < MAX_NAMED_QUEUES || self.orphans.contains_key(queue) {
            *self.orphans.entry(queue.into()).or_default() += count;
        } else {
            self.other_orphans += count;
        }
    }
}

#[derive(Debug, Default)]
pub struct MoveReport {
    pub moved: u64,
    pub left: LeftBehind,
    /// The first queue that took no more.
    pub stopped_at: Option<(Arc<str>, MoveObstacle)>,
}

pub enum MoveTarget<'a> {
    Queue(Arc<HostedQueue>),
    /// The queue that each message last died in, if the function allows it. Other messages stay.
    LastDeath(&'a (dyn Fn(&HostedQueue) -> Result<()> + Sync)),
}

impl Change<'_> {
    /// Puts a message in a queue, unless it would expire at once or pass the length limit, whatever `x-overflow` is.
    fn move_one(&mut self, queue: &Arc<HostedQueue>, message: Message) -> Result<Option<MoveObstacle>> {
        let admission =
            Admission { after_commit: true, released: false, reserved: true, resent: true, migrated: false };
        let obstacle = self.with(queue, |queue, turn| {
            if queue.expires_arrivals(queue.settings()) {
                return Some(MoveObstacle::Expiry);
            }
            let fits = !queue.exceeds(1, message.body().len() as u64)
                && queue.accepts(&[&message], turn)
                && queue.enqueue(message, admission, turn) != Admitted::Refused;
            (!fits).then_some(MoveObstacle::Full)
        });
        obstacle.ok_or_else(|| self.vhost.not_found(ResourceKind::Queue, &queue.name))
    }
}

impl Vhost {
    /// Moves the next slice in one commit, and returns the ticket that covers it.
    fn move_slice(&self, job: &mut MoveJob<'_>, waker: &Waker) -> (Result<()>, Ticket) {
        let slice_start = job.browse.clone();
        let mut never_died = 0;
        let Some(leases) = self.lease_slice(job, &mut never_died, waker) else {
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
        let mut orphans = Vec::new();
        let mut blocked = BTreeMap::new();
        for (lease, prepared) in leases.into_iter().zip(prepared) {
            let sent = match prepared {
                _ if result.is_err() => Ok(false),
                Ok(Some((queue, message))) => {
                    // No message overtakes one that its queue has not taken.
                    let known = blocked.get(&queue.name).or(job.report.left.blocked.get(&queue.name)).copied();
                    let obstacle = match known {
                        Some((obstacle, _)) => Ok(Some(obstacle)),
                        None => change.move_one(&queue, message),
                    };
                    if let Ok(Some(obstacle)) = obstacle {
                        blocked.entry(queue.name.clone()).or_insert((obstacle, 0)).1 += 1;
                    }
                    obstacle.map(|obstacle| obstacle.is_none())
                }
                Ok(None) => {
                    orphans.push(lease.message.clone());
                    Ok(false)
                }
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
        let has_new_obstacle = blocked.keys().any(|queue| !job.report.left.blocked.contains_key(queue));
        if has_new_obstacle && !moved.is_empty() && result.is_ok() {
            // Consumers see moved messages only once they are committed, and may then make room. So it is tried again.
            job.browse = slice_start;
        } else {
            for (queue, (obstacle, count)) in blocked {
                job.report.stopped_at.get_or_insert((queue.clone(), obstacle));
                match job.target {
                    MoveTarget::Queue(_) => result = result.and(self.check_not_stopped(job.report)),
                    MoveTarget::LastDeath(_) => {
                        job.report.left.blocked.entry(queue).or_insert((obstacle, 0)).1 += count
                    }
                }
            }
            job.report.left.never_died += never_died;
            for queue in orphans.iter().filter_map(dead_letter::last_queue) {
                job.report.left.add_orphans(queue, 1);
            }
        }
        job.report.moved += moved.len() as u64;
        change.with(job.source, |queue, turn| {
            queue.settle(None, kept, Settlement::Restore, turn);
            queue.settle(None, moved, Settlement::Ack, turn);
        });
        (result, change.finish().ticket)
    }

    fn check_not_stopped(&self, report: &MoveReport) -> Result<()> {
        let Some((queue, obstacle)) = &report.stopped_at else { return Ok(()) };
        let queue = self.resource(ResourceKind::Queue, queue);
        Err(match obstacle {
            MoveObstacle::Full => VhostError::QueueFull(queue).into(),
            MoveObstacle::Expiry => VhostError::WouldExpire(queue).into(),
        })
    }

    /// Leases the messages of the next slice, unless their queue has been deleted.
    fn lease_slice(&self, job: &mut MoveJob<'_>, never_died: &mut u64, waker: &Waker) -> Option<Vec<Lease>> {
        let selection = job.selection;
        let mut room = selection.limit - job.report.moved;
        let needs_death = matches!(job.target, MoveTarget::LastDeath(_));
        let choose = |browsed: Browsed| {
            if room == 0 {
                BrowseChoice::Pause
            } else if !selection.is_in_group(&browsed.message) {
                BrowseChoice::Leave
            } else if needs_death && dead_letter::last_queue(&browsed.message).is_none() {
                *never_died += 1;
                BrowseChoice::Leave
            } else {
                room -= 1;
                BrowseChoice::Take
            }
        };
        self.change().with(job.source, |queue, turn| {
            queue.browse(&mut job.browse, waker, turn, selection.filter.as_ref(), choose)
        })
    }

    /// Where a message goes and in what form, unless it has nowhere to go.
    fn prepare_move(&self, message: &Message, target: &MoveTarget<'_>) -> Result<Option<(Arc<HostedQueue>, Message)>> {
        let taker = |queue: &Arc<HostedQueue>| self.topology().outbox_of(queue).unwrap_or(queue).clone();
        match target {
            MoveTarget::Queue(queue) => Ok(Some((taker(queue), dead_letter::transfer(message, &queue.name)))),
            MoveTarget::LastDeath(check) => {
                let Some(queue) = dead_letter::last_queue(message).and_then(|name| self.queue(name).ok()) else {
                    return Ok(None);
                };
                check(&queue).map(|()| Some((taker(&queue), dead_letter::revive(message))))
            }
        }
    }
}

struct MoveJob<'a> {
    source: &'a Arc<HostedQueue>,
    target: MoveTarget<'a>,
    selection: &'a MoveSelection,
    browse: Browse,
    report: &'a mut MoveReport,
}

impl Vhost {
    pub(super) fn check_movable(&self, source: &HostedQueue) -> Result<()> {
        match source.kind() {
            QueueType::Stream => Err(VhostError::MoveFromStream(self.queue_resource(source)).into()),
            QueueType::Classic | QueueType::Quorum => Ok(()),
        }
    }

    /// Moves the selected messages, each atomically, and returns once they are synced. It fails if a target takes no
    /// more, though a redrive first goes on with its other targets. `report` holds what was done, even then. `progress`
    /// is told the number moved and synced so far.
    pub async fn move_messages(
        &self,
        source: &Arc<HostedQueue>,
        target: MoveTarget<'_>,
        selection: &MoveSelection,
        report: &mut MoveReport,
        mut progress: impl FnMut(u64),
    ) -> Result<()> {
        self.check_movable(source)?;
        let mut job = MoveJob { source, target, selection, browse: source.inspect(Queue::start_browsing), report };
        while !job.browse.is_done() && job.report.moved < selection.limit {
            let before = job.report.moved;
            let (result, ticket) = poll_fn(|context| {
                let (result, ticket) = self.move_slice(&mut job, context.waker());
                let advanced = result.is_err() || job.report.moved > before || job.browse.is_done();
                if advanced { Poll::Ready((result, ticket)) } else { Poll::Pending }
            })
            .await;
            self.services.store.synced(ticket).await?;
            progress(job.report.moved);
            result?;
            tokio::task::yield_now().await;
        }
        self.check_not_stopped(job.report)
    }
}
