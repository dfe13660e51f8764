//! Direct reply-to: replies that go straight to the requester's channel.
//!
//! In a cluster a reply has to outlive its leader. There it passes through a queue, which is exclusive to the requester
//! and is not in the topology, so nobody else can see it or bind to it.

use std::sync::Arc;

use crate::arguments::{self, QueueType};
use crate::ids::ConnectionId;
use crate::message::{FieldTable, Message, Value};
use crate::queue::{Admission, ConsumerAddress, DropCause, Lease, Mail, Mailbox};
use crate::sys::hash::HashMap;
use crate::sys::sync::RwLock;
use crate::vhost::{Applied, Change, HostedQueue, QueueDeclaration, Vhost, unique_name};

/// The name that a requester consumes from, and puts in `reply-to`.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// The broker replaces that name with an address of the requester's own, which begins with this.
pub const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";
const ADDRESS_LENGTH: usize = REPLY_PREFIX.len() + 22;
/// Past this, a queue of replies drops the oldest. The largest message fits.
const MAX_QUEUED_BYTES: i64 = 1 << 30;

enum Requester {
    Consumer(Arc<Mailbox>, ConsumerAddress),
    Queue(Arc<HostedQueue>),
}

#[derive(Default)]
pub struct Replies(RwLock<HashMap<String, Requester>>);

impl HostedQueue {
    pub fn is_for_replies(&self) -> bool {
        self.name.starts_with(REPLY_PREFIX)
    }
}

impl Change<'_> {
    /// Returns whether the reply counts as routed. As in RabbitMQ, one to a requester who has left does.
    pub fn send_reply(&mut self, address: &str, message: &Message) -> bool {
        let is_routed = address.len() == ADDRESS_LENGTH;
        let queue = match self.vhost.replies.0.read().get(address) {
            Some(Requester::Consumer(mailbox, to)) if !mailbox.is_overflowing() => {
                let mut mail = Mail::default();
                mail.deliver(*to, Lease::unqueued(message.clone()));
                mailbox.post(mail);
                return is_routed;
            }
            Some(Requester::Queue(queue)) => Some(queue.clone()),
            Some(Requester::Consumer(..)) | None => None,
        };
        let admitted = queue.and_then(|queue| {
            self.with(&queue, |queue, turn| queue.enqueue(message.clone(), Admission::default(), turn))
        });
        if admitted.is_none() {
            self.vhost.services.drops.count(DropCause::Undelivered, is_routed.into());
        }
        is_routed
    }
}

impl Vhost {
    /// Returns the address that reaches the consumer.
    pub fn open_reply_address(&self, mailbox: Arc<Mailbox>, consumer: ConsumerAddress) -> String {
        let address = unique_name(REPLY_PREFIX);
        self.replies.0.write().insert(address.clone(), Requester::Consumer(mailbox, consumer));
        address
    }

    /// The queue behind `address`, which is made if need be. It goes with its consumer.
    pub fn open_reply_queue(&self, address: &str, owner: ConnectionId) -> Arc<HostedQueue> {
        if let Some(Requester::Queue(queue)) = self.replies.0.read().get(address) {
            return queue.clone();
        }
        let limit = Value::I64(MAX_QUEUED_BYTES);
        let arguments = FieldTable::new().with(arguments::MAX_LENGTH_BYTES.name(), limit);
        let declaration =
            QueueDeclaration { name: address.into(), durable: false, auto_delete: true, arguments, owner: Some(owner) };
        let id = self.services.store.new_owner();
        let queue = HostedQueue::new(self, id, QueueType::Classic, declaration, Applied::default());
        self.store_queue(&queue);
        self.add_reply_queue(&queue);
        queue
    }

    pub(in crate::vhost) fn add_reply_queue(&self, queue: &Arc<HostedQueue>) {
        self.replies.0.write().insert(queue.name.to_string(), Requester::Queue(queue.clone()));
    }

    /// Once this returns, no further reply is posted.
    pub fn close_reply_address(&self, address: &str) {
        self.replies.0.write().remove(address);
    }

    /// For a name that belongs to direct reply-to, whether a declare finds it.
    pub fn reply_address_exists(&self, name: &str) -> Option<bool> {
        if name == REPLY_TO {
            return Some(true);
        }
        name.starts_with(REPLY_PREFIX).then(|| self.replies.0.read().contains_key(name))
    }
}
