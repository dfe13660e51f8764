//! A subscription is a binding, with RabbitMQ's arguments. It has others only where those cannot say all.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MqttSession, queue_name_of};
use crate::broker::access::Permission;
use crate::message::mqtt_section::MqttQos;
use crate::message::mqtt_topic::{filter_of_key, key_form};
use crate::message::{FieldTable, Table, Value};
use crate::resource::ResourceKind;
use crate::session::{Result, SessionChannel};
use crate::vhost::{Binding, Endpoint, MQTT_SHARED_PREFIX};

pub const SHARED_FILTER_PREFIX: &str = "$share/";
const OPTIONS: &str = "x-mqtt-subscription-opts";
const BINDING_KEY: &str = "x-binding-key";
/// A filter that does not follow from its binding key, because it has a `.` or a `*`.
const FILTER: &str = "x-mqtt-topic-filter";

/// When a subscription is sent the retained messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RetainHandling {
    #[default]
    Always,
    IfNew,
    Never,
}

impl RetainHandling {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Always, Self::IfNew, Self::Never].get(usize::from(number)).copied()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MqttSubscriptionOptions {
    pub qos: MqttQos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
    pub identifier: Option<u32>,
}

impl MqttSubscriptionOptions {
    fn to_table(self) -> FieldTable {
        let fields = [
            ("no-local", Value::Bool(self.no_local)),
            ("qos", Value::U8(self.qos as u8)),
            ("retain-as-published", Value::Bool(self.retain_as_published)),
            ("retain-handling", Value::U8(self.retain_handling as u8)),
        ];
        self.identifier.map(|identifier| ("id", Value::U32(identifier))).into_iter().chain(fields).collect()
    }

    /// `queue_qos` is the lowest QoS that the binding's queue is for.
    fn from_table(table: Table<'_>, queue_qos: MqttQos) -> Self {
        let number = |name| table.get(name).and_then(|value| value.as_integer());
        let is_set = |name| table.get(name) == Some(Value::Bool(true));
        let is_exactly_once = queue_qos == MqttQos::AtLeastOnce && number("qos") == Some(2);
        let retain_handling = number("retain-handling").and_then(|number| RetainHandling::from_number(number as u8));
        Self {
            qos: if is_exactly_once { MqttQos::ExactlyOnce } else { queue_qos },
            no_local: is_set("no-local"),
            retain_as_published: is_set("retain-as-published"),
            retain_handling: retain_handling.unwrap_or_default(),
            identifier: number("id").filter(|id| (1..1 << 28).contains(id)).map(|id| id as u32),
        }
    }
}

/// A shared one is stored as it is serialized, so this is part of the data format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MqttSubscription {
    /// As the client has given it, with any `$share/GROUP/`.
    pub filter: Arc<str>,
    pub options: MqttSubscriptionOptions,
    /// Those of its binding.
    arguments: FieldTable,
}

impl MqttSubscription {
    pub fn new(filter: &str, options: MqttSubscriptionOptions, is_v5: bool) -> Self {
        let mut subscription = Self { filter: filter.into(), options, arguments: FieldTable::new() };
        if subscription.is_shared() {
            return subscription;
        }
        let key = key_form(filter.as_bytes());
        if is_v5 || options.qos == MqttQos::ExactlyOnce {
            subscription.arguments.push(BINDING_KEY, Value::Text(&key));
            subscription.arguments.push(OPTIONS, Value::Table(options.to_table().view()));
        }
        if filter_of_key(&key) != filter {
            subscription.arguments.push(FILTER, Value::text(filter));
        }
        subscription
    }

    /// `None` for a binding that no filter leads to.
    pub(super) fn from_binding(binding: &Binding, queue_qos: MqttQos) -> Option<Self> {
        let Binding { key, arguments, .. } = binding;
        let given = arguments.get(FILTER).and_then(|filter| filter.as_str());
        let filter: Arc<str> = given.map_or_else(|| filter_of_key(key).into(), Arc::from);
        let table = if let Some(Value::Table(table)) = arguments.get(OPTIONS) { table } else { Table::default() };
        let options = MqttSubscriptionOptions::from_table(table, queue_qos);
        let subscription = Self { filter, options, arguments: arguments.clone() };
        (!subscription.is_shared() && *key_form(subscription.filter.as_bytes()) == **key).then_some(subscription)
    }

    pub fn is_shared(&self) -> bool {
        self.filter.starts_with(SHARED_FILTER_PREFIX)
    }

    /// The filter without any `$share/GROUP/`.
    pub fn topic_filter(&self) -> &str {
        let Some(shared) = self.filter.strip_prefix(SHARED_FILTER_PREFIX) else { return &self.filter };
        shared.split_once('/').map_or("", |(_, filter)| filter)
    }

    pub fn queue_name(&self, session: &MqttSession) -> String {
        match self.filter.strip_prefix(SHARED_FILTER_PREFIX) {
            Some(group_and_filter) => queue_name_of(MQTT_SHARED_PREFIX, group_and_filter, ""),
            None => session.queue_name(self.options.qos),
        }
    }
}

impl SessionChannel<'_> {
    pub(super) fn binding_of(&self, session: &MqttSession, subscription: &MqttSubscription) -> Binding {
        Binding {
            source: self.context.broker.config.mqtt_exchange.as_str().into(),
            destination: Endpoint::Queue(subscription.queue_name(session).into()),
            key: key_form(subscription.topic_filter().as_bytes()).as_slice().into(),
            arguments: subscription.arguments.clone(),
        }
    }

    /// Adds a subscription, in place of the `old` one with its filter. The caller then consumes from its queue.
    pub fn add_mqtt_subscription(
        &mut self,
        session: &MqttSession,
        new: &MqttSubscription,
        old: Option<&MqttSubscription>,
    ) -> Result<()> {
        let binding = self.binding_of(session, new);
        // These come first, so that a refusal leaves no queue or binding behind.
        self.context.authorize(Permission::Read, ResourceKind::Queue, binding.destination.name())?;
        self.context.authorizer.check_binding(&binding)?;
        if new.is_shared() {
            return self.join_share(session, new);
        }
        self.ensure_session_queue(session, new.options.qos)?;
        self.bind(&binding)?;
        match old.filter(|old| self.binding_of(session, old) != binding) {
            Some(old) => self.remove_mqtt_subscription(session, old),
            None => Ok(()),
        }
    }

    /// The consumer of a shared subscription has to be cancelled first.
    pub fn remove_mqtt_subscription(&mut self, session: &MqttSession, subscription: &MqttSubscription) -> Result<()> {
        if subscription.is_shared() {
            self.leave_share(session, subscription);
            return Ok(());
        }
        let binding = self.binding_of(session, subscription);
        self.context.refresh_permissions();
        self.context.authorizer.check_binding(&binding)?;
        self.context.authorizer.act(|| self.context.vhost.unbind(&binding))?;
        Ok(())
    }
}
