//! Retained messages, delayed wills, and the publishes that need more than an ordinary one does.

use bytes::Bytes;

use super::{MqttPacketKey, MqttSession};
use crate::arguments::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, MAX_TIME, QueueType};
use crate::broker::access::Permission;
use crate::message::mqtt_section::{MqttSection, topic_of};
use crate::message::mqtt_topic::key_form;
use crate::message::{Message, Parts, Properties, Property, Value};
use crate::resource::ResourceKind;
use crate::session::{Result, SessionChannel};
use crate::store::Ticket;
use crate::time::Millis;
use crate::vhost::{RetainedPage, RetainedQuery};

/// How long the queue of a will outlasts the will's delay.
const WILL_QUEUE_MARGIN: Millis = Millis::from_secs(5);

impl SessionChannel<'_> {
    /// Makes a message that the user may publish the retained one of its topic. Route it afterwards.
    pub fn retain(&mut self, message: &Message) -> Result<Ticket> {
        if self.is_applied() {
            return Ok(Ticket::NONE);
        }
        let finished = self.context.vhost.retain(message)?;
        self.context.flow.note(finished);
        Ok(finished.ticket)
    }

    /// The number by which a [`RetainedQuery`] tells the messages so far from later ones.
    pub fn last_retained(&self) -> Result<u64> {
        Ok(self.context.vhost.last_retained()?)
    }

    /// The filters have to be those of subscriptions, since no permission is checked.
    pub fn read_retained(&self, queries: Vec<RetainedQuery>) -> Result<Vec<RetainedPage>> {
        Ok(self.context.vhost.read_retained(queries)?)
    }

    /// Checks that the user may publish `message`, by its whole topic. A routing key may be only the start of that.
    fn check_mqtt_publish(&mut self, message: &Message) -> Result<()> {
        if self.is_applied() {
            return Ok(());
        }
        let config = self.context.broker.config.clone();
        let exchange = &config.mqtt_exchange;
        self.context.authorize(Permission::Write, ResourceKind::Exchange, exchange)?;
        if self.context.authorizer.restricts_keys(Permission::Write, exchange) {
            let key = key_form(&topic_of(message, MqttSection::of(message).as_ref()));
            self.context.authorizer.check_key(Permission::Write, exchange, &key)?;
        }
        Ok(self.context.vhost.check_publishable(exchange)?)
    }

    /// Publishes to all of a message's queues or none, in one commit with the record that the session has received this
    /// packet id. Returns the ticket, and whether the message has reached a queue.
    ///
    /// It clears `retain` once it has retained the message, so that another try does not.
    pub fn publish_once(
        &mut self,
        message: &Message,
        retain: &mut bool,
        received: Option<(&MqttSession, u16)>,
    ) -> Result<Option<(Ticket, bool)>> {
        self.check_mqtt_publish(message)?;
        let received = received.filter(|_| !self.is_applied());
        let record = received.map(|(session, id)| self.packet_owner(session).map(|queue| (queue, id))).transpose()?;
        if std::mem::take(retain) {
            self.retain(message)?;
        }
        self.commit_all_routed(std::slice::from_ref(message), &[], &mut (), &mut |store| {
            if let Some((queue, id)) = &record {
                MqttPacketKey::FromClient(*id).write(store, queue, Some(Bytes::new()));
            }
        })
    }

    /// Puts a will into a queue of its own, from which it is dead-lettered to its topic after `delay`.
    pub fn delay_will(&mut self, session: &MqttSession, will: &Message, delay: Millis) -> Result<Option<Ticket>> {
        if self.is_applied() {
            return Ok(Some(Ticket::NONE));
        }
        self.check_mqtt_publish(will)?;
        let name = session.will_queue_name();
        let expiry = (delay + WILL_QUEUE_MARGIN).min(MAX_TIME);
        let arguments = self
            .stored_queue_arguments(QueueType::Classic, Some(expiry))
            .with(DEAD_LETTER_EXCHANGE.name(), Value::Text(will.exchange()))
            .with(DEAD_LETTER_ROUTING_KEY.name(), Value::Text(will.routing_key()));
        let queue = self.declare_mqtt_queue(name, false, arguments)?;

        let expiration = delay.min(MAX_TIME).to_string();
        let changes = [(Property::DeliveryMode, Some(&[2][..])), (Property::Expiration, Some(expiration.as_bytes()))];
        let properties = will.properties().with(&changes);
        let properties = Properties::trusted(&properties);
        let parts = Parts { exchange: b"", routing_key: queue.name.as_bytes(), properties, body: will.body() };
        self.commit_all(&[will.derive(parts, &[], will.lineage())], &[], &mut (), &mut |_| {})
    }
}
