//! The messages that simulated clients send. A body follows from its id and size, so any receiver can check it.

use std::fmt;

use crate::message::{FieldTable, Properties, Property, Value};

/// The id and the size open every body.
const HEAD_SIZE: usize = 12;

/// No two messages of a run have the same id, and later ones have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId(pub u64);

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {}", self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub id: MessageId,
    pub size: usize,
    pub is_persistent: bool,
    pub priority: Option<u8>,
    /// In milliseconds.
    pub expiration: Option<u64>,
    pub headers: FieldTable,
    pub wants_direct_reply: bool,
}

impl Outgoing {
    /// A persistent message. Most are small, and a few take several frames.
    pub fn new(id: MessageId, random: &mut fastrand::Rng) -> Self {
        let largest = match random.u32(..200) {
            0 => 150_000,
            1..20 => 10_000,
            _ => 600,
        };
        let size = random.usize(HEAD_SIZE..largest);
        Self {
            id,
            size,
            is_persistent: true,
            priority: None,
            expiration: None,
            headers: FieldTable::new(),
            wants_direct_reply: false,
        }
    }

    pub fn with_header(mut self, name: &str, value: Value<'_>) -> Self {
        self.headers.push(name, value);
        self
    }

    pub fn properties(&self) -> Vec<u8> {
        let id = self.id.0.to_string();
        let mode = [if self.is_persistent { 2 } else { 1 }];
        let expiration = self.expiration.map(|millis| millis.to_string());
        Properties::trusted(&[0, 0]).with(&[
            (Property::Headers, Some(self.headers.view().as_bytes()).filter(|table| !table.is_empty())),
            (Property::DeliveryMode, Some(&mode)),
            (Property::Priority, self.priority.as_ref().map(std::slice::from_ref)),
            (Property::ReplyTo, self.wants_direct_reply.then_some(crate::vhost::REPLY_TO.as_bytes())),
            (Property::Expiration, expiration.as_ref().map(String::as_bytes)),
            (Property::MessageId, Some(id.as_bytes())),
        ])
    }

    pub fn body(&self) -> Vec<u8> {
        body(self.id, self.size)
    }
}

fn body(id: MessageId, size: usize) -> Vec<u8> {
    let mut body = vec![0; size];
    fastrand::Rng::with_seed(id.0).fill(&mut body);
    body[..8].copy_from_slice(&id.0.to_be_bytes());
    body[8..HEAD_SIZE].copy_from_slice(&(size as u32).to_be_bytes());
    body
}

/// The id of a message that has arrived, unless it has been altered.
pub fn identify(properties: Properties<'_>, received: &[u8]) -> Option<MessageId> {
    identify_body(received).filter(|id| properties.get(Property::MessageId) == Some(id.0.to_string().as_bytes()))
}

/// The same for a message that has no properties.
pub fn identify_body(received: &[u8]) -> Option<MessageId> {
    let id = MessageId(u64::from_be_bytes(*received.first_chunk()?));
    (received.len() >= HEAD_SIZE && received == body(id, received.len())).then_some(id)
}

/// A field table with the same fields as a JSON object of booleans, integers and strings.
pub fn field_table(object: &serde_json::Value) -> FieldTable {
    let mut table = FieldTable::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        let scalar = value.as_bool().map(Value::Bool).or(value.as_i64().map(Value::I64));
        table.push(name, scalar.or(value.as_str().map(Value::text)).expect("arguments are scalars"));
    }
    table
}
