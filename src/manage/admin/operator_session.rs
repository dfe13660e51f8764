//! Publishes and gets for an operator, through the same session that a client of any protocol has.

use std::sync::Arc;

use super::message_views::{GetSpec, MAX_MESSAGES, MessageView};
use super::{Error, Result, error_text};
use crate::auth::Authorizer;
use crate::broker::Broker;
use crate::message::Message;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::session::{DeliveryRange, EventSink, Session, SessionChannel, SessionError, SessionEvent};
use crate::vhost::{BUSY_PAUSE, MAX_SHOWN_BYTES, PublishReport};

/// RabbitMQ tells of the refusal of a publish or a get as a bad request, with its reply code.
fn with_reply_code(error: SessionError) -> Error {
    if error.is_undecided() {
        return Error::Undecided;
    }
    let is_refusal = matches!(&error, SessionError::Vhost(error) if error.is_refusal());
    let plain = if let SessionError::Vhost(error) = &error {
        error_text::of_vhost_error(error)
    } else {
        error_text::sentence(&error)
    };
    let error = ProtocolError::from(error);
    let text = format!("{} {error}", error.code as u16);
    if is_refusal { Error::RefusedAsInvalid(text) } else { Error::Invalid(text) }.explained(plain)
}

/// A session with one channel, for one publish or one series of gets. Dropping it requeues what it has not settled.
pub struct OperatorSession(Session);

impl OperatorSession {
    const CHANNEL: u16 = 1;

    pub fn open(broker: &Arc<Broker>, authorizer: Authorizer) -> Result<Self> {
        let mut session = Session::for_operator(broker.clone(), authorizer);
        session.open_channel(Self::CHANNEL).map_err(with_reply_code)?;
        Ok(Self(session))
    }

    fn channel(&mut self) -> SessionChannel<'_> {
        self.0.channel(Self::CHANNEL).expect("the channel stays open")
    }

    /// The confirm is due once the store has synced. [`Self::collect_confirm`] then adds it to `answer`.
    pub async fn publish(&mut self, message: &Message, answer: &mut PublishAnswer) -> Result<()> {
        if let Some(alarm) = self.0.alarm() {
            return Err(Error::Blocked(alarm.reason().into()));
        }
        self.channel().enable_confirms().map_err(with_reply_code)?;
        // The channel is new, so it has no earlier work that the message could have to wait for.
        self.channel().publish(&mut message.clone(), true, answer).map_err(with_reply_code)?;
        while !self.channel().flush(answer).map_err(with_reply_code)? {
            crate::sys::clock::sleep(BUSY_PAUSE).await;
        }
        Ok(())
    }

    pub fn collect_confirm(&mut self, answer: &mut PublishAnswer) {
        self.0.poll(answer);
    }

    pub async fn get(&mut self, queue: &str, spec: GetSpec) -> Result<Vec<MessageView>> {
        let outcome = spec.ackmode.settlement();
        let count = spec.count.min(MAX_MESSAGES);
        let mut answer = GetAnswer { spec, views: Vec::new(), bytes: 0, is_exhausted: false };
        while answer.views.len() < count && answer.bytes < MAX_SHOWN_BYTES && !answer.is_exhausted {
            match self.get_one(queue, &mut answer).await {
                Ok(()) => tokio::task::consume_budget().await,
                Err(error) if answer.views.is_empty() => return Err(with_reply_code(error)),
                Err(_) => break,
            }
        }
        self.channel().settle(DeliveryRange::All, outcome).map_err(with_reply_code)?;
        while !self.channel().flush(&mut answer).map_err(with_reply_code)? {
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
pub struct PublishAnswer {
    pub is_returned: bool,
    pub is_refused: bool,
    pub report: PublishReport,
}

impl EventSink for PublishAnswer {
    fn event(&mut self, _: u16, event: SessionEvent<'_>) {
        self.is_returned |= matches!(event, SessionEvent::Returned { .. });
        self.is_refused |= matches!(event, SessionEvent::Refused { .. });
    }

    fn publish_report(&mut self) -> Option<&mut PublishReport> {
        Some(&mut self.report)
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
