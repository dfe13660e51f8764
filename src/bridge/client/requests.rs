//! The requests that links make of a broker. Those that are not `async` leave their replies for [`AmqpClient::replies`].

use super::inbox::RemoteQueue;
use super::{AmqpClient, CONTROL, DATA};
use crate::bridge::error::{LinkError, Result};
use crate::message::Table;
use crate::protocol::amqp091::codec::ReplyCode;
use crate::protocol::amqp091::codec::method::*;
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, QueueDeclaration};

#[derive(Clone, Copy, Default)]
pub struct ConsumeRequest<'a> {
    pub queue: &'a str,
    pub tag: &'a str,
    pub no_ack: bool,
    pub arguments: Table<'a>,
}

/// Whether the thing that `outcome` is about exists.
fn exists(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if error.is_of_request() && error.is(ReplyCode::NotFound) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl AmqpClient {
    pub async fn enable_confirms(&mut self) -> Result<()> {
        self.call(DATA, Method::ConfirmSelect(ConfirmSelect::default())).await
    }

    /// For each consumer that subscribes from now on.
    pub fn set_prefetch(&mut self, prefetch_count: u16) {
        self.request(DATA, Method::BasicQos(BasicQos { prefetch_count, ..Default::default() }));
    }

    pub fn consume(&mut self, ConsumeRequest { queue, tag, no_ack, arguments }: ConsumeRequest<'_>) {
        let (queue, consumer_tag) = (queue.as_bytes(), tag.as_bytes());
        self.request(
            DATA,
            Method::BasicConsume(BasicConsume { queue, consumer_tag, no_ack, arguments, ..Default::default() }),
        );
    }

    /// A message, if there is one, comes as a delivery.
    pub fn get(&mut self, queue: &str) {
        self.request(DATA, Method::BasicGet(BasicGet { queue: queue.as_bytes(), ..Default::default() }));
    }

    pub fn cancel(&mut self, tag: &str) {
        self.request(DATA, Method::BasicCancel(BasicCancel { consumer_tag: tag.as_bytes(), no_wait: false }));
    }

    /// The answer comes in the inbox's `declared`.
    pub fn ask_about_queue(&mut self, name: &str) {
        let declare = QueueDeclare { queue: name.as_bytes(), passive: true, ..Default::default() };
        self.request(CONTROL, Method::QueueDeclare(declare));
    }

    pub async fn find_queue(&mut self, name: &str) -> Result<Option<RemoteQueue>> {
        self.ask_about_queue(name);
        Ok(if exists(self.replies().await)? { self.inbox.declared.take() } else { None })
    }

    pub async fn require_queue(&mut self, name: &str) -> Result<RemoteQueue> {
        self.ask_about_queue(name);
        self.declared_queue().await
    }

    async fn declared_queue(&mut self) -> Result<RemoteQueue> {
        self.replies().await?;
        self.inbox.declared.take().ok_or_else(|| LinkError::new("it has not described the queue").at(self.uri()))
    }

    pub async fn declare_queue(&mut self, queue: &QueueDeclaration) -> Result<RemoteQueue> {
        let QueueDeclaration { durable, auto_delete, .. } = *queue;
        let (queue, arguments) = (queue.name.as_bytes(), queue.arguments.view());
        let declare = QueueDeclare { queue, durable, auto_delete, arguments, ..Default::default() };
        self.request(CONTROL, Method::QueueDeclare(declare));
        self.declared_queue().await
    }

    /// A queue that the broker names, and deletes with this connection.
    pub async fn declare_exclusive_queue(&mut self) -> Result<RemoteQueue> {
        self.request(CONTROL, Method::QueueDeclare(QueueDeclare { exclusive: true, ..Default::default() }));
        self.declared_queue().await
    }

    /// A queue that exists is used as it is.
    pub async fn ensure_queue(&mut self, queue: &QueueDeclaration) -> Result<RemoteQueue> {
        match self.find_queue(&queue.name).await? {
            Some(found) => Ok(found),
            None => self.declare_queue(queue).await,
        }
    }

    pub async fn delete_queue(&mut self, name: &str) -> Result<()> {
        self.call(CONTROL, Method::QueueDelete(QueueDelete { queue: name.as_bytes(), ..Default::default() })).await
    }

    pub async fn require_exchange(&mut self, name: &str) -> Result<()> {
        let declare = ExchangeDeclare { exchange: name.as_bytes(), passive: true, ..Default::default() };
        self.call(CONTROL, Method::ExchangeDeclare(declare)).await
    }

    pub async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        exists(self.require_exchange(name).await)
    }

    pub async fn declare_exchange(&mut self, exchange: &ExchangeDeclaration) -> Result<()> {
        let ExchangeDeclaration { durable, auto_delete, internal, .. } = *exchange;
        let (kind, arguments) = (exchange.type_name.as_bytes(), exchange.arguments.view());
        let exchange = exchange.name.as_bytes();
        let declare =
            ExchangeDeclare { exchange, kind, durable, auto_delete, internal, arguments, ..Default::default() };
        self.call(CONTROL, Method::ExchangeDeclare(declare)).await
    }

    pub async fn delete_exchange(&mut self, name: &str) -> Result<()> {
        let delete = ExchangeDelete { exchange: name.as_bytes(), ..Default::default() };
        self.call(CONTROL, Method::ExchangeDelete(delete)).await
    }

    pub fn bind(&mut self, binding: &Binding) {
        let (source, routing_key, arguments) = (binding.source.as_bytes(), &*binding.key, binding.arguments.view());
        let destination = binding.destination.name().as_bytes();
        let method = match binding.destination {
            Endpoint::Queue(_) => Method::QueueBind(QueueBind {
                queue: destination,
                exchange: source,
                routing_key,
                arguments,
                ..Default::default()
            }),
            Endpoint::Exchange(_) => {
                Method::ExchangeBind(ExchangeBind { destination, source, routing_key, arguments, ..Default::default() })
            }
        };
        self.request(CONTROL, method);
    }

    pub fn unbind(&mut self, binding: &Binding) {
        let (source, routing_key, arguments) = (binding.source.as_bytes(), &*binding.key, binding.arguments.view());
        let destination = binding.destination.name().as_bytes();
        let method = match binding.destination {
            Endpoint::Queue(_) => Method::QueueUnbind(QueueUnbind {
                ticket: 0,
                queue: destination,
                exchange: source,
                routing_key,
                arguments,
            }),
            Endpoint::Exchange(_) => Method::ExchangeUnbind(ExchangeUnbind {
                destination,
                source,
                routing_key,
                arguments,
                ..Default::default()
            }),
        };
        self.request(CONTROL, method);
    }
}
