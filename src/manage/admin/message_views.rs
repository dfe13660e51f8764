//! Messages as the API takes and shows them.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::input::{self, Object};
use super::{Error, PublishOutcomeView, Result, fields};
use crate::message::{Message, Properties};
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::resource::ResourceKind;
use crate::time::WallTime;
use crate::vhost::Step;

/// An answer has at most this many messages.
pub(super) const MAX_MESSAGES: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// An answer still uses base64 for a body that is not UTF-8.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

/// A message without its body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteSpec {
    pub routing_key: String,
    #[serde(default, deserialize_with = "input::object")]
    pub properties: Object,
}

impl RouteSpec {
    pub(super) fn message(&self, exchange: &str, body: &[u8]) -> Result<Message> {
        input::short("routing key", &self.routing_key)?;
        let properties = fields::to_properties(&self.properties)?;
        let properties =
            Properties::parse(&properties).map_err(|fault| Error::Invalid(format!("properties: {fault}")))?;
        Ok(Message::new(exchange.as_bytes(), self.routing_key.as_bytes(), properties, body))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ExplainSpec {
    #[serde(flatten)]
    pub route: RouteSpec,
    /// The size of the body, which matters to a queue with a limit of bytes.
    #[serde(default, deserialize_with = "input::optional_integer")]
    pub payload_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishSpec {
    #[serde(flatten)]
    pub route: RouteSpec,
    pub payload: String,
    #[serde(default)]
    pub payload_encoding: Encoding,
}

impl PublishSpec {
    pub fn body(&self) -> Result<Cow<'_, [u8]>> {
        Ok(match self.payload_encoding {
            Encoding::String => self.payload.as_bytes().into(),
            Encoding::Base64 => BASE64_STANDARD
                .decode(&self.payload)
                .map_err(|fault| Error::Invalid(format!("not_base64: {fault}")))?
                .into(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

impl AckMode {
    pub(super) fn settlement(self) -> Settlement {
        match self {
            Self::AckRequeueTrue => Settlement::Requeue(RequeueCause::Returned),
            Self::RejectRequeueTrue => Settlement::Requeue(RequeueCause::Failed),
            Self::AckRequeueFalse => Settlement::Ack,
            Self::RejectRequeueFalse => Settlement::Reject,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetSpec {
    #[serde(deserialize_with = "input::integer")]
    pub count: usize,
    pub ackmode: AckMode,
    #[serde(default)]
    pub encoding: Encoding,
    #[serde(default, deserialize_with = "input::optional_integer")]
    pub truncate: Option<usize>,
}

/// Which part of a list of messages to show, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageWindow {
    /// A selector; only for a queue's messages.
    pub filter: Option<String>,
    pub offset: usize,
    pub count: usize,
    pub encoding: Encoding,
    pub truncate: Option<usize>,
}

impl Default for MessageWindow {
    fn default() -> Self {
        Self { filter: None, offset: 0, count: 100, encoding: Encoding::default(), truncate: None }
    }
}

impl MessageWindow {
    pub(super) fn count(&self) -> usize {
        self.count.min(MAX_MESSAGES)
    }

    /// The message at `index` of the window, in a list of `total`.
    pub(super) fn view(&self, message: &Message, index: usize, total: u64) -> MessageView {
        let behind = total.saturating_sub(self.offset.saturating_add(index + 1) as u64);
        MessageView::new(message, &message.outgoing_properties(), self.encoding, self.truncate, behind)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MessageView {
    pub payload_bytes: usize,
    pub redelivered: bool,
    pub exchange: String,
    pub routing_key: String,
    /// How many messages are left behind it.
    pub message_count: u64,
    pub properties: Object,
    pub payload: String,
    pub payload_encoding: Encoding,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enqueued_at: Option<WallTime>,
}

impl MessageView {
    /// `properties` are the message's as a receiver gets them.
    pub(super) fn new(
        message: &Message,
        properties: &[u8],
        encoding: Encoding,
        truncate: Option<usize>,
        message_count: u64,
    ) -> Self {
        let body = message.body();
        let limit = truncate.unwrap_or(usize::MAX);
        let (payload, payload_encoding) = match str::from_utf8(body) {
            Ok(text) if encoding == Encoding::String => {
                (text[..text.floor_char_boundary(limit)].into(), Encoding::String)
            }
            _ => (BASE64_STANDARD.encode(&body[..body.len().min(limit)]), Encoding::Base64),
        };
        Self {
            payload_bytes: body.len(),
            redelivered: false,
            exchange: fields::text(message.exchange()),
            routing_key: fields::text(message.routing_key()),
            message_count,
            properties: fields::from_properties(Properties::trusted(properties)),
            payload,
            payload_encoding,
            enqueued_at: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StepView {
    pub exchange: Arc<str>,
    /// These four are `None` where the step is not about a destination, or not about a binding.
    pub destination: Option<String>,
    pub destination_type: Option<ResourceKind>,
    pub routing_key: Option<String>,
    pub arguments: Option<Object>,
    pub matched: bool,
    pub reason: String,
}

impl From<Step> for StepView {
    fn from(Step { exchange, destination, binding, matched, reason }: Step) -> Self {
        Self {
            exchange,
            destination: destination.as_ref().map(|end| end.name().into()),
            destination_type: destination.as_ref().map(|end| end.kind()),
            routing_key: binding.as_ref().map(|(key, _)| fields::text(key)),
            arguments: binding.as_ref().map(|(_, arguments)| fields::from_table(arguments.view())),
            matched,
            reason,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RouteView {
    /// The queues that would have the message, at once or after an exchange has held it.
    pub queues: Vec<Arc<str>>,
    pub steps: Vec<StepView>,
    /// The exchange refuses every publish. The steps and the outcome are then those of a message from another exchange.
    #[serde(default)]
    pub internal: bool,
    #[serde(default)]
    pub outcome: PublishOutcomeView,
}
