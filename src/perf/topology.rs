//! The queues, the exchange and the bindings of a run. Each request waits for its answer, as most clients do.

use anyhow::Result;

use super::client::{CHANNEL, LoadClient};
use super::options::{LoadOptions, TableArgument};
use super::other::OtherClient;
use crate::protocol::amqp091::codec::method::*;

/// Returns the name of a queue that holds messages, if one does.
pub async fn declare(client: &mut LoadClient, options: &LoadOptions) -> Result<Option<String>> {
    let mut with_messages = None;
    let exchange = options.exchange();
    if let Some(kind) = &options.exchange_type {
        let arguments = TableArgument::table(&options.exchange_arg, 0);
        let kind = kind.as_bytes();
        let arguments = arguments.view();
        let declare = ExchangeDeclare { exchange, kind, durable: true, arguments, ..Default::default() };
        client.call(Method::ExchangeDeclare(declare)).await?;
    }
    let names = options.queue_names()?;
    let keys = options.binding_key()?;
    for number in 0..options.queues() {
        let queue = &names.render(number);
        let arguments = TableArgument::table(&options.queue_arg, number);
        QueueDeclare { queue, durable: true, arguments: arguments.view(), ..Default::default() }
            .write(CHANNEL, &mut client.output);
        let backlog = |method: Method<'_>| match method {
            Method::QueueDeclareOk(declared) => Some(declared.message_count),
            _ => None,
        };
        if client.reply(backlog).await? > 0 {
            with_messages.get_or_insert_with(|| String::from_utf8_lossy(queue).into_owned());
        }
        for binding in (number..options.bindings()).step_by(options.queues() as usize) {
            let routing_key = &keys.render(binding);
            let arguments = TableArgument::table(&options.binding_arg, binding);
            let bind = QueueBind { queue, exchange, routing_key, arguments: arguments.view(), ..Default::default() };
            client.call(Method::QueueBind(bind)).await?;
        }
    }
    Ok(with_messages)
}

pub async fn delete(options: &LoadOptions) -> Result<()> {
    if !options.has_queues() {
        // A clean start ends the session that has the client id.
        for number in (0..options.consumers).filter(|_| options.persistent) {
            OtherClient::in_place_of_consumer(options, number).await?.log_in(options).await?.close(options).await?;
        }
        return Ok(());
    }
    let mut client = LoadClient::connect(options, 0).await?;
    if options.exchange_type.is_some() {
        let delete = ExchangeDelete { exchange: options.exchange(), ..Default::default() };
        client.call(Method::ExchangeDelete(delete)).await?;
    }
    let names = options.queue_names()?;
    for number in 0..options.queues() {
        client.call(Method::QueueDelete(QueueDelete { queue: &names.render(number), ..Default::default() })).await?;
    }
    client.close().await
}
