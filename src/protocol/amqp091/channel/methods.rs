//! The methods that are not batched, each as a request to the session and a reply.

use std::sync::Arc;

use super::{AmqpChannel, ChannelContext, ChannelPhase, Suspension, text};
use crate::message::Table;
use crate::protocol::amqp091::codec::method::*;
use crate::protocol::amqp091::codec::{ReplyCode, Result};
use crate::protocol::amqp091::writer::wire_count;
use crate::session::{ConsumerArguments, Credit, QueueRequest, SubscribeRequest};
use crate::store::Ticket;
use crate::vhost::{Binding, DeleteConditions, Endpoint, ExchangeDeclaration};

/// A `basic.get` waits while the client has this many bytes unread.
const MAX_UNREAD_GETS: usize = 1 << 20;

/// The name of something to declare, bind or delete. As in RabbitMQ, line ends in it are dropped.
fn clean_name(bytes: &[u8]) -> Result<Arc<str>> {
    Ok(text(bytes)?.replace(['\r', '\n'], "").into())
}

fn binding(source: &[u8], destination: Endpoint, key: &[u8], arguments: Table<'_>) -> Result<Binding> {
    Ok(Binding {
        source: clean_name(source)?,
        destination,
        key: text(key)?.as_bytes().into(),
        arguments: arguments.to_owned(),
    })
}

fn declare_exchange(declare: ExchangeDeclare<'_>, context: &mut ChannelContext<'_>) -> Result<Ticket> {
    let ExchangeDeclare { durable, auto_delete, internal, .. } = declare;
    let name = clean_name(declare.exchange)?;
    if declare.passive {
        context.session.check_exchange(&name)?;
        return Ok(Ticket::NONE);
    }
    let type_name = text(declare.kind)?.into();
    let arguments = declare.arguments.to_owned();
    Ok(context.session.declare_exchange(ExchangeDeclaration {
        name,
        type_name,
        durable,
        auto_delete,
        internal,
        arguments,
    })?)
}

fn recover(requeue: bool, context: &mut ChannelContext<'_>) -> Result<()> {
    if !requeue {
        return Err(ReplyCode::NotImplemented.because("requeue=false"));
    }
    context.session.requeue_all();
    Ok(())
}

fn set_qos(qos: BasicQos, context: &mut ChannelContext<'_>) -> Result<()> {
    if qos.prefetch_size != 0 {
        return Err(ReplyCode::NotImplemented.because(format!("prefetch_size!=0 ({})", qos.prefetch_size)));
    }
    let credit = if qos.global { Credit::Shared(qos.prefetch_count) } else { Credit::PerConsumer(qos.prefetch_count) };
    context.session.set_credit(credit, context.writer);
    Ok(())
}

impl AmqpChannel {
    /// Handles the methods whose reply never waits, and passes the others on.
    pub(super) fn call(&mut self, method: Method<'_>, context: &mut ChannelContext<'_>) -> Result<()> {
        let reply = match method {
            Method::BasicConsume(consume) => return self.consume(consume, context),
            Method::BasicCancel(BasicCancel { consumer_tag, no_wait }) => {
                context.session.cancel(text(consumer_tag)?, context.writer);
                if no_wait {
                    return Ok(());
                }
                Method::BasicCancelOk(BasicCancelOk { consumer_tag })
            }
            Method::BasicGet(get) => {
                context.session.begin_get(&self.queue_name(text(get.queue)?)?, get.no_ack)?;
                return self.poll_get(context);
            }
            Method::BasicRecoverAsync(method) => return recover(method.requeue, context),
            Method::BasicRecover(method) => {
                recover(method.requeue, context)?;
                Method::BasicRecoverOk(BasicRecoverOk {})
            }
            Method::BasicQos(qos) => {
                set_qos(qos, context)?;
                Method::BasicQosOk(BasicQosOk {})
            }
            Method::ConfirmSelect(select) => {
                context.session.enable_confirms()?;
                if select.no_wait {
                    return Ok(());
                }
                Method::ConfirmSelectOk(ConfirmSelectOk {})
            }
            Method::TxSelect(_) => {
                context.session.enable_transactions()?;
                Method::TxSelectOk(TxSelectOk {})
            }
            Method::TxCommit(_) => return self.commit(context),
            Method::TxRollback(_) => {
                context.session.roll_back()?;
                Method::TxRollbackOk(TxRollbackOk {})
            }
            Method::ChannelClose(_) => {
                context.session.release(context.writer);
                self.state = ChannelPhase::Closed;
                Method::ChannelCloseOk(ChannelCloseOk {})
            }
            Method::ChannelFlow(ChannelFlow { active: true }) => Method::ChannelFlowOk(ChannelFlowOk { active: true }),
            Method::ChannelFlow(_) => return Err(ReplyCode::NotImplemented.because("active=false")),
            Method::AccessRequest(_) => Method::AccessRequestOk(AccessRequestOk { ticket: 1 }),
            // Some clients answer the broker's basic.cancel.
            Method::BasicCancelOk(_) => return Ok(()),
            Method::ChannelOpen(_) => return Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            _ => return self.change_topology(method, context),
        };
        reply.write(self.number, context.writer.outbox.buffer());
        Ok(())
    }

    /// The exchange and queue classes. A reply to a change of something durable waits for its sync.
    fn change_topology(&mut self, method: Method<'_>, context: &mut ChannelContext<'_>) -> Result<()> {
        let is_read = matches!(method, Method::ExchangeDeclare(ExchangeDeclare { passive: true, .. }));
        let session = &mut context.session;
        let (ticket, no_wait, reply) = match method {
            Method::QueueDeclare(method) => return self.declare_queue(method, context),
            Method::ExchangeDeclare(method) => {
                (declare_exchange(method, context)?, method.no_wait, Method::ExchangeDeclareOk(ExchangeDeclareOk {}))
            }
            Method::ExchangeDelete(ExchangeDelete { exchange, if_unused, no_wait, .. }) => {
                let ticket = session.delete_exchange(&clean_name(exchange)?, if_unused)?;
                (ticket, no_wait, Method::ExchangeDeleteOk(ExchangeDeleteOk {}))
            }
            Method::ExchangeBind(ExchangeBind { source, destination, routing_key, arguments, no_wait, .. }) => {
                let binding = binding(source, Endpoint::Exchange(clean_name(destination)?), routing_key, arguments)?;
                (session.bind(&binding)?, no_wait, Method::ExchangeBindOk(ExchangeBindOk {}))
            }
            Method::ExchangeUnbind(ExchangeUnbind { source, destination, routing_key, arguments, no_wait, .. }) => {
                let binding = binding(source, Endpoint::Exchange(clean_name(destination)?), routing_key, arguments)?;
                (session.unbind(&binding)?, no_wait, Method::ExchangeUnbindOk(ExchangeUnbindOk {}))
            }
            Method::QueueBind(QueueBind { queue, exchange, routing_key, arguments, no_wait, .. }) => {
                let binding = self.queue_binding(queue, exchange, routing_key, arguments)?;
                (session.bind(&binding)?, no_wait, Method::QueueBindOk(QueueBindOk {}))
            }
            Method::QueueUnbind(QueueUnbind { queue, exchange, routing_key, arguments, .. }) => {
                let binding = self.queue_binding(queue, exchange, routing_key, arguments)?;
                (session.unbind(&binding)?, false, Method::QueueUnbindOk(QueueUnbindOk {}))
            }
            Method::QueuePurge(QueuePurge { queue, no_wait, .. }) => {
                let removed = session.purge_queue(&self.queue_name(text(queue)?)?)?;
                let message_count = wire_count(removed.count);
                (removed.ticket, no_wait, Method::QueuePurgeOk(QueuePurgeOk { message_count }))
            }
            Method::QueueDelete(QueueDelete { queue, if_unused, if_empty, no_wait, .. }) => {
                let conditions = DeleteConditions { if_unused, if_empty, expired: false };
                let removed = session.delete_queue(&self.queue_name(&clean_name(queue)?)?, conditions)?;
                let message_count = wire_count(removed.count);
                (removed.ticket, no_wait, Method::QueueDeleteOk(QueueDeleteOk { message_count }))
            }
            _ => return Err(ReplyCode::CommandInvalid.because("unimplemented method")),
        };
        if !no_wait {
            self.reply(ticket, reply, context);
        }
        if is_read {
            self.conclude_read(context);
        }
        Ok(())
    }

    /// The empty name stands for the queue last declared on the channel.
    fn queue_name(&self, name: &str) -> Result<Arc<str>> {
        let last =
            || self.last_queue.clone().ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"));
        if name.is_empty() { last() } else { Ok(name.into()) }
    }

    /// With no queue name and no key, both are the name of the last declared queue.
    fn queue_binding(&self, queue: &[u8], exchange: &[u8], key: &[u8], arguments: Table<'_>) -> Result<Binding> {
        let name = self.queue_name(&clean_name(queue)?)?;
        let key = if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key };
        binding(exchange, Endpoint::Queue(name.clone()), key, arguments)
    }

    fn declare_queue(&mut self, declare: QueueDeclare<'_>, context: &mut ChannelContext<'_>) -> Result<()> {
        let QueueDeclare { passive, durable, exclusive, auto_delete, .. } = declare;
        let name = clean_name(declare.queue)?;
        let arguments = declare.arguments.to_owned();
        let queue = context.session.declare_queue(QueueRequest {
            name,
            passive,
            durable,
            exclusive,
            auto_delete,
            arguments,
        })?;
        if !declare.no_wait {
            let reply = QueueDeclareOk {
                queue: queue.name.as_bytes(),
                message_count: wire_count(queue.ready_messages),
                consumer_count: wire_count(queue.consumers),
            };
            self.reply(queue.ticket, Method::QueueDeclareOk(reply), context);
        }
        if passive || !declare.no_wait {
            self.conclude_read(context);
        }
        self.last_queue = Some(queue.name);
        Ok(())
    }

    fn consume(&mut self, consume: BasicConsume<'_>, context: &mut ChannelContext<'_>) -> Result<()> {
        let tag = context.session.subscribe(SubscribeRequest {
            queue: &self.queue_name(text(consume.queue)?)?,
            tag: text(consume.consumer_tag)?,
            no_ack: consume.no_ack,
            exclusive: consume.exclusive,
            waits_for_credit: false,
            arguments: ConsumerArguments::parse(consume.arguments),
        })?;
        if !consume.no_wait {
            BasicConsumeOk { consumer_tag: tag.as_bytes() }.write(self.number, context.writer.outbox.buffer());
        }
        self.conclude_read(context);
        Ok(())
    }

    pub(super) fn poll_get(&mut self, context: &mut ChannelContext<'_>) -> Result<()> {
        // The gets in a backlog are handled in a row, whether or not the client reads, so their answers need a bound.
        if context.writer.outbox.len() > MAX_UNREAD_GETS || !context.session.poll_get(context.writer)? {
            self.suspended = Some(Suspension::Get);
        } else {
            self.conclude_read(context);
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, context: &mut ChannelContext<'_>) -> Result<()> {
        match context.session.commit(context.writer)? {
            Some(ticket) => self.reply(ticket, Method::TxCommitOk(TxCommitOk {}), context),
            None => self.leave_unfinished(Suspension::Commit, context),
        }
        Ok(())
    }
}
