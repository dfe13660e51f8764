//! Direct reply-to: replies that go straight to the requester's channel, through no queue.

use std::sync::Arc;

use crate::message::Message;
use crate::queue::{ConsumerAddress, DropCause, Lease, Mail, Mailbox};
use crate::sys::hash::HashMap;
use crate::sys::sync::RwLock;
use crate::vhost::{Result, Vhost, unique_name};

/// The name that a requester consumes from, and puts in `reply-to`.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// The broker replaces that name with an address of the requester's own, which begins with this.
pub const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";
const ADDRESS_LENGTH: usize = REPLY_PREFIX.len() + 22;

#[derive(Default)]
pub struct Replies(RwLock<HashMap<String, (Arc<Mailbox>, ConsumerAddress)>>);

impl Vhost {
    /// Returns whether the reply counts as routed. As in RabbitMQ, one to a requester who has left does.
    pub fn send_reply(&self, address: &str, message: &Message) -> bool {
        let is_routed = address.len() == ADDRESS_LENGTH;
        match self.replies.0.read().get(address).filter(|(mailbox, _)| !mailbox.is_overflowing()) {
            Some((mailbox, to)) => {
                let mut mail = Mail::default();
                mail.deliver(*to, Lease::unqueued(message.clone()));
                mailbox.post(mail);
            }
            None => self.services.drops.count(DropCause::Undelivered, is_routed.into()),
        }
        is_routed
    }
    /// Returns the address that reaches the consumer.
    pub fn open_reply_address(&self, mailbox: Arc<Mailbox>, consumer: ConsumerAddress) -> Result<String> {
        let address = unique_name(REPLY_PREFIX);
        self.replies.0.write().insert(address.clone(), (mailbox, consumer));
        Ok(address)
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
