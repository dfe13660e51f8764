//! Publishing, getting and peeking at messages, and explaining where one would go.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::input::{self, Object};
use super::{Admin, Error, Result, fields};
use crate::broker::access::Permission;
use crate::message::{Message, Properties, Value};
use crate::protocol::amqp091::codec::ProtocolError;
use crate::queue::retry::RequeueCause;
use crate::queue::{Got, Settlement};
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::services::Count;
use crate::time::WallTime;
use crate::vhost::{MAX_SHOWN_BYTES, Publication, Step, VhostError};

/// An answer is cut short at this many.
pub(super) const MAX_MESSAGES: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// On the way out, a body that is not UTF-8 is in base64 all the same.
    #[default]
    #[serde(alias = "auto")]
    String,
    Base64,
}

/// A message without its body.
#[derive(Clone, Debug, Deserialize)]
pub struct RouteSpec {
    pub routing_key: String,
    #[serde(default, deserialize_with = "input::object")]
    pub properties: Object,
}

impl RouteSpec {
    fn message(&self, exchange: &str, body: &[u8]) -> Result<Message> {
        input::short("routing key", &self.routing_key)?;
        let properties = fields::to_properties(&self.properties)?;
        let properties =
            Properties::parse(&properties).map_err(|fault| Error::Invalid(format!("properties: {fault}")))?;
        Ok(Message::new(exchange.as_bytes(), self.routing_key.as_bytes(), properties, body))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct PublishSpec {
    #[serde(flatten)]
    pub route: RouteSpec,
    pub payload: String,
    #[serde(default)]
    pub payload_encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Clone, Debug, Deserialize)]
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
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Window {
    /// A selector; only for a queue's messages.
    pub filter: Option<String>,
    pub offset: usize,
    pub count: usize,
    pub encoding: Encoding,
    pub truncate: Option<usize>,
}

impl Default for Window {
    fn default() -> Self {
        Self { filter: None, offset: 0, count: 100, encoding: Encoding::default(), truncate: None }
    }
}

impl Window {
    pub(super) fn count(&self) -> usize {
        self.count.min(MAX_MESSAGES)
    }

    /// The message at `index` of the window, in a list of `total`.
    pub(super) fn view(&self, message: &Message, index: usize, total: u64) -> MessageView {
        let behind = total.saturating_sub(self.offset.saturating_add(index + 1) as u64);
        MessageView::new(message, &message.outgoing_properties(), self.encoding, self.truncate, behind)
    }
}

#[derive(Debug, Serialize)]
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
    fn new(
        message: &Message,
        properties: &[u8],
        encoding: Encoding,
        truncate: Option<usize>,
        message_count: u64,
    ) -> Self {
        let (body, limit) = (message.body(), truncate.unwrap_or(usize::MAX));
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

#[derive(Debug, Serialize)]
pub struct StepView {
    pub exchange: Arc<str>,
    /// These four are `None` where the step is not about a destination, or not about a binding.
    pub destination: Option<String>,
    pub destination_type: Option<&'static str>,
    pub routing_key: Option<String>,
    pub arguments: Option<Object>,
    pub matched: bool,
    pub reason: String,
}

impl From<Step> for StepView {
    fn from(Step { exchange, destination, binding, matched, reason }: Step) -> Self {
        let (destination, destination_type) = destination.map(|end| (end.name().into(), end.kind().name())).unzip();
        let (routing_key, arguments) =
            binding.map(|(key, table)| (fields::text(&key), fields::from_table(table.view()))).unzip();
        Self { exchange, destination, destination_type, routing_key, arguments, matched, reason }
    }
}

#[derive(Debug, Serialize)]
pub struct RouteView {
    pub queues: Vec<Arc<str>>,
    pub steps: Vec<StepView>,
}

/// A blank selector is none.
pub(super) fn filter(selector: Option<&str>) -> Result<Option<Filter>> {
    Ok(selector.filter(|text| !text.trim().is_empty()).map(Filter::from_selector).transpose()?)
}

/// RabbitMQ tells of the refusal of a publish or a get as a bad request, with its reply code.
fn coded(error: Box<VhostError>) -> Error {
    let error = ProtocolError::from(error);
    Error::Invalid(format!("{} {error}", error.code as u16))
}

fn missing(what: &'static str) -> impl Fn(Error) -> Error {
    move |error| if error == Error::NotFound { Error::Missing(what.into()) } else { error }
}

impl Admin {
    /// Publishes a message, and says whether it was routed. A persistent one is synced by then.
    pub async fn publish(&self, vhost: &str, exchange: &str, spec: PublishSpec) -> Result<bool> {
        let (vhost, authorizer) = self.enter(vhost).map_err(vhost_missing)?;
        vhost.exchange(exchange).map_err(|_| Error::Missing("exchange_not_found".into()))?;
        let body = match spec.payload_encoding {
            Encoding::String => spec.payload.into_bytes(),
            Encoding::Base64 => {
                BASE64_STANDARD.decode(spec.payload).map_err(|fault| Error::Invalid(format!("not_base64: {fault}")))?
            }
        };
        let message = spec.route.message(exchange, &body)?;
        if let Some(alarm) = self.broker().alarms.raised().next() {
            return Err(Error::Blocked(alarm.reason().into()));
        }
        let publish = || {
            authorizer.check(Permission::Write, ResourceKind::Exchange, exchange)?;
            authorizer.check_topic(Permission::Write, exchange, message.routing_key())?;
            self.broker().check_size(body.len() as u64)?;
            let mut publication = Publication::new(authorizer.validate(exchange, message)?, true);
            if vhost.is_tracing() {
                let node = self.node_name();
                let origin = [("node", &*node), ("user", self.caller.name())];
                vhost.trace_publish(
                    &publication.message,
                    origin.into_iter().map(|(name, text)| (name, Value::text(text))).collect(),
                );
            }
            vhost.publish_one(exchange, &mut publication).map(|()| publication)
        };
        let publication = publish().map_err(coded)?;
        vhost.past_traffic.add(Count::Published, 1);
        vhost.past_traffic.add(Count::Returned, (!publication.routed).into());
        if !publication.routed {
            vhost.last_unroutable.note(&publication.message);
        }
        if publication.refused {
            return Err(Error::invalid("Unable to publish message. Check queue limits."));
        }
        self.synced(publication.routed).await
    }

    /// Takes messages as `basic.get` would, and settles them together.
    pub async fn get(&self, vhost: &str, queue: &str, spec: GetSpec) -> Result<Vec<MessageView>> {
        let (vhost, queue) = self.usable_queue(vhost, queue, Permission::Read).map_err(missing("queue_not_found"))?;
        let (mut views, mut leases, mut bytes) = (Vec::new(), Vec::new(), 0);
        while views.len() < spec.count.min(MAX_MESSAGES) && bytes < MAX_SHOWN_BYTES {
            let got = poll_fn(|context| match vhost.change().get(&queue, false, context.waker()) {
                Ok((Got::Wait, _)) => {
                    if queue.inspect(|queue| queue.awaits_reports()) {
                        vhost
                            .change()
                            .with(&queue, |queue, _| leases.iter().for_each(|lease| queue.report_lease(lease)));
                    }
                    Poll::Pending
                }
                got => Poll::Ready(got),
            });
            let (lease, left) = match got.await {
                Ok((Got::Message(lease), left)) => (lease, left),
                Err(error) if leases.is_empty() => return Err(coded(error)),
                _ => {
                    vhost.past_traffic.add(Count::GotEmpty, 1);
                    break;
                }
            };
            let view =
                MessageView::new(&lease.message, &lease.outgoing_properties(), spec.encoding, spec.truncate, left);
            views.push(MessageView { redelivered: lease.redelivered, ..view });
            vhost.past_traffic.add(Count::Redelivered, lease.redelivered.into());
            bytes += lease.message.bytes().len();
            leases.push(lease);
            tokio::task::consume_budget().await;
        }
        let outcome = match spec.ackmode {
            AckMode::AckRequeueTrue => Settlement::Requeue(RequeueCause::Returned),
            AckMode::RejectRequeueTrue => Settlement::Requeue(RequeueCause::Failed),
            AckMode::AckRequeueFalse => Settlement::Ack,
            AckMode::RejectRequeueFalse => Settlement::Reject,
        };
        vhost.past_traffic.add(Count::Got, leases.len() as u64);
        vhost.change().with(&queue, |queue, turn| queue.settle(None, leases, outcome, turn));
        self.synced(views).await
    }

    /// Reads ready messages, and leaves the queue as it was.
    pub async fn peek(&self, vhost: &str, queue: &str, window: Window) -> Result<Vec<MessageView>> {
        let (vhost, queue) = self.usable_queue(vhost, queue, Permission::Read)?;
        let found = vhost
            .peek(&queue, filter(window.filter.as_deref())?.as_ref(), window.offset as u64, window.count())
            .await?;
        let total = queue.inspect(|queue| queue.ready.count);
        let views = found.iter().enumerate().map(|(index, each)| MessageView {
            redelivered: each.redelivered,
            enqueued_at: Some(vhost.services.clock.to_wall(each.enqueued_at)),
            ..window.view(&each.message, index, total)
        });
        Ok(views.collect())
    }

    /// How many ready messages a selector accepts, counted no further than `limit`.
    pub async fn count_matches(&self, vhost: &str, queue: &str, selector: &str, limit: u64) -> Result<u64> {
        let (vhost, queue) = self.usable_queue(vhost, queue, Permission::Read)?;
        Ok(vhost.count_matches(&queue, filter(Some(selector))?.as_ref(), limit).await?)
    }

    /// Where a message would go, and why. It takes read or write permission for the exchange.
    pub fn explain(&self, vhost: &str, exchange: &str, spec: &RouteSpec) -> Result<RouteView> {
        let usable = |permission| self.usable_exchange(vhost, exchange, permission);
        let (vhost, _) = usable(Permission::Write).or_else(|_| usable(Permission::Read))?;
        let explanation = vhost.explain(&crate::auth::mark_copies(spec.message(exchange, &[])?)?)?;
        let steps = explanation.steps.into_iter().map(StepView::from).collect();
        Ok(RouteView { queues: explanation.queues.into_iter().collect(), steps })
    }
}
