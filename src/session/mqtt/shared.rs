//! A shared subscription is one queue, from which each connected member consumes.
//!
//! A member whose session is stored has two records: one of its own queue, with the subscription, and one of the shared
//! queue, with the number of its own queue. The shared queue is deleted once it has neither a consumer nor such a member.
//! It expires no sooner than the session of any member.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::{MqttSession, MqttSubscription};
use crate::broker::access::Permission;
use crate::ids::OwnerId;
use crate::message::mqtt_section::MqttQos;
use crate::resource::ResourceKind;
use crate::services::{Section, acting_as_broker};
use crate::session::{Result, SessionChannel, SessionError};
use crate::vhost::{DeleteConditions, HostedQueue, VhostError};

/// Another member can declare or delete the queue at the same moment, so joining is tried this often.
const JOIN_ATTEMPTS: usize = 4;
/// How many records of members whose sessions have ended are removed at once.
const ENDED_MEMBERS_AT_ONCE: usize = 256;

fn key_of(subscription: &MqttSubscription) -> [u8; 16] {
    xxh3_128(subscription.filter.as_bytes()).to_be_bytes()
}

fn may_be_race(error: &SessionError) -> bool {
    let SessionError::Vhost(error) = error else { return false };
    error.is_not_found() || matches!(**error, VhostError::Argument(_))
}

impl SessionChannel<'_> {
    pub(super) fn join_share(&mut self, session: &MqttSession, subscription: &MqttSubscription) -> Result<()> {
        let own = session.is_stored.then(|| self.ensure_session_queue(session, MqttQos::AtLeastOnce)).transpose()?;
        let mut attempts = 1;
        let shared = loop {
            match self.ensure_shared_queue(session, subscription) {
                Err(error) if may_be_race(&error) && attempts < JOIN_ATTEMPTS => attempts += 1,
                outcome => break outcome?,
            }
        };
        if let Some(own) = own {
            own.own_records();
            shared.own_records();
            let record = postcard::to_stdvec(subscription).expect("a subscription is text and numbers");
            let store = self.context.broker.store();
            store.put(Section::MqttShareMembers.of(shared.id), &own.id.to_be_bytes(), Vec::new());
            store.put(Section::MqttShares.of(own.id), &key_of(subscription), record);
        }
        Ok(())
    }

    fn ensure_shared_queue(
        &mut self,
        session: &MqttSession,
        subscription: &MqttSubscription,
    ) -> Result<Arc<HostedQueue>> {
        let name = subscription.queue_name(session);
        self.context.authorize(Permission::Configure, ResourceKind::Queue, &name)?;
        let shared = match self.queue(&name) {
            Some(shared) => shared,
            None => {
                let arguments = self.stored_queue_arguments(self.durable_mqtt_queue_type(), session.queue_expiry());
                self.declare_mqtt_queue(name, false, arguments)?
            }
        };
        self.extend_share(session, &shared)?;
        self.bind(&self.binding_of(session, subscription))?;
        Ok(shared)
    }

    /// Has a shared queue last at least as long as `session`.
    pub(super) fn extend_share(&self, session: &MqttSession, shared: &Arc<HostedQueue>) -> Result<()> {
        let needed = session.queue_expiry();
        self.context.vhost.change().with(shared, |queue, turn| queue.touch(turn.now));
        if shared.declared_expiry().is_some_and(|declared| needed.is_none_or(|needed| needed > declared)) {
            self.context.vhost.set_queue_expiry(shared, needed)?;
        }
        Ok(())
    }

    pub(super) fn leave_share(&self, session: &MqttSession, subscription: &MqttSubscription) {
        let store = self.context.broker.store();
        let own = self.queue(&session.queue_name(MqttQos::AtLeastOnce)).filter(|_| session.is_stored);
        if let Some(own) = &own {
            store.delete(Section::MqttShares.of(own.id), &key_of(subscription));
        }
        let Some(shared) = self.queue(&subscription.queue_name(session)) else { return };
        if let Some(own) = &own {
            store.delete(Section::MqttShareMembers.of(shared.id), &own.id.to_be_bytes());
        }
        if !self.has_stored_member(&shared) {
            let if_unused = DeleteConditions { if_unused: true, ..DeleteConditions::default() };
            acting_as_broker(|| self.context.vhost.delete_queue(&shared, if_unused)).ok();
        }
    }

    /// In doubt it has one, and is left to expire.
    fn has_stored_member(&self, shared: &HostedQueue) -> bool {
        let (store, space) = (self.context.broker.store(), Section::MqttShareMembers.of(shared.id));
        let mut ended = Vec::new();
        let mut has_member = false;
        let scanned = store.scan(space, &[], |key, _| {
            let member = OwnerId::new(key.try_into().map_or(0, u64::from_be_bytes));
            has_member = self.context.vhost.queue_by_id(member).is_some() || ended.len() == ENDED_MEMBERS_AT_ONCE;
            ended.extend((!has_member).then_some(member));
            !has_member
        });
        for member in ended {
            store.delete(space, &member.to_be_bytes());
        }
        has_member || scanned.is_err()
    }

    /// The shared subscriptions of the session whose queue for QoS 1 is `own`.
    pub(super) fn stored_shares(&self, own: &HostedQueue) -> Result<Vec<MqttSubscription>> {
        let mut shares = Vec::new();
        self.context.broker.store().scan(Section::MqttShares.of(own.id), &[], |_, record| {
            shares.extend(record.and_then(|record| postcard::from_bytes::<MqttSubscription>(&record).ok()));
            true
        })?;
        Ok(shares)
    }
}
