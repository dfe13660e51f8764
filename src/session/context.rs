//! What all the channels of one session share.

use std::sync::Arc;
use std::task::Waker;

use serde_json::{Value as Json, json};

use super::deliver::DeliverySource;
use super::failover::{ConsumerRecord, Recorder};
use super::intake::Intake;
use super::{FlowControl, Result};
use crate::audit::AuditRecord;
use crate::auth::Authorizer;
use crate::broker::access::Permission;
use crate::broker::{Broker, ChannelStats, Client};
use crate::ids::{ConnectionId, SessionId};
use crate::message::json::from_table;
use crate::queue::{Acking, Mailbox};
use crate::resource::ResourceKind;
use crate::services::Count;
use crate::store::Ticket;
use crate::sys::clock::Instant;
use crate::time::{Deadline, Timestamp};
use crate::vhost::{DeleteConditions, HostedQueue, REPLY_PREFIX, Vhost};

/// What an operator's request adds to its virtual host's totals.
const OPERATOR_COUNTS: [Count; 6] =
    [Count::Published, Count::PublishedBytes, Count::Returned, Count::Got, Count::GotEmpty, Count::Redelivered];

pub(super) struct SessionContext {
    pub broker: Arc<Broker>,
    pub vhost: Arc<Vhost>,
    pub authorizer: Authorizer,
    /// `None` for an operator's request.
    pub client: Option<Arc<Client>>,
    pub mailbox: Arc<Mailbox>,
    /// Notifies the mailbox.
    pub waker: Waker,
    pub flow: FlowControl,
    pub intake: Intake,
    /// The bytes of messages whose bodies have not all arrived.
    pub unfinished_bytes: usize,
    /// The bytes of messages in open transactions.
    pub uncommitted_bytes: usize,
    /// The channels that have confirms to send or consumers to resume, and perhaps some that no longer do.
    pub waiting_channels: Vec<u16>,
    /// The earliest time at which a delivery can have waited too long for its ack.
    pub ack_deadline: Deadline,
    pub ack_deadline_moved: bool,
    /// It has had deliveries from a queue with an ack timeout.
    pub has_ack_timeouts: bool,
    /// The bytes of the reasons that have been given for deliveries that are not settled yet.
    pub reason_bytes: usize,
    pub unacked: usize,
    /// The broker is a test broker.
    pub is_under_test: bool,
    /// Only a session that can outlive its leader has this.
    pub recorder: Option<Box<Recorder>>,
    /// Its key in a cluster's list of receivers, and the commit that has added it.
    pub receiver: Option<Box<(SessionId, Ticket)>>,
    /// The commit that deliveries wait for, and when they stop waiting.
    pub watermark_deadline: Option<(Ticket, Instant)>,
    /// With this many unacknowledged deliveries the session gets no more, whatever its prefetch.
    max_unacked: usize,
    exclusive_queues: Vec<Arc<HostedQueue>>,
    /// The commit that the session has asked to be woken by.
    awaited: Ticket,
}

impl SessionContext {
    pub fn new(broker: Arc<Broker>, authorizer: Authorizer, client: Option<Arc<Client>>) -> Self {
        let mailbox = client.as_ref().map(|client| client.mailbox.clone()).unwrap_or_default();
        Self {
            vhost: authorizer.vhost().clone(),
            waker: mailbox.clone().into(),
            flow: FlowControl::new(Instant::now()),
            intake: Intake::new(broker.services.clone()),
            unfinished_bytes: 0,
            uncommitted_bytes: 0,
            waiting_channels: Vec::new(),
            ack_deadline: Deadline::NEVER,
            ack_deadline_moved: false,
            has_ack_timeouts: false,
            reason_bytes: 0,
            unacked: 0,
            is_under_test: broker.services.test.is_some(),
            max_unacked: if client.is_some() { broker.config.max_unacked_deliveries } else { usize::MAX },
            recorder: None,
            receiver: None,
            watermark_deadline: None,
            exclusive_queues: Vec::new(),
            awaited: Ticket::NONE,
            broker,
            authorizer,
            client,
            mailbox,
        }
    }

    /// The broker's time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.broker.services.clock.now()
    }

    /// The time from which the deliveries that go out now wait for their acks.
    #[inline]
    pub fn delivery_time(&self) -> Timestamp {
        self.broker.services.clock.consumer_timeout_start()
    }

    pub fn connection_id(&self) -> Option<ConnectionId> {
        self.client.as_ref().map(|client| client.id)
    }

    /// Catches up with any change of the user's permissions.
    #[inline]
    pub fn refresh_permissions(&mut self) {
        self.authorizer.refresh(&self.broker);
    }

    /// Checks a permission as it stands now.
    pub fn authorize(&mut self, permission: Permission, kind: ResourceKind, name: &str) -> Result<()> {
        self.refresh_permissions();
        Ok(self.authorizer.check(permission, kind, name)?)
    }

    /// A queue that the user may read, and that is not exclusive to another connection. The owner of the
    /// data directory may read any.
    pub fn readable_queue(&mut self, name: &str) -> Result<Arc<HostedQueue>> {
        self.authorize(Permission::Read, ResourceKind::Queue, name)?;
        if self.authorizer.is_unrestricted() {
            return Ok(self.vhost.queue(name)?);
        }
        Ok(self.vhost.queue_for(name, self.connection_id())?)
    }

    /// Lists a channel for operators, unless it `is_new` and its user has too many.
    pub fn register_channel(&mut self, number: u16, is_new: bool) -> Result<Arc<ChannelStats>> {
        self.refresh_permissions();
        let Some(client) = &self.client else { return Ok(Arc::default()) };
        let limit = self.authorizer.stored_user().and_then(|user| user.max_channels()).filter(|_| is_new);
        let stats = Arc::<ChannelStats>::default();
        self.broker.clients.open_channel(client, number, stats.clone(), limit)?;
        if is_new {
            client.report_channel("channel.created", number);
        }
        Ok(stats)
    }

    /// Stops listing a channel, and adds its counts to the virtual host's totals.
    pub fn unregister_channel(&self, number: u16, stats: &ChannelStats) {
        if let Some(client) = &self.client {
            if self.broker.clients.close_channel(client, number) {
                client.report_channel("channel.closed", number);
            }
            return;
        }
        self.vhost.past_traffic.absorb_sizes(&stats.traffic);
        for count in OPERATOR_COUNTS {
            self.vhost.past_traffic.add(count, stats.traffic.get(count));
        }
    }

    /// Reports an event about a consumer. `headers` gives those besides its names.
    pub fn report_consumer(&self, key: &str, channel: u16, source: &DeliverySource, headers: impl FnOnce() -> Json) {
        let (Some(client), Some(queue), Some(tag)) = (&self.client, &source.queue, &source.tag) else { return };
        if !queue.is_for_replies() {
            client.report(key, || {
                let mut headers = headers();
                headers["channel"] = client.channel_pid(channel).into();
                headers["queue"] = (*queue.name).into();
                headers["consumer_tag"] = (**tag).into();
                headers
            });
        }
    }

    pub fn report_new_consumer(&self, channel: u16, source: &DeliverySource, consumer: &ConsumerRecord) {
        self.report_consumer("consumer.created", channel, source, || {
            json!({
                "ack_required": !consumer.no_ack,
                "exclusive": consumer.exclusive,
                "prefetch_count": consumer.prefetch,
                "arguments": from_table(consumer.arguments.view()),
            })
        });
    }

    /// Audits a request of a client that has destroyed something. An operator's requests are audited by management.
    pub fn audit(&self, action: &str, kind: ResourceKind, name: &str) {
        if let Some(client) = &self.client {
            let record = AuditRecord::action(client.actor(), action).with("vhost", &self.vhost.name);
            self.broker.audit.record(record.with(kind.name(), name));
        }
    }

    /// Has [`super::Session::poll`] visit a channel until it waits for nothing.
    #[inline]
    pub fn note_waiting(&mut self, channel: u16) {
        if !self.waiting_channels.contains(&channel) {
            self.waiting_channels.push(channel);
        }
    }

    /// Whether a request that `ticket` covers may be answered. A recorded session's output waits for its commits anyway.
    #[inline]
    pub fn may_answer(&mut self, ticket: Ticket) -> bool {
        self.recorder.is_some() || self.has_passed(ticket)
    }

    pub fn ack_mode(&self, no_ack: bool) -> Acking {
        match no_ack {
            false => Acking::ByClient,
            true if self.recorder.is_some() => Acking::OnReceipt,
            true => Acking::OnSend,
        }
    }

    /// Whether `ticket` has passed. If not, the session is woken when it does, or when an earlier one does.
    #[inline]
    pub fn has_passed(&mut self, ticket: Ticket) -> bool {
        let store = self.broker.store();
        let committed = store.committed();
        if ticket > committed && (self.awaited <= committed || ticket < self.awaited) {
            self.awaited = ticket;
            store.wake_at(ticket, self.waker.clone());
        }
        ticket <= committed
    }

    #[inline]
    pub fn expect_ack_by(&mut self, deadline: Deadline) {
        if deadline < self.ack_deadline {
            self.ack_deadline = deadline;
            self.ack_deadline_moved = true;
        }
    }

    /// Stops or restarts deliveries, after the count of unacknowledged ones has changed.
    pub fn limit_unacked(&self) {
        self.mailbox.pause(self.unacked >= self.max_unacked);
    }

    /// A get cannot be held back as a consumer can, so it is refused well past the consumers' limit.
    pub fn is_full_of_unacked(&self) -> bool {
        self.unacked >= self.max_unacked.saturating_add(self.max_unacked / 10)
    }

    pub fn has_exclusive_queues(&self) -> bool {
        self.exclusive_queues.iter().any(|queue| !queue.is_deleted())
    }

    /// The queue behind one of its addresses for direct replies, which is in no topology.
    pub fn own_reply_queue(&self, address: &str) -> Option<Arc<HostedQueue>> {
        let queues = if address.starts_with(REPLY_PREFIX) { &self.exclusive_queues[..] } else { &[] };
        queues.iter().rfind(|queue| *queue.name == *address).cloned()
    }

    pub fn exclusive_queue_count(&self) -> usize {
        self.exclusive_queues.len()
    }

    pub fn add_exclusive_queue(&mut self, queue: Arc<HostedQueue>) {
        // Deleted queues are weeded out only when the list would have to grow, which keeps adding cheap.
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
