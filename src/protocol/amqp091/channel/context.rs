//! What all the channels of one connection share.

use std::sync::Arc;
use std::task::Waker;

use super::intake::Intake;
use super::{FlowControl, Outbox};
use crate::auth::Authorizer;
use crate::broker::{Broker, Client};
use crate::store::Ticket;
use crate::sys::clock::Instant;
use crate::time::{Deadline, Timestamp};
use crate::vhost::{DeleteConditions, HostedQueue, Vhost};

pub struct ConnectionContext {
    pub broker: Arc<Broker>,
    pub client: Arc<Client>,
    pub vhost: Arc<Vhost>,
    pub authorizer: Authorizer,
    pub out: Outbox,
    /// Wakes the connection.
    pub waker: Waker,
    pub frame_max: usize,
    /// The bytes of frames that parked channels keep.
    pub parked_bytes: usize,
    /// The bytes of unfinished messages, and of uncommitted ones.
    pub(super) assembling_bytes: usize,
    pub(super) uncommitted_bytes: usize,
    pub intake: Intake,
    pub flow: FlowControl,
    /// When a delivery may next have waited too long for its ack.
    pub ack_deadline: Deadline,
    pub ack_deadline_moved: bool,
    pub(super) unacked: usize,
    /// With this many unacknowledged deliveries it gets no more, whatever its prefetch.
    max_unacked: usize,
    exclusive_queues: Vec<Arc<HostedQueue>>,
    /// The commit that it has asked to be woken by.
    awaited: Ticket,
}

impl ConnectionContext {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>, authorizer: Authorizer) -> Self {
        Self {
            vhost: client.vhost.clone(),
            intake: Intake::new(broker.services.clone()),
            flow: FlowControl::new(Instant::now()),
            waker: client.mailbox.clone().into(),
            frame_max: client.negotiated.frame_max as usize,
            max_unacked: broker.config.max_unacked_deliveries,
            broker,
            client,
            authorizer,
            out: Outbox::default(),
            parked_bytes: 0,
            assembling_bytes: 0,
            uncommitted_bytes: 0,

            ack_deadline: Deadline::NEVER,
            ack_deadline_moved: false,
            unacked: 0,
            exclusive_queues: Vec::new(),
            awaited: Ticket::NONE,
        }
    }

    /// The broker's time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.broker.services.clock.now()
    }

    pub fn exclusive_queue_count(&self) -> usize {
        self.exclusive_queues.len()
    }

    /// Whether `ticket` has passed. If not, the connection is woken when it does, or when an earlier one does.
    #[inline]
    pub(super) fn has_passed(&mut self, ticket: Ticket) -> bool {
        let store = self.broker.store();
        let committed = store.committed();
        if ticket > committed && (self.awaited <= committed || ticket < self.awaited) {
            self.awaited = ticket;
            store.wake_at(ticket, self.waker.clone());
        }
        ticket <= committed
    }

    #[inline]
    pub(super) fn expect_ack_by(&mut self, deadline: Deadline) {
        if deadline < self.ack_deadline {
            self.ack_deadline = deadline;
            self.ack_deadline_moved = true;
        }
    }

    /// Stops or restarts deliveries, after the count of unacknowledged ones has changed.
    pub(super) fn limit_unacked(&self) {
        self.client.mailbox.pause(self.unacked >= self.max_unacked);
    }

    /// `basic.get` cannot be held back as consumers are, so it is refused well past their limit.
    pub(super) fn is_full_of_unacked(&self) -> bool {
        self.unacked >= self.max_unacked + self.max_unacked / 10
    }

    pub(super) fn own(&mut self, queue: Arc<HostedQueue>) {
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            self.exclusive_queues.retain(|queue| !queue.is_deleted());
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
        self.exclusive_queues.push(queue);
    }

    pub fn delete_exclusive_queues(&mut self) {
        for queue in std::mem::take(&mut self.exclusive_queues) {
            self.vhost.delete_queue(&queue, DeleteConditions::default()).ok();
        }
    }
}
