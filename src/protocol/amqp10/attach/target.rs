//! Planning a link on which the client sends.

use super::steps::AttachStep;
use super::{AttachPlan, PlannedEnd, bad_address, dynamic_name, is_for_management};
use crate::message::amqp10::{Descriptor, queue_address};
use crate::protocol::amqp10::address::{JmsDestination, LinkAddress, topic_address};
use crate::protocol::amqp10::codec::{AttachFields, Terminus};
use crate::protocol::amqp10::connection::Amqp10Connection;
use crate::protocol::amqp10::error::{AmqpError, ErrorCondition};
use crate::protocol::amqp10::incoming::IncomingNode;
use crate::protocol::amqp10::publishing::PublishTarget;
use crate::vhost::unique_name;

/// A temporary topic is a routing key. An empty queue of the same name shows that it still exists.
const TEMPORARY_TOPIC_PREFIX: &str = "amq.dyn.topic-";

fn plan_for(node: IncomingNode) -> AttachPlan {
    AttachPlan { end: PlannedEnd::Incoming(node), ..AttachPlan::default() }
}

impl Amqp10Connection {
    pub(super) fn plan_target(&self, attach: &AttachFields<'_>) -> Result<AttachPlan, AmqpError> {
        if matches!(attach.target.as_described(), Some((Descriptor::Coordinator, _))) {
            return Ok(plan_for(IncomingNode::Coordinator));
        }
        let target = Terminus::read(attach.target, Descriptor::Target)?
            .ok_or_else(|| ErrorCondition::InvalidField.because("Attach refused: the link has no target"))?;
        if is_for_management(target.address, attach)? {
            return Ok(plan_for(IncomingNode::Management(attach.name.into())));
        }
        let jms = JmsDestination::of_terminus(&target);
        let is_topic = jms == Some(JmsDestination::Topic);
        let mut plan = AttachPlan::default();
        if target.is_dynamic && is_topic {
            plan = AttachPlan::with_temporary_queue(unique_name(TEMPORARY_TOPIC_PREFIX));
            plan.chosen = Some((topic_address(&plan.queue), "temporary-topic"));
        } else if target.is_dynamic {
            plan = AttachPlan::with_temporary_queue(dynamic_name(&self.terms.container_id, attach.name));
            plan.chosen = Some((queue_address(plan.queue.as_bytes()), "temporary-queue"));
        }
        let Some(address) = plan.chosen.as_ref().map(|(address, _)| &**address).or(target.address) else {
            return Ok(plan_for(IncomingNode::Messages(PublishTarget::Anonymous { declared: Default::default() })));
        };
        let address = LinkAddress::parse(address, jms).ok_or_else(|| bad_address(target.address))?.into_owned();
        if let LinkAddress::Queue { name, is_declared } = &address {
            plan.queue = (**name).into();
            let durable = target.durability > 0 || jms.is_some();
            plan.steps.extend(is_declared.then_some(AttachStep::FindOrDeclare { durable }));
        } else if let Some(key) = address.route().1.filter(|key| is_topic && key.starts_with(TEMPORARY_TOPIC_PREFIX)) {
            plan.queue = key.into();
        }
        plan.steps.push_back(AttachStep::CheckTarget(address.route().0.into()));
        plan.end = PlannedEnd::Incoming(IncomingNode::Messages(PublishTarget::Fixed { address, is_topic }));
        Ok(plan)
    }
}
