//! The calls that only AMQP 1.0 makes of its session.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::{FieldTable, Message};
use crate::protocol::front_end::{CallReply, QueueDescription};
use crate::queue::Browse;
use crate::session::{QueueRequest, SessionChannel, SessionError};

#[derive(Serialize, Deserialize)]
pub enum Amqp10Call {
    /// Unlike a passive declare, it finds another connection's exclusive queue, and does not count as a use of it. The
    /// reply is `Queue`.
    Describe(Arc<str>),
    /// Makes an exclusive queue, whose name may begin with `amq.`.
    DeclareTemporary(Arc<str>),
    /// Makes a queue for direct replies, which takes no permission to configure.
    DeclareVolatile(Arc<str>),
    /// Reads up to `count` ready messages, and leaves them as they are. The reply is `Browsed`.
    Browse { queue: Arc<str>, filters: FieldTable, position: Option<Browse>, count: u32 },
    /// Asks whether the connection is the only one of its container. The reply is `IsSoleConnection`.
    CheckContainer,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Amqp10Reply {
    /// Each message comes with whether it has been delivered before. The position has not moved if the next ones are
    /// being read from disk.
    Browsed {
        messages: Vec<(Message, bool)>,
        position: Browse,
    },
    IsSoleConnection(bool),
}

impl Amqp10Call {
    pub fn run(&self, channel: &mut SessionChannel<'_>) -> Result<CallReply, SessionError> {
        Ok(match self {
            Self::Describe(name) => CallReply::Queue(describe(name, channel)?.into()),
            Self::DeclareTemporary(name) => channel.declare_temporary_queue(name).map(|()| CallReply::Done)?,
            Self::DeclareVolatile(name) => channel.declare_volatile_queue(name).map(|()| CallReply::Done)?,
            Self::Browse { queue, filters, position, count } => {
                let (found, position) = channel.browse(queue, filters.view(), position.clone(), *count)?;
                let messages = found.into_iter().map(|browsed| (browsed.message, browsed.redelivered)).collect();
                CallReply::Amqp10(Amqp10Reply::Browsed { messages, position })
            }
            Self::CheckContainer => CallReply::Amqp10(Amqp10Reply::IsSoleConnection(channel.is_sole_connection())),
        })
    }
}

fn describe(name: &Arc<str>, channel: &mut SessionChannel<'_>) -> Result<QueueDescription, SessionError> {
    let queue = channel.queue(name);
    let queue = queue.as_deref();
    let (ready_messages, consumers) = match queue {
        Some(queue) => queue.inspect(|queue| (queue.ready.count, queue.consumer_count() as u64)),
        // This fails, unless it is the address of a direct reply.
        None => {
            let request = QueueRequest { name: name.clone(), passive: true, ..QueueRequest::default() };
            channel.declare_queue(request).map(|found| (found.ready_messages, found.consumers))?
        }
    };
    Ok(QueueDescription {
        name: name.clone(),
        kind: queue.map(|queue| queue.kind()).unwrap_or_default(),
        durable: queue.is_some_and(|queue| queue.durable),
        exclusive: queue.is_none_or(|queue| queue.owner.is_some()),
        auto_delete: queue.is_none_or(|queue| queue.auto_delete),
        arguments: queue.map(|queue| queue.arguments()).unwrap_or_default(),
        ready_messages,
        consumers,
        is_new: false,
    })
}
