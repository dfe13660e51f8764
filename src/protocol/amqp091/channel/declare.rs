//! The exchange and queue classes. A reply to a change of something durable waits for its sync.

use std::sync::Arc;

use super::{Channel, ConnectionContext, text};
use crate::broker::access::Permission;
use crate::message::Table;
use crate::protocol::amqp091::codec::method::*;
use crate::protocol::amqp091::codec::{ReplyCode, Result};
use crate::resource::ResourceKind;
use crate::store::Ticket;
use crate::vhost::{
    Binding, DeleteConditions, Endpoint, ExchangeDeclaration, QueueDeclaration, check_not_default, unique_name,
};

/// The name of something to declare, bind or delete. As in RabbitMQ, line ends in it are dropped.
fn clean_name(bytes: &[u8]) -> Result<Arc<str>> {
    Ok(text(bytes)?.replace(['\r', '\n'], "").into())
}

/// A count as a method carries it.
pub(super) fn count(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// The ticket that a reply waits for, when it is about something that may be durable.
fn ticket(durable: bool, context: &ConnectionContext) -> Ticket {
    if durable { context.vhost.definitions_ticket() } else { Ticket::NONE }
}

fn binding(source: &[u8], destination: Endpoint, key: &[u8], arguments: Table<'_>) -> Result<Binding> {
    Ok(Binding {
        source: clean_name(source)?,
        destination,
        key: text(key)?.as_bytes().into(),
        arguments: arguments.to_owned(),
    })
}

/// Adds or removes a binding, and returns the ticket to wait for.
fn change_binding(binding: &Binding, add: bool, context: &ConnectionContext) -> Result<Ticket> {
    binding.check_ends()?;
    context.authorizer.check_binding(binding)?;
    let mut transient = false;
    if let Endpoint::Queue(name) = &binding.destination {
        transient = context.vhost.queue(name).is_ok_and(|queue| !queue.durable || queue.owner.is_some());
        match context
            .vhost
            .exchange(&binding.source)
            .and_then(|_| context.vhost.queue_for(name, Some(context.client.id)))
        {
            Err(error) if add || !error.is_not_found() => return Err(error.into()),
            _ => {}
        }
    }
    if add { context.vhost.bind(binding) } else { context.vhost.unbind(binding) }?;
    // Removing even a transient binding can take a durable auto-delete exchange with it.
    Ok(ticket(!(transient && add), context))
}

impl Channel {
    /// The empty name stands for the queue last declared on the channel.
    pub(super) fn queue_name(&self, name: &str) -> Result<Arc<str>> {
        let last =
            || self.last_queue.clone().ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"));
        if name.is_empty() { last() } else { Ok(name.into()) }
    }

    pub(super) fn declare_exchange(
        &mut self,
        declare: ExchangeDeclare<'_>,
        context: &mut ConnectionContext,
    ) -> Result<()> {
        let ExchangeDeclare { passive, durable, auto_delete, internal, .. } = declare;
        let name = clean_name(declare.exchange)?;
        check_not_default(&name)?;
        if passive {
            context.vhost.exchange(&name)?;
        } else {
            let (type_name, arguments) = (text(declare.kind)?.into(), declare.arguments.to_owned());
            let declaration = ExchangeDeclaration { name, type_name, durable, auto_delete, internal, arguments };
            context.authorizer.declare_exchange(declaration)?;
        }
        self.reply(
            declare.no_wait,
            ticket(durable && !passive, context),
            Method::ExchangeDeclareOk(ExchangeDeclareOk {}),
            context,
        );
        Ok(())
    }

    pub(super) fn delete_exchange(
        &mut self,
        delete: ExchangeDelete<'_>,
        context: &mut ConnectionContext,
    ) -> Result<()> {
        let name = clean_name(delete.exchange)?;
        check_not_default(&name)?;
        context.authorizer.check(Permission::Configure, ResourceKind::Exchange, &name)?;
        context.vhost.delete_exchange(&name, delete.if_unused)?;
        self.reply(delete.no_wait, ticket(true, context), Method::ExchangeDeleteOk(ExchangeDeleteOk {}), context);
        Ok(())
    }

    pub(super) fn bind_exchange(&mut self, bind: ExchangeBind<'_>, context: &mut ConnectionContext) -> Result<()> {
        let destination = Endpoint::Exchange(clean_name(bind.destination)?);
        let ticket =
            change_binding(&binding(bind.source, destination, bind.routing_key, bind.arguments)?, true, context)?;
        self.reply(bind.no_wait, ticket, Method::ExchangeBindOk(ExchangeBindOk {}), context);
        Ok(())
    }

    pub(super) fn unbind_exchange(
        &mut self,
        unbind: ExchangeUnbind<'_>,
        context: &mut ConnectionContext,
    ) -> Result<()> {
        let destination = Endpoint::Exchange(clean_name(unbind.destination)?);
        let ticket = change_binding(
            &binding(unbind.source, destination, unbind.routing_key, unbind.arguments)?,
            false,
            context,
        )?;
        self.reply(unbind.no_wait, ticket, Method::ExchangeUnbindOk(ExchangeUnbindOk {}), context);
        Ok(())
    }

    pub(super) fn declare_queue(&mut self, declare: QueueDeclare<'_>, context: &mut ConnectionContext) -> Result<()> {
        let QueueDeclare { passive, durable, exclusive, auto_delete, .. } = declare;
        let (mut name, vhost) = (clean_name(declare.queue)?, context.vhost.clone());
        let (messages, consumers) = match vhost.reply_address_exists(&name) {
            Some(true) => (0, 1),
            Some(false) => return Err(vhost.not_found(ResourceKind::Queue, &name).into()),
            None => {
                let queue = if passive {
                    vhost.queue_for(&name, Some(context.client.id))?
                } else {
                    let generated = name.is_empty().then(|| unique_name("amq.gen-"));
                    let (owner, arguments) = (exclusive.then_some(context.client.id), declare.arguments.to_owned());
                    let declaration = QueueDeclaration { name: name.clone(), durable, auto_delete, arguments, owner };
                    let (queue, created) = context.authorizer.declare_queue(declaration, generated.as_deref())?;
                    if created && exclusive {
                        context.own(queue.clone());
                    }
                    queue
                };
                name = queue.name.clone();
                let counts = vhost.change().with(&queue, |queue, turn| {
                    queue.touch(turn.now);
                    (queue.ready.count, queue.consumer_count() as u64)
                });
                counts.unwrap_or_default()
            }
        };
        let reply =
            QueueDeclareOk { queue: name.as_bytes(), message_count: count(messages), consumer_count: count(consumers) };
        self.reply(
            declare.no_wait,
            ticket(durable && !passive && !exclusive, context),
            Method::QueueDeclareOk(reply),
            context,
        );
        self.last_queue = Some(name);
        Ok(())
    }

    /// With no queue name and no key, both are the name of the last declared queue.
    fn queue_binding(&self, queue: &[u8], exchange: &[u8], key: &[u8], arguments: Table<'_>) -> Result<Binding> {
        let name = self.queue_name(&clean_name(queue)?)?;
        let key = if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key };
        binding(exchange, Endpoint::Queue(name.clone()), key, arguments)
    }

    pub(super) fn bind_queue(&mut self, bind: QueueBind<'_>, context: &mut ConnectionContext) -> Result<()> {
        let binding = self.queue_binding(bind.queue, bind.exchange, bind.routing_key, bind.arguments)?;
        self.reply(
            bind.no_wait,
            change_binding(&binding, true, context)?,
            Method::QueueBindOk(QueueBindOk {}),
            context,
        );
        Ok(())
    }

    pub(super) fn unbind_queue(&mut self, unbind: QueueUnbind<'_>, context: &mut ConnectionContext) -> Result<()> {
        let binding = self.queue_binding(unbind.queue, unbind.exchange, unbind.routing_key, unbind.arguments)?;
        self.reply(false, change_binding(&binding, false, context)?, Method::QueueUnbindOk(QueueUnbindOk {}), context);
        Ok(())
    }

    pub(super) fn purge_queue(&mut self, purge: QueuePurge<'_>, context: &mut ConnectionContext) -> Result<()> {
        let name = self.queue_name(text(purge.queue)?)?;
        context.authorizer.check(Permission::Read, ResourceKind::Queue, &name)?;
        let queue = context.vhost.queue_for(&name, Some(context.client.id))?;
        let (purged, ticket) = context.vhost.purge(&queue)?;
        let message_count = count(purged);
        self.reply(purge.no_wait, ticket, Method::QueuePurgeOk(QueuePurgeOk { message_count }), context);
        Ok(())
    }

    pub(super) fn delete_queue(&mut self, delete: QueueDelete<'_>, context: &mut ConnectionContext) -> Result<()> {
        let name = self.queue_name(&clean_name(delete.queue)?)?;
        context.authorizer.check(Permission::Configure, ResourceKind::Queue, &name)?;
        let conditions = DeleteConditions { if_unused: delete.if_unused, if_empty: delete.if_empty, expired: false };
        let messages = match context.vhost.queue_for(&name, Some(context.client.id)) {
            Ok(queue) => context.vhost.delete_queue(&queue, conditions)?,
            Err(error) if error.is_not_found() => 0,
            Err(error) => return Err(error.into()),
        };
        self.reply(
            delete.no_wait,
            ticket(true, context),
            Method::QueueDeleteOk(QueueDeleteOk { message_count: count(messages) }),
            context,
        );
        Ok(())
    }
}
