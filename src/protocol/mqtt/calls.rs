//! What a front end asks of the node that has the broker. These pass between nodes, so a change needs a new version of
//! their protocol.

use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::protocol::front_end::{PublishVerdict, RequestError, RequestErrorKind};
use crate::session::{
    DeliveryId, MqttPacketKey, MqttSession, MqttSubscription, SessionChannel, SessionError, StoredMqttSession,
};
use crate::store::Ticket;
use crate::time::Millis;
use crate::vhost::{RetainedPage, RetainedQuery, VhostError};

#[derive(Serialize, Deserialize)]
pub struct MqttCall {
    pub(super) session: MqttSession,
    pub(super) request: MqttRequest,
    /// It has run, and a queue has refused its message.
    #[serde(skip)]
    pub(super) is_refused: bool,
}

/// One that takes several rounds keeps its progress in itself.
#[derive(Serialize, Deserialize)]
pub(super) enum MqttRequest {
    Resume {
        clean_start: bool,
    },
    /// Its reply follows the sync of all that has gone before.
    SetExpiry,
    End {
        shares: Vec<MqttSubscription>,
    },
    /// Each new subscription, and the one that it replaces. It stops at the first that fails.
    Subscribe {
        changes: Vec<(MqttSubscription, Option<MqttSubscription>)>,
        added: usize,
    },
    Unsubscribe {
        subscriptions: Vec<MqttSubscription>,
        failures: Vec<Option<RequestError>>,
    },
    ReadRetained(Vec<RetainedQuery>),
    /// For QoS 2, and for a topic that is longer than its routing key. A stored session remembers `packet_id`.
    Publish {
        message: Message,
        retain: bool,
        packet_id: Option<u16>,
        is_will: bool,
    },
    DelayWill(Message, Millis),
    StorePacket {
        key: MqttPacketKey,
        value: Option<Vec<u8>>,
        delivery: Option<DeliveryId>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum MqttReply {
    Done,
    Resumed(Option<StoredMqttSession>),
    /// `failure` is about the subscription after those that were added.
    Subscribed {
        added: usize,
        failure: Option<RequestError>,
        last_retained: u64,
    },
    Unsubscribed(Vec<Option<RequestError>>),
    Retained(Vec<RetainedPage>),
    Published(PublishVerdict),
}

type MqttOutcome = Result<Option<(MqttReply, Ticket)>, SessionError>;

impl MqttCall {
    /// Whether an alarm has to hold it back.
    pub(in crate::protocol) fn adds_message(&self) -> bool {
        matches!(self.request, MqttRequest::Publish { is_will: false, .. })
    }

    /// Whether the reply that it has had could differ if it were repeated after a later call. The steps of QoS 2 are noted
    /// as applied, so many can share one commit of a cluster. A refusal leaves no such note.
    pub(in crate::protocol) fn reads(&self) -> bool {
        self.is_refused || !matches!(self.request, MqttRequest::Publish { .. } | MqttRequest::StorePacket { .. })
    }

    pub(in crate::protocol) fn message_bytes(&self) -> usize {
        match &self.request {
            MqttRequest::Publish { message, .. } | MqttRequest::DelayWill(message, _) => message.bytes().len(),
            MqttRequest::StorePacket { value, .. } => value.as_ref().map_or(0, Vec::len),
            _ => 0,
        }
    }

    pub(in crate::protocol) fn run(&mut self, channel: &mut SessionChannel<'_>) -> MqttOutcome {
        let session = &self.session;
        let done = |ticket| Some((MqttReply::Done, ticket));
        Ok(match &mut self.request {
            MqttRequest::Resume { clean_start } => {
                let (stored, ticket) = channel.resume_mqtt_session(session, *clean_start)?;
                Some((MqttReply::Resumed(stored), ticket))
            }
            MqttRequest::SetExpiry => {
                channel.set_mqtt_expiry(session)?;
                done(channel.latest_ticket())
            }
            MqttRequest::End { shares } => {
                channel.end_mqtt_session(session, shares)?;
                done(Ticket::NONE)
            }
            MqttRequest::Subscribe { changes, added } => subscribe(session, changes, added, channel)?,
            MqttRequest::Unsubscribe { subscriptions, failures } => {
                unsubscribe(session, subscriptions, failures, channel)?
            }
            MqttRequest::ReadRetained(queries) => {
                Some((MqttReply::Retained(channel.read_retained(std::mem::take(queries))?), Ticket::NONE))
            }
            MqttRequest::Publish { message, retain, packet_id, .. } => {
                let received = packet_id.filter(|_| session.is_stored).map(|id| (session, id));
                let outcome = publish(message, retain, received, channel)?;
                self.is_refused = matches!(outcome, Some((MqttReply::Published(PublishVerdict::Refused), _)));
                outcome
            }
            MqttRequest::DelayWill(will, delay) => channel.delay_will(session, will, *delay)?.and_then(done),
            MqttRequest::StorePacket { key, value, delivery } => {
                channel.store_mqtt_packet(session, *key, value.as_deref(), *delivery)?.and_then(done)
            }
        })
    }
}

/// The failure of one part of a call, unless that is undecided.
fn failure_of(
    outcome: Result<(), SessionError>,
    channel: &SessionChannel<'_>,
) -> Result<Option<RequestError>, SessionError> {
    let error = match outcome {
        Ok(()) => return Ok(None),
        Err(error) if error.is_undecided() => return Err(error),
        Err(error) => RequestError::from(error),
    };
    if error.kind == RequestErrorKind::AccessRefused {
        channel.note_refusal(&error.text);
    }
    Ok(Some(error))
}

fn has_had_its_share(channel: &mut SessionChannel<'_>) -> bool {
    channel.note_work();
    channel.flow().has_had_its_share()
}

/// What the answer to a change of subscriptions waits for.
fn ticket_of(session: &MqttSession, channel: &SessionChannel<'_>) -> Ticket {
    if session.is_stored { channel.latest_ticket() } else { Ticket::NONE }
}

fn subscribe(
    session: &MqttSession,
    changes: &[(MqttSubscription, Option<MqttSubscription>)],
    added: &mut usize,
    channel: &mut SessionChannel<'_>,
) -> MqttOutcome {
    let mut failure = None;
    while let Some((new, old)) = changes.get(*added) {
        failure = failure_of(channel.add_mqtt_subscription(session, new, old.as_ref()), channel)?;
        if failure.is_some() {
            break;
        }
        *added += 1;
        if *added < changes.len() && has_had_its_share(channel) {
            return Ok(None);
        }
    }
    let reply = MqttReply::Subscribed { added: *added, failure, last_retained: channel.last_retained()? };
    Ok(Some((reply, ticket_of(session, channel))))
}

fn unsubscribe(
    session: &MqttSession,
    subscriptions: &[MqttSubscription],
    failures: &mut Vec<Option<RequestError>>,
    channel: &mut SessionChannel<'_>,
) -> MqttOutcome {
    while let Some(subscription) = subscriptions.get(failures.len()) {
        failures.push(failure_of(channel.remove_mqtt_subscription(session, subscription), channel)?);
        if failures.len() < subscriptions.len() && has_had_its_share(channel) {
            return Ok(None);
        }
    }
    Ok(Some((MqttReply::Unsubscribed(std::mem::take(failures)), ticket_of(session, channel))))
}

fn publish(
    message: &Message,
    retain: &mut bool,
    received: Option<(&MqttSession, u16)>,
    channel: &mut SessionChannel<'_>,
) -> MqttOutcome {
    let (verdict, ticket) = match channel.publish_once(message, retain, received) {
        Ok(None) => return Ok(None),
        Ok(Some((ticket, true))) => (PublishVerdict::Accepted, ticket),
        Ok(Some((ticket, false))) => (PublishVerdict::Unroutable, ticket),
        Err(SessionError::Vhost(error))
            if matches!(*error, VhostError::TransactionOverflows(_) | VhostError::TransactionRefusedByTest) =>
        {
            (PublishVerdict::Refused, Ticket::NONE)
        }
        Err(error) => return Err(error),
    };
    Ok(Some((MqttReply::Published(verdict), ticket)))
}
