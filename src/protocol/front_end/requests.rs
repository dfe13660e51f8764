//! What a front end asks of its session. These pass between nodes, so a change needs a new version of their protocol.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::audit::Interface;
use crate::message::{FieldTable, Message};
use crate::queue::Settlement;
use crate::session::{DeliveryId, QueueRequest};
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration};

#[derive(Serialize, Deserialize)]
pub enum SessionRequest {
    Publish(Message, PublishFlags),
    /// For `count` deliveries with consecutive numbers. Those that are settled already are ignored.
    Settle {
        first: DeliveryId,
        count: u32,
        outcome: Settlement,
    },
    /// Says why the delivery is about to be rejected or requeued.
    GiveReason(DeliveryId, Vec<u8>),
    /// Lets a consumer that [waits for credit](ConsumerRequest::waits_for_credit) have `limit` deliveries in all,
    /// counted from its first. Deliveries that are on their way can pass a limit that has been lowered.
    Grant {
        consumer: Arc<str>,
        limit: u64,
    },
    Call(Box<SessionCall>),
    Close,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PublishFlags {
    /// Without this, a message that reaches no queue is answered as accepted.
    pub reports_unroutable: bool,
    /// It becomes the retained message of its routing key, or with an empty body removes that.
    pub retain: bool,
    /// It is published for a client that has gone, so an alarm does not hold it back.
    pub is_will: bool,
}

/// A request that is answered with [`super::FrontEndEvent::Replied`], once what it has changed is synced. A refusal
/// changes nothing, and the session goes on.
///
/// Calls that are made together share their wait for the sync.
#[derive(Serialize, Deserialize)]
pub enum SessionCall {
    /// `mechanism` is one of SASL's names, and is shown to operators. The reply is `LoggedIn`.
    LogIn {
        credentials: ClientCredentials,
        mechanism: String,
        via: Interface,
    },
    /// Follows a login. Every other request is refused, or ignored, until this has succeeded. The reply is `Opened`.
    Open(OpenRequest),
    /// Closes the earlier connections that have this one's client id, and is answered once they have gone.
    TakeOver {
        ends_session: bool,
    },
    /// For a client that has logged in with a token.
    RenewToken(Vec<u8>),
    /// Is answered once every earlier request is on disk.
    Sync,

    /// The reply is `Queue`.
    DeclareQueue(QueueRequest),
    /// Replaces the arguments of a queue, which keeps its messages and bindings. They must not add priorities.
    AlterQueue {
        name: Arc<str>,
        arguments: FieldTable,
    },
    /// The reply to these two is `Removed`. Deleting a queue that does not exist succeeds.
    DeleteQueue {
        name: Arc<str>,
        if_unused: bool,
        if_empty: bool,
    },
    PurgeQueue(Arc<str>),
    DeclareExchange(ExchangeDeclaration),
    DeleteExchange(Arc<str>),
    Bind(Binding),
    Unbind(Binding),
    /// The reply is `Bindings`.
    ListBindings(Endpoint),
    /// Fails unless the user may publish to `exchange`, and both it and any `queue` exist.
    CheckTarget {
        exchange: Arc<str>,
        queue: Option<Arc<str>>,
    },

    /// The reply comes before the first delivery.
    Subscribe(ConsumerRequest),
    /// The reply comes after the last delivery. Those that are not settled stay the front end's to settle.
    Cancel(Arc<str>),
    /// Takes a consumer's credit away if its queue has nothing more for it now. The reply is `Drained`.
    Drain(Arc<str>),
    /// Publishes and settles in one commit, or does nothing. See [`super::PendingTransaction`].
    Commit {
        messages: Vec<Message>,
        settlements: Vec<(DeliveryId, Settlement)>,
    },

    #[cfg(feature = "amqp10")]
    Amqp10(crate::protocol::amqp10::Amqp10Call),
    #[cfg(feature = "mqtt")]
    Mqtt(crate::protocol::mqtt::MqttCall),
}

#[derive(Serialize, Deserialize)]
pub enum ClientCredentials {
    /// The password may be a token.
    Password { user: Vec<u8>, password: Vec<u8> },
    /// The user is named by the client's certificate.
    Certificate,
    /// The client counts as `anonymous_user`.
    Anonymous,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenRequest {
    /// `None` is the default. For a client with an id, that can depend on its certificate and its port.
    pub vhost: Option<String>,
    /// RabbitMQ's name for it, which [`crate::broker::known_protocol`] has to know.
    pub protocol: String,
    /// MQTT's. It fills in `{client_id}` in topic permissions.
    pub client_id: Option<Arc<str>>,
    /// These three are only shown to operators. The heartbeat is in seconds.
    pub properties: FieldTable,
    pub heartbeat: u16,
    pub frame_max: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConsumerRequest {
    pub queue: Arc<str>,
    /// It must not be empty, nor that of another consumer of the connection.
    pub tag: Arc<str>,
    /// Deliveries count as acknowledged when they are sent. A stream refuses this.
    pub no_ack: bool,
    pub exclusive: bool,
    /// How many deliveries may be unsettled at once; 0 for no limit.
    pub prefetch: u16,
    /// It gets only what [`SessionRequest::Grant`] allows.
    pub waits_for_credit: bool,
    /// Those of `basic.consume`: a priority, a stream's offset, filters.
    pub arguments: FieldTable,
}

impl SessionRequest {
    /// About how much memory it takes.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        /// The names and arguments of a call are seldom longer.
        const CALL: usize = 1024;
        let held = match self {
            Self::Publish(message, _) => message.bytes().len(),
            Self::GiveReason(_, reason) => reason.len(),
            Self::Call(call) => match &**call {
                SessionCall::Commit { messages, .. } => {
                    messages.iter().map(|each| each.bytes().len()).sum::<usize>() + CALL
                }
                #[cfg(feature = "mqtt")]
                SessionCall::Mqtt(call) => CALL + call.message_bytes(),
                _ => CALL,
            },
            Self::Settle { .. } | Self::Grant { .. } | Self::Close => 0,
        };
        size_of::<Self>() + held
    }
}
