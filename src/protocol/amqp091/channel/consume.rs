//! `basic.qos`, `basic.consume`, `basic.cancel` and `basic.get`.

use std::sync::Arc;

use super::deliver::Source;
use super::{Channel, ConnectionContext, Parked, text};
use crate::broker::Gauge;
use crate::broker::access::Permission;
use crate::message::Table;
use crate::protocol::amqp091::codec::method::*;
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode, Result};
use crate::queue::{ConsumerAddress, Got, Subscription};
use crate::resource::ResourceKind;
use crate::services::Count;
use crate::store::Ticket;
use crate::time::Millis;
use crate::vhost::{HostedQueue, REPLY_TO, unique_name};

/// A `basic.get` waits while the client has this many bytes unread.
const MAX_UNREAD_GETS: usize = 1 << 20;

/// How long a delivery may wait for its ack: as the consumer says, or else its queue, or else the broker.
fn ack_timeout(arguments: Table<'_>, queue: &HostedQueue, context: &ConnectionContext) -> Millis {
    let own =
        arguments.get("x-consumer-timeout").and_then(|value| value.as_integer()?.try_into().ok()).map(Millis::new);
    own.or_else(|| queue.inspect(|queue| queue.settings().consumer_timeout))
        .unwrap_or_else(|| context.broker.current_config().consumer_timeout)
}

impl Channel {
    pub(super) fn set_qos(&mut self, qos: BasicQos, context: &mut ConnectionContext) -> Result<()> {
        if qos.prefetch_size != 0 {
            return Err(ReplyCode::NotImplemented.because(format!("prefetch_size!=0 ({})", qos.prefetch_size)));
        }
        self.catch_up(context);
        let receiver = self.receiver.get_or_insert_default();
        if !qos.global {
            receiver.prefetch = qos.prefetch_count;
        } else if qos.prefetch_count > 0 && receiver.window.limit() == 0 {
            receiver.unacked.retain(|_, unacked| {
                receiver.window.adopt(&mut unacked.lease);
                true
            });
        }
        receiver.window.set_limit(if qos.global { qos.prefetch_count } else { 0 });
        self.stats.set(Gauge::Prefetch, receiver.prefetch.into());
        self.stats.set(Gauge::GlobalPrefetch, receiver.window.limit().into());
        Ok(())
    }

    pub(super) fn consume(&mut self, consume: BasicConsume<'_>, context: &mut ConnectionContext) -> Result<()> {
        let name = self.queue_name(text(consume.queue)?)?;
        let tag: Arc<str> = if consume.consumer_tag.is_empty() {
            unique_name("amq.ctag-").into()
        } else {
            text(consume.consumer_tag)?.into()
        };
        let receiver = self.receiver.get_or_insert_default();
        if receiver.by_tag.contains_key(&tag) {
            return Err(ReplyCode::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        let (address, mailbox) = (
            ConsumerAddress { channel: self.number, source: receiver.sources.vacant_key() as u32 },
            context.client.mailbox.clone(),
        );
        let mut source = Source {
            queue: None,
            tag: Some(tag.clone()),
            key: None,
            no_ack: consume.no_ack,
            timeout: Millis::ZERO,
            outstanding: 0,
        };
        if &*name != REPLY_TO {
            context.authorizer.check(Permission::Read, ResourceKind::Queue, &name)?;
            let queue = context.vhost.queue_for(&name, Some(context.client.id))?;
            let subscription = Subscription {
                mailbox,
                address,
                connection: context.client.id,
                tag: tag.clone(),
                no_ack: consume.no_ack,
                exclusive: consume.exclusive,
                prefetch: receiver.prefetch,
                window: receiver.window.clone(),
                priority: 0,
                arguments: consume.arguments.to_owned(),
            };
            source.key = Some(context.vhost.subscribe(&queue, subscription)?);
            (source.timeout, source.queue) = (ack_timeout(consume.arguments, &queue, context), Some(queue));
        } else if receiver.reply_address.is_some() {
            return Err(ProtocolError::precondition("reply consumer already set"));
        } else if consume.no_ack {
            receiver.reply_address = Some(context.vhost.open_reply_address(mailbox, address)?);
        } else {
            return Err(ProtocolError::precondition("reply consumer cannot acknowledge"));
        }
        receiver.sources.insert(source);
        receiver.by_tag.insert(tag.clone(), address.source);
        self.stats.set(Gauge::Consumers, receiver.by_tag.len() as u64);
        self.reply(
            consume.no_wait,
            Ticket::NONE,
            Method::BasicConsumeOk(BasicConsumeOk { consumer_tag: tag.as_bytes() }),
            context,
        );
        Ok(())
    }

    pub(super) fn cancel(&mut self, cancel: BasicCancel<'_>, context: &mut ConnectionContext) -> Result<()> {
        let tag = text(cancel.consumer_tag)?;
        if let Some(&index) = self.receiver.as_ref().and_then(|receiver| receiver.by_tag.get(tag)) {
            self.stop_consuming(index, context);
            self.catch_up(context);
            self.receiver.get_or_insert_default().retire(index, &self.stats);
        }
        self.reply(
            cancel.no_wait,
            Ticket::NONE,
            Method::BasicCancelOk(BasicCancelOk { consumer_tag: cancel.consumer_tag }),
            context,
        );
        Ok(())
    }

    /// Has no more deliveries come for a consumer. Those in the mailbox are still its own.
    pub(super) fn stop_consuming(&mut self, index: u32, context: &ConnectionContext) {
        let receiver = self.receiver.get_or_insert_default();
        let source = &receiver.sources[index as usize];
        if let Some((queue, key)) = source.queue.as_ref().zip(source.key) {
            context.vhost.change().with(queue, |queue, turn| queue.unsubscribe(key, turn));
            context.vhost.auto_delete_if_unused(queue);
        } else if let Some(address) = receiver.reply_address.take() {
            context.vhost.close_reply_address(&address);
        }
    }

    pub(super) fn get(&mut self, get: BasicGet<'_>, context: &mut ConnectionContext) -> Result<()> {
        let name = self.queue_name(text(get.queue)?)?;
        context.authorizer.check(Permission::Read, ResourceKind::Queue, &name)?;
        self.get_from(context.vhost.queue_for(&name, Some(context.client.id))?, get.no_ack, context)
    }

    pub(super) fn get_from(
        &mut self,
        queue: Arc<HostedQueue>,
        no_ack: bool,
        context: &mut ConnectionContext,
    ) -> Result<()> {
        // Gets that waited behind a parked one are handled in a row, whether or not the client reads.
        if context.out.len() > MAX_UNREAD_GETS {
            self.parked = Some(Parked::Get { queue, no_ack });
            return Ok(());
        }
        let (got, remaining) = context.vhost.change().get(&queue, no_ack, &context.waker)?;
        let traffic = &self.stats.traffic;
        match got {
            Got::Wait => self.parked = Some(Parked::Get { queue, no_ack }),
            Got::Empty => {
                traffic.count(Count::GotEmpty, 1);
                BasicGetEmpty::default().write(self.number, context.out.buffer());
            }
            Got::Message(lease) => {
                let (receiver, message) = (self.receiver.get_or_insert_default(), &lease.message);
                receiver.last_tag += 1;
                let reply = BasicGetOk {
                    delivery_tag: receiver.last_tag,
                    redelivered: lease.redelivered,
                    exchange: message.exchange(),
                    routing_key: message.routing_key(),
                    message_count: super::declare::count(remaining),
                };
                reply.write(self.number, context.out.buffer());
                context.out.content(self.number, message, &lease.outgoing_properties(), context.frame_max);
                traffic.count(if no_ack { Count::GotNoAck } else { Count::Got }, 1);
                traffic.count(Count::Redelivered, lease.redelivered.into());
                if context.vhost.is_tracing() {
                    context.trace_delivery(self.number, &lease, &queue.name);
                }
                if !no_ack {
                    let timeout = ack_timeout(Table::default(), &queue, context);
                    let source = receiver.sources.insert(Source {
                        queue: Some(queue),
                        tag: None,
                        key: None,
                        no_ack,
                        timeout,
                        outstanding: 0,
                    });
                    receiver.track(source as u32, lease, context.now(), context);
                    self.stats.set(Gauge::Unacked, receiver.unacked.len() as u64);
                    if context.is_full_of_unacked() {
                        return Err(ProtocolError::precondition(
                            "too many unacknowledged deliveries on this connection",
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}
