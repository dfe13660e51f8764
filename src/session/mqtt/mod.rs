//! What the broker keeps of an MQTT client's session, and the requests that change it.
//!
//! A session is its two queues, one for QoS 0 and one for QoS 1 and 2, and their bindings. The rest of a stored session
//! is records of the second queue, so it goes when that expires or is deleted.
//!
//! | File | Job |
//! |---|---|
//! | `lifecycle` | Resuming a session, setting its expiry, and ending it |
//! | `subscription` | A subscription as a binding |
//! | `shared` | The queues of shared subscriptions, and their members |
//! | `packets` | The QoS 2 exchanges that are under way |
//! | `messages` | Retained messages, delayed wills, and publishes that have to be one commit |
//!
//! Only `packets` and `messages` note that a request has been applied. The others have the same effect if they are
//! repeated for another leader, since a client makes no other change to its session until they are answered.

mod lifecycle;
mod messages;
mod packets;
mod shared;
mod subscription;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use lifecycle::StoredMqttSession;
pub use packets::MqttPacketKey;
pub use subscription::{MqttSubscription, MqttSubscriptionOptions, RetainHandling, SHARED_FILTER_PREFIX};

use super::{QueueRequest, Result, SessionChannel};
use crate::arguments::{EXPIRES, MAX_LENGTH_BYTES, MAX_TIME, QUEUE_TYPE, QueueType};
use crate::message::mqtt_section::MqttQos;
use crate::message::{FieldTable, Value};
use crate::time::Millis;
use crate::vhost::{HostedQueue, MQTT_SUBSCRIPTION_PREFIX, MQTT_WILL_PREFIX};

/// A client that does not read its messages at QoS 0 loses the oldest beyond this many bytes, and cannot fill the disk.
const MAX_UNREAD_AT_MOST_ONCE: usize = 128 << 20;

/// The longest name that the other protocols, the API and definitions can give a queue.
const MAX_QUEUE_NAME: usize = 255;

/// A client id or a shared filter that is too long is cut, and followed by `#` and its digest. No filter has a `#` within,
/// so a client cannot reach the queue of a long filter by a short one.
fn queue_name_of(prefix: &str, given: &str, ending: &str) -> String {
    let room = MAX_QUEUE_NAME - prefix.len() - ending.len();
    if given.len() <= room {
        return [prefix, given, ending].concat();
    }
    let digest = Sha256::digest(given);
    let mark = format!("#{:032x}", u128::from_be_bytes(std::array::from_fn(|index| digest[index])));
    [prefix, &given[..given.floor_char_boundary(room - mark.len())], &mark, ending].concat()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MqttSession {
    pub client_id: Arc<str>,
    /// For how many seconds it outlasts its connection.
    pub expiry: u32,
    /// Its queues are stored. If not, they are exclusive to the connection.
    pub is_stored: bool,
}

impl MqttSession {
    pub const NEVER_EXPIRES: u32 = u32::MAX;

    /// The queue of its subscriptions at `qos`.
    pub fn queue_name(&self, qos: MqttQos) -> String {
        let ending = if qos == MqttQos::AtMostOnce { "qos0" } else { "qos1" };
        queue_name_of(MQTT_SUBSCRIPTION_PREFIX, &self.client_id, ending)
    }

    fn will_queue_name(&self) -> String {
        queue_name_of(MQTT_WILL_PREFIX, &self.client_id, "")
    }

    /// The `x-expires` of its queues. A session that ends with its connection needs one only in case of a crash.
    fn queue_expiry(&self) -> Option<Millis> {
        (self.expiry != Self::NEVER_EXPIRES).then(|| Millis::from_secs(self.expiry.max(1).into()).min(MAX_TIME))
    }
}

impl SessionChannel<'_> {
    /// The session's queue for `qos`, which is declared if it does not exist.
    fn ensure_session_queue(&mut self, session: &MqttSession, qos: MqttQos) -> Result<Arc<HostedQueue>> {
        let name = session.queue_name(qos);
        if let Ok(queue) = self.context.vhost.queue_for(&name, self.context.connection_id()) {
            return Ok(queue);
        }
        let mut arguments = FieldTable::new();
        if session.is_stored {
            let kind = if qos == MqttQos::AtMostOnce { QueueType::Classic } else { self.durable_mqtt_queue_type() };
            arguments = self.stored_queue_arguments(kind, session.queue_expiry());
        } else if qos == MqttQos::AtMostOnce {
            let limit = MAX_UNREAD_AT_MOST_ONCE.max(self.context.broker.config.max_message_size);
            arguments.push(MAX_LENGTH_BYTES.name(), Value::I64(limit as i64));
        }
        self.declare_mqtt_queue(name, !session.is_stored, arguments)
    }

    fn durable_mqtt_queue_type(&self) -> QueueType {
        let is_quorum = self.context.broker.config.mqtt_durable_queue_type == QueueType::Quorum.name();
        if is_quorum { QueueType::Quorum } else { QueueType::Classic }
    }

    fn stored_queue_arguments(&self, kind: QueueType, expiry: Option<Millis>) -> FieldTable {
        let mut arguments = FieldTable::new();
        if let Some(expiry) = expiry {
            arguments.push(EXPIRES.name(), Value::I64(expiry.get() as i64));
        }
        if kind != QueueType::Classic || self.context.vhost.profile().default_queue_type != kind {
            arguments.push(QUEUE_TYPE.name(), Value::text(kind.name()));
        }
        arguments
    }

    fn declare_mqtt_queue(&mut self, name: String, exclusive: bool, arguments: FieldTable) -> Result<Arc<HostedQueue>> {
        let request = QueueRequest { name: name.into(), durable: true, exclusive, arguments, ..Default::default() };
        let declared = self.declare_queue(request)?;
        Ok(self.context.vhost.queue(&declared.name)?)
    }
}
