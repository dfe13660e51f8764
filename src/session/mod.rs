//! One client's use of one virtual host, whatever protocol it speaks.
//!
//! A [`Session`] checks permissions, publishes in batches, confirms, keeps consumers and their unsettled deliveries,
//! traces and counts. Its caller decodes requests and encodes events, and never touches a queue. Requests and events
//! are plain data, so the same calls serve a socket and the HTTP API.
//!
//! # The calling contract
//!
//! A session has numbered channels. Each has its own order of publishes, its own consumers and its own numbering of
//! deliveries. A protocol without channels opens one. The caller works in rounds:
//!
//! 1. [`Session::begin_round`] finds out how the broker stands. Take requests from the client only while
//!    [`FlowControl::wants_input`], and stop early once [`FlowControl::has_had_its_share`].
//! 2. Make the requests, on a [`SessionChannel`]. Publishes and settlements only gather, and
//!    [`SessionChannel::flush`] applies them as a batch. Flush before any other request, and after the last one.
//! 3. Call [`Session::check_health`], [`Session::review`], [`Session::poll`], [`Session::take_mail`] and
//!    [`Session::overdue_channels`], which do the work that no request has asked for.
//! 4. Call [`Session::note_sleep`], and sleep until the client sends more, the mailbox is notified, or
//!    [`Session::deadline`] comes.
//!
//! Calls that can have something to tell the client take an [`EventSink`]. No call waits for the store to sync. One
//! that cannot finish yet says so, and is repeated in a later round. One whose effect has to be synced returns a
//! ticket, and the client may be answered once [`SessionChannel::is_synced`] accepts it.
//!
//! A request that fails as [undecided](SessionError::is_undecided) has done nothing. Flush the channel, and repeat the
//! request once [`SessionChannel::take_awaited_answer`] has arrived.
//!
//! After any other error from a channel, flush it and then release it. Dropping the session releases every channel: it
//! cancels the consumers, requeues the unsettled deliveries and deletes the exclusive queues.
//!
//! ```ignore
//! let (mut session, _client) = Session::open(broker, login, "/", mailbox, None)?;
//! let mut channel = session.open_channel(1)?;
//! channel.enable_confirms()?;
//! channel.subscribe(SubscribeRequest { queue: "orders", ..Default::default() })?;
//! channel.publish(&mut order, false, &mut events)?;
//! channel.flush(&mut events)?;
//!
//! session.notified().await;
//! session.begin_round(Instant::now());
//! session.poll(&mut events); // SessionEvent::Confirmed
//! session.take_mail(&mut events); // SessionEvent::Delivered
//!
//! let mut channel = session.channel(1).unwrap();
//! channel.settle(DeliveryRange::All, Settlement::Ack)?;
//! channel.flush(&mut events)?;
//! ```

#[cfg(feature = "amqp10")]
mod amqp10;
mod assembly;
mod channel;
mod commit;
mod confirms;
mod consume;
mod context;
mod credit;
mod declare;
mod deliver;
mod error;
mod event;
mod failover;
mod flow;
mod get;
mod intake;
#[cfg(feature = "mqtt")]
mod mqtt;
mod notes;
mod publish;
mod release;
mod review;
mod rounds;
mod run;
mod settle;
#[cfg(test)]
mod tests;
mod timeouts;
mod trace;
mod transaction;
mod under_test;
mod unlisted;
mod watermarks;

use std::sync::Arc;

pub use channel::SessionChannel;
pub use consume::{ConsumerArguments, Credit, SubscribeRequest};
pub use declare::QueueRequest;
pub use error::{ChannelFailure, SessionError};
pub use event::{DeliveredMessage, DeliveryId, EventSink, SessionEvent};
pub use failover::{
    Checkpoint, Receipt, RecordUpdate, RepeatedInput, ResumeRefusal, SessionOrigin, SessionRecord, resubscribe,
};
pub use flow::FlowControl;
#[cfg(feature = "mqtt")]
pub use mqtt::{
    MqttPacketKey, MqttSession, MqttSubscription, MqttSubscriptionOptions, RetainHandling, SHARED_FILTER_PREFIX,
    StoredMqttSession,
};
pub use notes::DELIVERY_EXCHANGE;
pub use publish::BodyProgress;
pub use run::BatchFiller;
pub use settle::DeliveryRange;
pub use transaction::MAX_UNCOMMITTED_BYTES;

use crate::audit::AuditRecord;
use crate::auth::{Authorizer, Principal};
use crate::broker::{Broker, Client, CloseReason, EarlierConnection, Negotiated, Peer};
use crate::collections::ChannelMap;
use crate::queue::Mailbox;
use crate::sys::blocking::in_place_if;
use crate::sys::clock::Instant;
use channel::ChannelState;
use context::SessionContext;
use error::Result;
use failover::InputPosition;

/// Work on more consumers, deliveries or queues than this is done off the threads that serve connections.
const LONG_WORK: usize = 2048;

/// A client that has logged in.
pub struct SessionLogin {
    pub peer: Peer,
    pub negotiated: Negotiated,
    pub principal: Arc<Principal>,
}

pub struct Session {
    context: SessionContext,
    channels: ChannelMap<Box<ChannelState>>,
    /// When to look for deliveries that have waited too long for their ack.
    ack_check: Option<Instant>,
    /// When the client will have read nothing for too long.
    unread_check: Option<Instant>,
    is_closed: bool,
}

impl Session {
    /// Admits a client that has logged in. Also returns the record by which operators see it. A session with an
    /// `origin` can outlive its leader: see [`failover`]. If it fails as undecided, await [`Principal::decided`].
    pub fn open(
        broker: Arc<Broker>,
        login: SessionLogin,
        vhost_name: &str,
        mailbox: Arc<Mailbox>,
        origin: Option<SessionOrigin>,
    ) -> Result<(Self, Arc<Client>)> {
        let Some(origin) = origin else { return Self::admit(broker, login, vhost_name, mailbox, None, false) };
        // An earlier leader may have opened it, and not got as far as telling the client.
        let earlier = broker.sessions.take_detached(origin.id);
        let connected_at = broker.services.clock.wall_time();
        let connection =
            earlier.as_ref().map(|earlier| EarlierConnection { id: earlier.stored.connection, connected_at });
        match Self::admit(broker.clone(), login, vhost_name, mailbox, connection, false) {
            Ok((mut session, client)) => {
                session.begin_record(origin, &client, earlier);
                Ok((session, client))
            }
            Err(error) => {
                earlier.into_iter().for_each(|earlier| broker.sessions.detach(earlier));
                Err(error)
            }
        }
    }

    fn admit(
        broker: Arc<Broker>,
        login: SessionLogin,
        vhost_name: &str,
        mailbox: Arc<Mailbox>,
        earlier: Option<EarlierConnection>,
        is_resumed: bool,
    ) -> Result<(Self, Arc<Client>)> {
        let SessionLogin { peer, mut negotiated, principal } = login;
        negotiated.is_outsider = principal.is_outsider();
        let vhost = broker.vhost(vhost_name).ok_or_else(|| SessionError::NoSuchVhost(vhost_name.into()))?;
        let authorizer = match &negotiated.link_user {
            Some(user) => Authorizer::for_link(&broker, user, vhost.clone()),
            None => Authorizer::for_client(&broker, principal, vhost.clone(), negotiated.client_id.clone()),
        };
        if !if is_resumed { authorizer.may_stay() } else { authorizer.may_enter(Some(peer.remote.ip()))? } {
            let refusal =
                SessionError::VhostRefused { vhost: vhost_name.into(), user: negotiated.user.as_str().into() };
            let record = AuditRecord::action(peer.actor(&negotiated.user, negotiated.interface()), "open a connection")
                .with("vhost", vhost_name);
            broker.audit.record(record.refused(&refusal.to_string()));
            authorizer.principal().forget_refusals();
            return Err(refusal);
        }
        let limit = authorizer.stored_user().and_then(|user| user.max_connections());
        let client = broker.clients.admit(peer, negotiated, limit, vhost, mailbox, earlier)?;
        // Deleting a virtual host closes the connections that it finds, and it may have looked before this one came.
        if client.vhost.is_deleted() {
            client.close(CloseReason::VhostDeleted(client.vhost.name.clone()));
        }
        tracing::debug!(connection = %client.peer, user = client.negotiated.user, vhost = vhost_name, "connection opened");
        Ok((Self::new(SessionContext::new(broker, authorizer, Some(client.clone()))), client))
    }

    /// A session for one request of an operator. It is not listed as a connection, and the limits on connections do
    /// not apply to it. Its deliveries are not traced, and its confirms and acks are not counted.
    pub fn for_operator(broker: Arc<Broker>, authorizer: Authorizer) -> Self {
        Self::new(SessionContext::new(broker, authorizer, None))
    }

    fn new(context: SessionContext) -> Self {
        Self { context, channels: ChannelMap::default(), ack_check: None, unread_check: None, is_closed: false }
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.context.broker
    }

    pub fn principal(&self) -> &Arc<Principal> {
        self.context.authorizer.principal()
    }

    /// Goes on with what a new token gives. Consumers that it does not allow are cancelled by the next review.
    pub fn renew(&mut self, principal: Arc<Principal>) -> Result<()> {
        let context = &mut self.context;
        let renewed = context.authorizer.renewed(&context.broker, principal.clone());
        if !renewed.may_stay() {
            return Err(SessionError::VhostRefused {
                vhost: (*context.vhost.name).into(),
                user: renewed.name().into(),
            });
        }
        context.authorizer = renewed;
        context.record(|| RecordUpdate::Renewed(principal));
        context.mailbox.request_review();
        Ok(())
    }

    /// Opens a channel under a number that is not in use.
    pub fn open_channel(&mut self, number: u16) -> Result<SessionChannel<'_>> {
        let stats = self.context.register_channel(number, true)?;
        let recorder = self.context.recorder.as_mut();
        let input = recorder.map_or(InputPosition::new(0), |recorder| recorder.open_channel(number));
        self.context.record(|| RecordUpdate::ChannelOpened(number));
        let state = Box::new(ChannelState::new(number, stats, input));
        let state = self.channels.insert(number, state);
        Ok(SessionChannel { state, context: &mut self.context })
    }

    #[inline]
    pub fn channel(&mut self, number: u16) -> Option<SessionChannel<'_>> {
        Some(SessionChannel { state: self.channels.get_mut(number)?, context: &mut self.context })
    }

    /// Releases a channel, and frees its number.
    pub fn close_channel(&mut self, number: u16, sink: &mut impl EventSink) {
        if let Some(mut state) = self.channels.remove(number) {
            SessionChannel { state: &mut state, context: &mut self.context }.release(sink);
            if let Some(recorder) = &mut self.context.recorder {
                recorder.close_channel(number, &state.input);
            }
        }
    }

    /// Gives back everything, as dropping the session does, and tells `sink` of the confirms that are due.
    pub fn close(&mut self, sink: &mut impl EventSink) {
        if self.is_closed {
            return;
        }
        self.is_closed = true;
        let has_ended = self.context.begin_closing();
        if has_ended {
            in_place_if(self.held_count() > LONG_WORK, || {
                for mut state in self.channels.drain() {
                    SessionChannel { state: &mut state, context: &mut self.context }.release(sink);
                }
                self.context.finish_closing();
                self.context.delete_exclusive_queues();
            });
        }
        if let Some(client) = &self.context.client {
            if has_ended {
                client.report_connection("connection.closed");
            }
            client.refuse_held_queries();
            self.context.broker.alarms.forget(client.id);
            self.context.broker.clients.remove(client);
        }
    }

    /// A measure of the work that it takes to go through all that the session holds.
    fn held_count(&self) -> usize {
        let in_channels: usize = self.channels.values().map(|channel| 1 + channel.held_count()).sum();
        in_channels + 16 * self.context.exclusive_queue_count()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close(&mut ());
    }
}
