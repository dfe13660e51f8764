//! The events of a virtual host's own objects, with RabbitMQ's headers, and publishing the events of the whole broker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value as Json, json};

use super::publish::plan::PublishOptions;
use super::{Binding, ExchangeDeclaration, HostedQueue, Parameter, Policy, Profile, Publication, Vhost};
use crate::message::json::{from_table, text};
use crate::services::{SystemExchange, Timed, TimerKey};

fn type_name(queue: &HostedQueue) -> String {
    format!("rabbit_{}_queue", queue.kind().name())
}

fn describe_policy(policy: &Policy) -> Json {
    json!({
        "pattern": policy.pattern.as_str(),
        "apply-to": policy.apply_to,
        "priority": policy.priority,
        "definition": from_table(policy.definition.view()),
    })
}

impl Vhost {
    /// Reports an event that has the name of this virtual host among its headers.
    #[inline]
    pub fn report(&self, key: &str, headers: impl FnOnce() -> Json) {
        self.services.report(key, || {
            let mut headers = headers();
            headers["vhost"] = (*self.name).into();
            headers
        });
    }

    pub(super) fn report_queue_created(&self, queue: &HostedQueue) {
        self.report("queue.created", || {
            json!({
                "name": queue.name,
                "type": type_name(queue),
                "durable": queue.durable,
                "auto_delete": queue.auto_delete,
                "exclusive": queue.owner.is_some(),
                "arguments": from_table(queue.arguments().view()),
                "leader": self.services.events.node_name,
            })
        });
    }

    pub(super) fn report_queue_deleted(&self, queue: &HostedQueue) {
        self.report("queue.deleted", || json!({ "name": queue.name, "type": type_name(queue) }));
    }

    pub(super) fn report_queue_policy(&self, queue: &HostedQueue, policy: Option<&Policy>) {
        self.report(if policy.is_some() { "queue.policy.updated" } else { "queue.policy.cleared" }, || {
            let mut headers = policy.map_or_else(|| json!({}), describe_policy);
            headers["name"] = (*queue.name).into();
            headers["type"] = type_name(queue).into();
            headers
        });
    }

    pub(super) fn report_exchange_created(&self, exchange: &ExchangeDeclaration) {
        self.report("exchange.created", || {
            json!({
                "name": exchange.name,
                "type": exchange.type_name,
                "durable": exchange.durable,
                "auto_delete": exchange.auto_delete,
                "internal": exchange.internal,
                "arguments": from_table(exchange.arguments.view()),
            })
        });
    }

    pub(super) fn report_binding(&self, key: &str, binding: &Binding) {
        self.report(key, || {
            json!({
                "source_name": binding.source,
                "source_kind": "exchange",
                "destination_name": binding.destination.name(),
                "destination_kind": binding.destination.kind(),
                "routing_key": text(&binding.key),
                "arguments": from_table(binding.arguments.view()),
            })
        });
    }

    pub(super) fn report_policy_set(&self, policy: &Policy) {
        if policy.operator {
            let headers =
                || json!({ "component": "operator_policy", "name": policy.name, "value": describe_policy(policy) });
            self.report("parameter.set", headers);
        }
        self.report("policy.set", || {
            let mut headers = describe_policy(policy);
            headers["name"] = policy.name.as_str().into();
            headers
        });
    }

    pub(super) fn report_policy_cleared(&self, name: &str, is_operator: bool) {
        if is_operator {
            self.report("parameter.cleared", || json!({ "component": "operator_policy", "name": name }));
        }
        self.report(if is_operator { "operator.policy.cleared" } else { "policy.cleared" }, || json!({ "name": name }));
    }

    /// The value is left out, since the URIs of a link hold passwords.
    pub(super) fn report_parameter(&self, key: &str, parameter: &Parameter) {
        self.report(key, || json!({ "component": parameter.component, "name": parameter.name }));
    }

    pub(super) fn report_profile(&self, key: &str, profile: &Profile) {
        self.services.report(key, || {
            json!({
                "name": self.name,
                "description": profile.description,
                "tags": profile.tags,
                "default_queue_type": profile.default_queue_type.name(),
                "tracing": profile.tracing,
                "protected_from_deletion": profile.protected,
            })
        });
    }

    pub(super) fn report_profile_change(&self, old: &Profile, new: &Profile) {
        if old.limits != new.limits {
            self.report(if new.limits.0.is_empty() { "vhost.limits.cleared" } else { "vhost.limits.set" }, || {
                let mut headers = json!(new.limits.0);
                headers["name"] = "limits".into();
                headers
            });
        } else if old != new {
            self.report_profile("vhost.updated", new);
        }
    }

    /// Call it for each new binding, while the topology is locked.
    pub(super) fn note_binding_from(&self, source: &str) {
        if let Some(exchange) = SystemExchange::named(source)
            && self.name == self.services.events.vhost
        {
            self.services.note_bound(exchange, self.me.clone());
        }
    }

    /// Has the broker stop reporting to an exchange that has no binding left.
    pub(super) fn note_lost_bindings(&self) {
        let events = &self.services.events;
        if !SystemExchange::ALL.into_iter().any(|exchange| events.is_bound(exchange)) || self.name != events.vhost {
            return;
        }
        let topology = self.topology();
        for exchange in SystemExchange::ALL {
            if topology.exchange(exchange.name()).is_none_or(|node| node.router.is_empty()) {
                events.note_unbound(exchange);
            }
        }
    }
}

impl Timed for Vhost {
    fn timer_key(&self) -> TimerKey {
        TimerKey::Events
    }

    fn fire_in_background(self: Arc<Self>) {
        let events = &self.services.events;
        let mut messages = events.take_waiting();
        // Anyone who can reach a port can cause events, and that must not fill what is left of the disk.
        if self.services.store.disk().blocks_publishers() {
            let count = messages.len();
            messages.retain(|message| message.routing_key().starts_with(b"alarm."));
            events.dropped.fetch_add((count - messages.len()) as u64, Relaxed);
        }
        let mut publications = Vec::from_iter(messages.into_iter().map(|message| Publication::new(message, false)));
        let options = PublishOptions { any_exchange: true, internal: true, ..PublishOptions::default() };
        self.send_all(&mut publications, options).ok();
    }
}
