//! Subscriptions to topics. Each is a queue that is bound to the topic's exchange.
//!
//! A durable or a shared one is named by its link, as the JMS mapping has it: by the link's name up to any `|`, within
//! the client's container unless it is `global`.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::AttachPlan;
use super::steps::AttachStep;
use crate::message::FieldTable;
use crate::message::amqp10::quote;
use crate::protocol::amqp10::address::MAX_NAME_LENGTH;
use crate::protocol::amqp10::codec::{AttachFields, Terminus, has_symbol};
use crate::protocol::amqp10::connection::Amqp10Connection;
use crate::protocol::amqp10::detach::OwnedQueue;
use crate::vhost::{Binding, Endpoint, name_from, unique_name};

const DURABLE_PREFIX: &str = "jms.durable";
const SHARED_PREFIX: &str = "jms.shared";

/// 22 characters that stand for `text`.
pub fn digest_of(text: &str) -> String {
    let digest = Sha256::digest(text);
    name_from("", std::array::from_fn(|index| digest[index]))
}

impl Amqp10Connection {
    fn subscription_queue(&self, prefix: &str, link_name: &str, is_global: bool) -> Arc<str> {
        let container_id = if is_global { "" } else { &self.terms.container_id };
        let name = link_name.split('|').next().unwrap_or_default();
        let mut queue = format!("{prefix}:{}:{}", quote(container_id.as_bytes()), quote(name.as_bytes()));
        if queue.len() > MAX_NAME_LENGTH {
            let digest = digest_of(&queue);
            queue.replace_range(MAX_NAME_LENGTH - digest.len() - 1.., &format!(":{digest}"));
        }
        queue.into()
    }

    pub(super) fn plan_subscription(
        &self,
        source: &Terminus<'_>,
        link_name: &str,
        (exchange, key): (&str, &str),
        arguments: FieldTable,
    ) -> AttachPlan {
        let durable = source.durability > 0 && source.expiry_policy == Some("never");
        let is_shared = source.has("shared");
        let mut plan = if durable || is_shared {
            let prefix = if durable { DURABLE_PREFIX } else { SHARED_PREFIX };
            let queue = self.subscription_queue(prefix, link_name, source.has("global"));
            let steps = [AttachStep::DeclareSubscription { durable, is_shared }].into();
            AttachPlan {
                steps,
                owned: durable.then(|| OwnedQueue::Subscription(queue.clone())),
                queue,
                ..AttachPlan::default()
            }
        } else {
            AttachPlan::with_temporary_queue(unique_name("amq.gen-"))
        };
        plan.steps.extend([AttachStep::Bind, AttachStep::Subscribe { exclusive: durable && !is_shared }]);
        let destination = Endpoint::Queue(plan.queue.clone());
        plan.binding = Some(Binding { source: exchange.into(), destination, key: key.as_bytes().into(), arguments });
        plan
    }

    /// A link without a source asks for the durable subscription of its name, usually to close it.
    pub(super) fn plan_resumption(&self, attach: &AttachFields<'_>) -> AttachPlan {
        let queue =
            self.subscription_queue(DURABLE_PREFIX, attach.name, has_symbol(attach.desired_capabilities, "global"));
        AttachPlan {
            steps: [AttachStep::Find, AttachStep::RecallTopic, AttachStep::Subscribe { exclusive: false }].into(),
            owned: Some(OwnedQueue::Subscription(queue.clone())),
            queue,
            is_jms: true,
            ..AttachPlan::default()
        }
    }
}
