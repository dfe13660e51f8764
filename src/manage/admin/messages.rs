//! Publishing, getting and peeking at messages, and explaining where one would go.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::input::{self, Object};
use super::{Admin, Error, Result, fields};
use crate::auth::Authorizer;
use crate::broker::Broker;
use crate::broker::access::Permission;
use crate::message::{Message, Properties};
use crate::protocol::amqp091::codec::ProtocolError;
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::resource::ResourceKind;
use crate::selector::Filter;
use crate::session::{DeliveryRange, EventSink, Session, SessionChannel, SessionError, SessionEvent};
use crate::time::WallTime;
use crate::vhost::{BUSY_PAUSE, MAX_SHOWN_BYTES, Step};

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
#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishSpec {
    #[serde(flatten)]
    pub route: RouteSpec,
    pub payload: String,
    #[serde(default)]
    pub payload_encoding: Encoding,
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
    fn settlement(self) -> Settlement {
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
    fn new(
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
        let (destination, destination_type) = destination.map(|end| (end.name().into(), end.kind())).unzip();
        let (routing_key, arguments) =
            binding.map(|(key, table)| (fields::text(&key), fields::from_table(table.view()))).unzip();
        Self { exchange, destination, destination_type, routing_key, arguments, matched, reason }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RouteView {
    pub queues: Vec<Arc<str>>,
    pub steps: Vec<StepView>,
}

/// A blank selector is none.
pub(super) fn filter(selector: Option<&str>) -> Result<Option<Filter>> {
    Ok(selector.filter(|text| !text.trim().is_empty()).map(Filter::from_selector).transpose()?)
}

/// RabbitMQ tells of the refusal of a publish or a get as a bad request, with its reply code.
fn coded(error: SessionError) -> Error {
    let error = ProtocolError::from(error);
    Error::Invalid(format!("{} {error}", error.code as u16))
}

fn missing(what: &'static str) -> impl Fn(Error) -> Error {
    move |error| if error == Error::NotFound { Error::Missing(what.into()) } else { error }
}

/// A session with one channel, for one publish or one series of gets. Dropping it requeues what it has not settled.
struct OperatorSession(Session);

impl OperatorSession {
    const CHANNEL: u16 = 1;

    fn open(broker: &Arc<Broker>, authorizer: Authorizer) -> Result<Self> {
        let mut session = Session::for_operator(broker.clone(), authorizer);
        session.open_channel(Self::CHANNEL).map_err(coded)?;
        Ok(Self(session))
    }

    fn channel(&mut self) -> SessionChannel<'_> {
        self.0.channel(Self::CHANNEL).expect("the channel stays open")
    }

    /// The confirm is due once the store has synced. [`Session::poll`] then adds it to `answer`.
    async fn publish(&mut self, message: &Message, answer: &mut PublishAnswer) -> Result<()> {
        if let Some(alarm) = self.0.alarm() {
            return Err(Error::Blocked(alarm.reason().into()));
        }
        self.channel().enable_confirms().map_err(coded)?;
        // The channel is new, so it has no earlier work that the message could have to wait for.
        self.channel().publish(message, true, answer).map_err(coded)?;
        while !self.channel().flush(answer).map_err(coded)? {
            crate::sys::clock::sleep(BUSY_PAUSE).await;
        }
        Ok(())
    }

    async fn get(&mut self, queue: &str, spec: GetSpec) -> Result<Vec<MessageView>> {
        let outcome = spec.ackmode.settlement();
        let count = spec.count.min(MAX_MESSAGES);
        let mut answer = GetAnswer { spec, views: Vec::new(), bytes: 0, is_exhausted: false };
        while answer.views.len() < count && answer.bytes < MAX_SHOWN_BYTES && !answer.is_exhausted {
            match self.get_one(queue, &mut answer).await {
                Ok(()) => tokio::task::consume_budget().await,
                Err(error) if answer.views.is_empty() => return Err(coded(error)),
                Err(_) => break,
            }
        }
        self.channel().settle(DeliveryRange::All, outcome).map_err(coded)?;
        while !self.channel().flush(&mut answer).map_err(coded)? {
            tokio::task::yield_now().await;
        }
        Ok(answer.views)
    }

    async fn get_one(&mut self, queue: &str, answer: &mut GetAnswer) -> Result<(), SessionError> {
        self.channel().begin_get(queue, false)?;
        while !self.channel().poll_get(answer)? {
            self.channel().report_deliveries(answer);
            self.0.notified().await;
        }
        Ok(())
    }
}

#[derive(Default)]
struct PublishAnswer {
    is_returned: bool,
    is_refused: bool,
}

impl EventSink for PublishAnswer {
    fn event(&mut self, _: u16, event: SessionEvent<'_>) {
        self.is_returned |= matches!(event, SessionEvent::Returned { .. });
        self.is_refused |= matches!(event, SessionEvent::Refused { .. });
    }
}

struct GetAnswer {
    spec: GetSpec,
    views: Vec<MessageView>,
    bytes: usize,
    is_exhausted: bool,
}

impl EventSink for GetAnswer {
    fn event(&mut self, _: u16, event: SessionEvent<'_>) {
        match event {
            SessionEvent::Got { delivery, remaining } => {
                let GetSpec { encoding, truncate, .. } = self.spec;
                let view = MessageView::new(delivery.message, delivery.properties, encoding, truncate, remaining);
                self.views.push(MessageView { redelivered: delivery.redelivered, ..view });
                self.bytes += delivery.message.bytes().len();
            }
            SessionEvent::GotNothing => self.is_exhausted = true,
            _ => {}
        }
    }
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
        let mut session = OperatorSession::open(self.broker(), authorizer)?;
        let mut answer = PublishAnswer::default();
        session.publish(&message, &mut answer).await?;
        self.synced(()).await?;
        session.0.poll(&mut answer);
        if answer.is_refused {
            return Err(Error::invalid("Unable to publish message. Check queue limits."));
        }
        Ok(!answer.is_returned)
    }

    /// Takes messages as `basic.get` would, and settles them together.
    pub async fn get(&self, vhost: &str, queue: &str, spec: GetSpec) -> Result<Vec<MessageView>> {
        // The API has answers of its own for a queue that is missing or forbidden.
        self.usable_queue(vhost, queue, Permission::Read).map_err(missing("queue_not_found"))?;
        let (_, authorizer) = self.enter(vhost)?;
        let views = OperatorSession::open(self.broker(), authorizer)?.get(queue, spec).await?;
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
