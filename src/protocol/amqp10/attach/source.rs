//! Planning a link on which the client receives.

use super::filters::SourceFilters;
use super::steps::AttachStep;
use super::{AttachPlan, PlannedEnd, bad_address, dynamic_name, is_for_management};
use crate::message::amqp10::{Descriptor, queue_address};
use crate::protocol::amqp10::address::{EXCHANGES_PREFIX, JmsDestination, LinkAddress};
use crate::protocol::amqp10::codec::{AttachFields, Terminus};
use crate::protocol::amqp10::connection::Amqp10Connection;
use crate::protocol::amqp10::error::{AmqpError, ErrorCondition};
use crate::vhost::{REPLY_PREFIX, unique_name};

const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";

impl Amqp10Connection {
    pub(super) fn plan_source(&mut self, channel: u16, attach: &AttachFields<'_>) -> Result<AttachPlan, AmqpError> {
        let Some(source) = Terminus::read(attach.source, Descriptor::Source)? else {
            return Ok(self.plan_resumption(attach));
        };
        if is_for_management(source.address, attach)? {
            if self.sessions.get(&channel).is_some_and(|session| session.management.contains_key(attach.name)) {
                let text = "a management link of this name is attached already";
                return Err(ErrorCondition::PreconditionFailed.because(text));
            }
            return Ok(AttachPlan { end: PlannedEnd::ManagementResponses, ..AttachPlan::default() });
        }
        let mut filters = SourceFilters::read(source.filters, attach.properties)?;
        let jms = JmsDestination::of_terminus(&source);
        if source.is_dynamic {
            return Ok(AttachPlan { filters, ..self.plan_dynamic_source(&source, attach.name) });
        }
        // As in RabbitMQ, an exchange's address of version 2 is no source. JMS may use it as a topic.
        let is_source = |address: &&str| !address.starts_with(EXCHANGES_PREFIX) || jms == Some(JmsDestination::Topic);
        let plan = match source.address.filter(is_source).and_then(|address| LinkAddress::parse(address, jms)) {
            Some(LinkAddress::Queue { name, is_declared }) => {
                let durable = source.durability > 0 || jms.is_some();
                let find = if is_declared { AttachStep::FindOrDeclare { durable } } else { AttachStep::Find };
                let is_browser = source.distribution_mode == Some("copy") && jms != Some(JmsDestination::Topic);
                let read = if is_browser { AttachStep::Browse } else { AttachStep::Subscribe { exclusive: false } };
                AttachPlan { steps: [find, read].into(), queue: name.into(), ..AttachPlan::default() }
            }
            Some(LinkAddress::Exchange { name, key }) if !name.is_empty() => {
                let arguments = filters.take_binding_arguments(&self.origin);
                self.has_no_local |= filters.is_no_local;
                self.plan_subscription(&source, attach.name, (&name, &key.unwrap_or_default()), arguments)
            }
            _ => return Err(bad_address(source.address)),
        };
        Ok(AttachPlan { filters, is_jms: jms.is_some(), ..plan })
    }

    fn plan_dynamic_source(&self, source: &Terminus<'_>, link_name: &str) -> AttachPlan {
        let (mut plan, capability) = if source.has(VOLATILE_QUEUE) {
            let queue = unique_name(REPLY_PREFIX).into();
            (AttachPlan { steps: [AttachStep::DeclareVolatile].into(), queue, ..AttachPlan::default() }, VOLATILE_QUEUE)
        } else {
            (AttachPlan::with_temporary_queue(dynamic_name(&self.terms.container_id, link_name)), "temporary-queue")
        };
        plan.steps.push_back(AttachStep::Subscribe { exclusive: false });
        plan.chosen = Some((queue_address(plan.queue.as_bytes()), capability));
        plan
    }
}
