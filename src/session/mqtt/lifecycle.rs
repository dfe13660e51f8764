//! Resuming a stored session, setting its expiry, and ending it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MqttPacketKey, MqttSession, MqttSubscription};
use crate::broker::access::Permission;
use crate::message::mqtt_section::MqttQos;
use crate::message::mqtt_topic::key_form;
use crate::resource::ResourceKind;
use crate::session::{LONG_WORK, Result, SessionChannel};
use crate::store::Ticket;
use crate::sys::blocking::in_place_if;
use crate::sys::hash::HashSet;
use crate::vhost::{DeleteConditions, Endpoint, HostedQueue};

const QUEUE_QOS: [MqttQos; 2] = [MqttQos::AtMostOnce, MqttQos::AtLeastOnce];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoredMqttSession {
    /// The QoS of each of its own queues that exists.
    pub queues: Vec<MqttQos>,
    pub subscriptions: Vec<MqttSubscription>,
    pub packets: Vec<(MqttPacketKey, Vec<u8>)>,
}

impl SessionChannel<'_> {
    /// Cancels the client's delayed will, and returns its stored session. With `clean_start` it ends that instead.
    ///
    /// The caller consumes from a session's queues at once, before they can expire, and then calls
    /// [`Self::set_mqtt_expiry`]. Only the ticket of that covers the session.
    pub fn resume_mqtt_session(
        &mut self,
        session: &MqttSession,
        clean_start: bool,
    ) -> Result<(Option<StoredMqttSession>, Ticket)> {
        let session = &MqttSession { is_stored: true, ..session.clone() };
        let vhost = self.context.vhost.clone();
        let mut ended = Vec::from_iter(self.queue(&session.will_queue_name()));
        let mut kept = Vec::new();
        for qos in QUEUE_QOS {
            let Some(queue) = self.queue(&session.queue_name(qos)) else { continue };
            if clean_start || queue.owner.is_some() {
                ended.push(queue);
            } else if vhost.change().with(&queue, |queue, turn| queue.touch(turn.now)).is_some() {
                kept.push((qos, queue));
            }
        }
        for queue in &ended {
            self.context.authorize(Permission::Configure, ResourceKind::Queue, &queue.name)?;
        }
        let stored = if kept.is_empty() { None } else { Some(self.load_session(session, &kept)?) };
        for queue in &ended {
            self.delete_session_queue(session, queue)?;
        }
        let ticket = if stored.is_some() || ended.is_empty() { Ticket::NONE } else { vhost.definitions_ticket() };
        Ok((stored, ticket))
    }

    fn load_session(
        &mut self,
        session: &MqttSession,
        queues: &[(MqttQos, Arc<HostedQueue>)],
    ) -> Result<StoredMqttSession> {
        let mut stored = StoredMqttSession::default();
        let mut bound = Vec::new();
        for (qos, queue) in queues {
            self.context.authorize(Permission::Read, ResourceKind::Queue, &queue.name)?;
            stored.queues.push(*qos);
            let bindings = self.context.vhost.bindings_to(&Endpoint::Queue(queue.name.clone()));
            let exchange = &self.context.broker.config.mqtt_exchange;
            bound.extend(bindings.into_iter().filter(|each| *each.source == **exchange).map(|each| (each, *qos)));
            if *qos == MqttQos::AtLeastOnce {
                stored.subscriptions = self.stored_shares(queue)?;
                stored.packets = self.stored_packets(queue)?;
            }
        }
        in_place_if(bound.len() + 16 * stored.subscriptions.len() > LONG_WORK, || {
            for share in &stored.subscriptions {
                self.add_mqtt_subscription(session, share, None)?;
            }
            let mut filters = HashSet::default();
            for (binding, qos) in &bound {
                let Some(subscription) = MqttSubscription::from_binding(binding, *qos) else { continue };
                if filters.insert(subscription.filter.clone()) {
                    stored.subscriptions.push(subscription);
                } else {
                    // A crash has come between adding a subscription and removing the one that it replaces.
                    self.context.vhost.unbind(binding)?;
                }
            }
            self.check_topic_permissions(&stored.subscriptions)
        })?;
        Ok(stored)
    }

    /// The subscriptions may be those of another user with the same client id, or from before a change of permissions.
    fn check_topic_permissions(&self, subscriptions: &[MqttSubscription]) -> Result<()> {
        let (authorizer, exchange) = (&self.context.authorizer, &self.context.broker.config.mqtt_exchange);
        let mut verdict = Ok(());
        if authorizer.restricts_keys(Permission::Read, exchange) {
            // The checks go on past an undecided one, so that a backend is asked about all the keys together.
            for subscription in subscriptions {
                let key = key_form(subscription.topic_filter().as_bytes());
                match authorizer.check_key(Permission::Read, exchange, &key) {
                    Err(error) if !error.is_undecided() => return Err(error.into()),
                    checked => verdict = verdict.and(checked),
                }
            }
        }
        Ok(verdict?)
    }

    fn session_queues(&self, session: &MqttSession) -> Vec<Arc<HostedQueue>> {
        QUEUE_QOS.into_iter().filter_map(|qos| self.queue(&session.queue_name(qos))).collect()
    }

    /// Gives the queues of a stored session its present expiry.
    pub fn set_mqtt_expiry(&mut self, session: &MqttSession) -> Result<()> {
        for queue in self.session_queues(session) {
            self.context.vhost.set_queue_expiry(&queue, session.queue_expiry())?;
            for shared in self.stored_shares(&queue)?.iter().filter_map(|share| self.queue(&share.queue_name(session)))
            {
                self.extend_share(session, &shared)?;
            }
        }
        Ok(())
    }

    /// Ends a session together with its connection. The consumers of its `shares` have been cancelled.
    pub fn end_mqtt_session(&mut self, session: &MqttSession, shares: &[MqttSubscription]) -> Result<()> {
        for share in shares {
            self.leave_share(session, share);
        }
        if session.is_stored {
            for queue in self.session_queues(session) {
                self.delete_session_queue(session, &queue)?;
            }
        }
        Ok(())
    }

    fn delete_session_queue(&self, session: &MqttSession, queue: &Arc<HostedQueue>) -> Result<()> {
        let shares = self.stored_shares(queue)?;
        self.context.authorizer.act(|| self.context.vhost.delete_queue(queue, DeleteConditions::default()))?;
        for share in &shares {
            self.leave_share(session, share);
        }
        Ok(())
    }
}
