//! Sending messages to a queue of the old broker. Each leaves its queue here once it is confirmed there.
//!
//! A message has been routed already, so it must reach that one queue, and should keep its routing key.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Migration;
use super::differences::remote_outbox_declaration;
use super::names::{entry_to, remote_outbox_of};
use super::pair::{PairDirection, PairRole, QueuePair};
use crate::bridge::client::AmqpClient;
use crate::bridge::error::{LinkError, Result};
use crate::bridge::pump::rename_cc;
use crate::bridge::unconfirmed::Unconfirmed;
use crate::message::{FieldArray, FieldTable, Message, Parts, Properties, Property, Value};
use crate::sys::clock::{sleep, timeout};
use crate::sys::hash::HashSet;
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, HostedQueue};

pub const OLD_ALARM: &str = "the old broker has an alarm, and takes no messages";
const MAX_BATCH: usize = 1000;
/// How long to wait for messages that are being read from disk, or are not synced yet.
const LEASE_PAUSE: Duration = Duration::from_millis(2);
const BLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A connection remembers this many helpers that it has declared.
const MAX_REMEMBERED: usize = 10_000;

/// What one connection keeps between batches.
#[derive(Default)]
pub struct PushState {
    is_confirming: bool,
    unconfirmed: Unconfirmed<()>,
    declared: HashSet<String>,
}

pub struct Pusher<'a> {
    pub migration: &'a Migration,
    pub pair: &'a QueuePair,
    pub client: &'a mut AmqpClient,
    pub state: &'a mut PushState,
}

impl Pusher<'_> {
    /// Sends the first messages of `queue`. Fails if the old broker refuses any.
    pub async fn push_batch(&mut self, queue: &Arc<HostedQueue>) -> Result<()> {
        if !std::mem::replace(&mut self.state.is_confirming, true) {
            self.client.enable_confirms().await?;
        }
        let leased = self.pair.vhost.lease_first(queue, MAX_BATCH);
        if leased.messages().len() == 0 {
            return self.client.serve_during(sleep(LEASE_PAUSE)).await;
        }
        for message in leased.messages() {
            self.publish(message).await?;
            self.state.unconfirmed.push(());
        }
        let answers = self.await_confirms().await?;
        leased.remove(&answers);
        let accepted = answers.iter().filter(|is_accepted| **is_accepted).count();
        self.pair.pushed.fetch_add(accepted as u64, Relaxed);
        self.migration.link.count_forwarded(accepted as u64);
        if accepted < answers.len() {
            Err(LinkError::new("the queue there is full, and refuses the messages"))
        } else {
            Ok(())
        }
    }

    async fn await_confirms(&mut self) -> Result<Vec<bool>> {
        let mut answers = Vec::new();
        while !self.state.unconfirmed.is_empty() {
            let confirmed = self.client.serve_until(|client| !client.inbox.confirmations.is_empty());
            timeout(BLOCK_CHECK_INTERVAL, confirmed).await.unwrap_or(Ok(()))?;
            for confirmation in self.client.inbox.confirmations.drain(..) {
                self.state.unconfirmed.note(confirmation);
            }
            answers.extend(
                std::iter::from_fn(|| self.state.unconfirmed.take_answered()).map(|((), is_accepted)| is_accepted),
            );
            // Consumers that have come here can end the alarm, but not through a connection that it blocks.
            let must_leave = self.pair.direction() == Some(PairDirection::Pull) || !self.migration.is_linked();
            match (self.client.inbox.is_blocked, must_leave) {
                (true, true) => return Err(LinkError::new(OLD_ALARM)),
                (true, false) => self.pair.link.fail(OLD_ALARM),
                (false, _) => {}
            }
        }
        Ok(answers)
    }

    async fn publish(&mut self, message: &Message) -> Result<()> {
        let outgoing = message.outgoing_properties();
        let mut parts = Parts { properties: Properties::trusted(&outgoing), ..message.parts() };
        let queue = self.pair.there.clone();
        let mut changes = Vec::new();
        let user = self.migration.old.amqp.as_ref().and_then(|uri| uri.user.as_deref()).unwrap_or_default();
        let is_foreign = parts.properties.get(Property::UserId).is_some_and(|claimed| claimed != user.as_bytes());
        if is_foreign && !self.migration.may_impersonate.load(Relaxed) {
            changes.push((Property::UserId, None));
        }
        let reply_outbox = self.link_reply_queue(parts.properties.get(Property::ReplyTo)).await?;
        changes.extend(reply_outbox.as_ref().map(|name| (Property::ReplyTo, Some(name.as_bytes()))));

        // Only its owner may bind an exclusive queue, and nobody minds if one that has gone gets nothing.
        let is_private = matches!(&self.pair.role, PairRole::Outbox(outbox) if !outbox.durable);
        let is_by_name = parts.exchange.is_empty() && parts.routing_key == queue.as_bytes();
        let (entry, headers);
        if is_by_name && parts.properties.header("CC").is_none() {
            // It goes as it came.
        } else if is_private {
            headers = address_by_name(self.pair, &mut parts);
            changes.push((Property::Headers, Some(headers.view().as_bytes())));
        } else {
            entry = self.declare_entry(&String::from_utf8_lossy(parts.exchange)).await?;
            parts.exchange = entry.as_bytes();
        }
        let properties = parts.properties.with(&changes);
        self.client.publish(Parts { properties: Properties::trusted(&properties), ..parts }, !is_private);
        Ok(())
    }

    /// Returns whether this connection has yet to declare `name`.
    fn is_new(&mut self, name: &str) -> bool {
        if self.state.declared.len() >= MAX_REMEMBERED {
            self.state.declared.clear();
        }
        !self.state.declared.contains(name) && self.state.declared.insert(name.into())
    }

    async fn declare_entry(&mut self, exchange: &str) -> Result<String> {
        let name = entry_to(&self.pair.there, exchange);
        if self.is_new(&name) {
            let source: Arc<str> = name.as_str().into();
            let entry = ExchangeDeclaration {
                name: source.clone(),
                type_name: "fanout".into(),
                durable: true,
                auto_delete: true,
                ..Default::default()
            };
            self.client.declare_exchange(&entry).await?;
            let destination = Endpoint::Queue(self.pair.there.clone());
            self.client.bind(&Binding { source, destination, key: [].into(), arguments: FieldTable::new() });
            self.client.replies().await?;
        }
        Ok(name)
    }

    /// If a request names a reply queue that only this broker can have, returns the remote outbox that takes the reply there.
    async fn link_reply_queue(&mut self, reply_to: Option<&[u8]>) -> Result<Option<String>> {
        let vhost = &self.pair.vhost;
        let is_private = |name: &&str| {
            vhost.reply_address_exists(name) == Some(true) || vhost.queue(name).is_ok_and(|queue| queue.owner.is_some())
        };
        let Some(outbox) =
            reply_to.and_then(|name| str::from_utf8(name).ok()).filter(is_private).and_then(remote_outbox_of)
        else {
            return Ok(None);
        };
        if self.is_new(&outbox) {
            self.client.declare_queue(&remote_outbox_declaration(&outbox)).await?;
            self.migration.wake.notify_one();
        }
        Ok(Some(outbox))
    }
}

/// Has the default exchange take a message to the queue, and returns its headers for that. The queue's name goes in
/// `BCC`, which is not delivered, unless the routing key would lead to another queue as well.
fn address_by_name<'p>(pair: &'p QueuePair, parts: &mut Parts<'p>) -> FieldTable {
    let (vhost, queue) = (&pair.vhost, &*pair.there);
    let mut headers: FieldTable = parts.properties.headers().iter().map(rename_cc).collect();
    parts.exchange = b"";
    let key = String::from_utf8_lossy(parts.routing_key);
    if vhost.queue(&key).is_ok() || vhost.outbox(&key).is_some() {
        parts.routing_key = queue.as_bytes();
    } else {
        headers.push("BCC", Value::Array(FieldArray::from_iter([Value::text(queue)]).view()));
    }
    headers
}
