//! The queue in which a federated exchange's messages wait upstream.
//!
//! To get other arguments, it has to be deleted and declared again. Meanwhile a spare queue takes the messages. The link
//! consumes from a spare queue, if there is one, before it goes on with the main one.

use std::sync::Arc;
use std::time::Duration;

use super::Upstream;
use crate::bridge::client::AmqpClient;
use crate::bridge::error::Result;
use crate::message::{FieldTable, Value};
use crate::protocol::amqp091::codec::ReplyCode;
use crate::sys::clock::sleep;
use crate::vhost::{Binding, Endpoint, QueueDeclaration};

/// A queue that has been empty for this long is taken to have no traffic.
const QUIET_TIME: Duration = Duration::from_millis(500);

pub struct UpstreamQueue {
    pub name: String,
    pub spare: String,
}

impl UpstreamQueue {
    pub fn new(name: String) -> Self {
        Self { spare: format!("{name} 2"), name }
    }

    /// The two that take turns at leading to it.
    pub fn exchanges(&self) -> [Arc<str>; 2] {
        ["A", "B"].map(|suffix| format!("{} {suffix}", self.name).into())
    }

    /// A queue that has other arguments is replaced, but not while it has messages or traffic.
    pub async fn declare(&self, source: &mut AmqpClient, upstream: &Upstream) -> Result<()> {
        let declaration = declaration(&self.name, upstream);
        let error = match source.declare_queue(&declaration).await {
            Err(error) if error.is(ReplyCode::PreconditionFailed) => error,
            declared => return declared.map(drop),
        };
        if source.find_queue(&self.name).await?.ok_or(error)?.messages > 0
            || source.find_queue(&self.spare).await?.is_some()
        {
            return Ok(());
        }
        // If the upstream refuses the new arguments, this fails while the old queue is still there.
        source.declare_queue(&QueueDeclaration { name: self.spare.as_str().into(), ..declaration.clone() }).await?;
        for exchange in self.exchanges() {
            if source.has_exchange(&exchange).await? {
                source.bind(&binding(&exchange, &self.spare));
                source.replies().await?;
            }
        }
        if delete_if_quiet(source, &self.name).await? {
            source.declare_queue(&declaration).await.map(drop)
        } else {
            // The old queue has all that the spare one has.
            source.delete_queue(&self.spare).await
        }
    }

    /// Deletes a spare queue that is done with, and returns whether one is left. Nothing may be bound to it any more.
    pub async fn settle_spare(&self, source: &mut AmqpClient) -> Result<bool> {
        Ok(source.find_queue(&self.spare).await?.is_some() && !delete_if_quiet(source, &self.spare).await?)
    }

    pub async fn delete(&self, source: &mut AmqpClient) -> Result<()> {
        for exchange in self.exchanges() {
            source.delete_exchange(&exchange).await?;
        }
        source.delete_queue(&self.spare).await?;
        source.delete_queue(&self.name).await
    }
}

/// A consumer would be an earlier connection of the link, whose unacknowledged messages are not counted.
async fn delete_if_quiet(source: &mut AmqpClient, name: &str) -> Result<bool> {
    source.serve_during(sleep(QUIET_TIME)).await?;
    let is_quiet = source.find_queue(name).await?.is_none_or(|queue| queue.messages == 0 && queue.consumers == 0);
    if is_quiet {
        source.delete_queue(name).await?;
    }
    Ok(is_quiet)
}

fn declaration(name: &str, upstream: &Upstream) -> QueueDeclaration {
    let mut arguments = purpose().with("x-queue-type", Value::text(upstream.queue_type));
    for (name, millis) in [("x-expires", upstream.expires), ("x-message-ttl", upstream.message_ttl)] {
        if let Some(millis) = millis {
            arguments.push(name, Value::I64(millis as i64));
        }
    }
    QueueDeclaration { name: name.into(), durable: true, arguments, ..Default::default() }
}

pub fn binding(exchange: &Arc<str>, queue: &str) -> Binding {
    let destination = Endpoint::Queue(queue.into());
    Binding { source: exchange.clone(), destination, key: [].into(), arguments: FieldTable::new() }
}

/// The argument by which brokers know what federation has made.
pub fn purpose() -> FieldTable {
    FieldTable::new().with("x-internal-purpose", Value::text("federation"))
}
