//! The calls that an attach takes, and what follows from their replies.

use std::sync::Arc;

use super::{AttachPlan, PlannedEnd};
use crate::arguments::{QUEUE_TYPE, QueueType};
use crate::message::amqp10::{exchange_address, queue_address};
use crate::message::{FieldTable, Value};
use crate::protocol::amqp10::Amqp10Call;
use crate::protocol::amqp10::connection::{CallResult, LinkNumber};
use crate::protocol::amqp10::error::{AmqpError, ErrorCondition};
use crate::protocol::front_end::{CallReply, ConsumerRequest, RequestErrorKind, SessionCall};
use crate::session::QueueRequest;
use crate::vhost::{Binding, Endpoint};

/// Each is about the plan's queue.
#[derive(Clone, Debug)]
pub(super) enum AttachStep {
    Find,
    /// A queue that exists is taken as it is, and needs no permission to configure it.
    FindOrDeclare {
        durable: bool,
    },
    Declare {
        durable: bool,
    },
    DeclareTemporary,
    DeclareVolatile,
    DeclareSubscription {
        durable: bool,
        is_shared: bool,
    },
    /// Finds out whether a subscription that exists has the topic and the filters that the link asks for.
    CompareTopic {
        durable: bool,
        is_shared: bool,
    },
    Delete,
    RecallTopic,
    Bind,
    /// With the exchange.
    CheckTarget(Arc<str>),
    Subscribe {
        exclusive: bool,
    },
    /// Checks that the queue may be browsed.
    Browse,
}

impl AttachPlan {
    pub(super) fn next_call(&mut self, link: LinkNumber) -> Option<SessionCall> {
        let name = self.queue.clone();
        let step = self.steps.front_mut()?;
        // Reading a stream leaves its messages in place anyway.
        if matches!(step, AttachStep::Browse) && self.queue_type == QueueType::Stream {
            *step = AttachStep::Subscribe { exclusive: false };
        }
        Some(match *step {
            AttachStep::Find | AttachStep::FindOrDeclare { .. } => SessionCall::Amqp10(Amqp10Call::Describe(name)),
            AttachStep::Declare { durable } => {
                SessionCall::DeclareQueue(QueueRequest { name, durable, ..QueueRequest::default() })
            }
            AttachStep::DeclareTemporary => SessionCall::Amqp10(Amqp10Call::DeclareTemporary(name)),
            AttachStep::DeclareVolatile => SessionCall::Amqp10(Amqp10Call::DeclareVolatile(name)),
            AttachStep::DeclareSubscription { durable, .. } => {
                // Only a classic queue can have an exclusive consumer.
                let arguments = FieldTable::new().with(QUEUE_TYPE.name(), Value::text(QueueType::Classic.name()));
                let request =
                    QueueRequest { name, durable, auto_delete: !durable, arguments, ..QueueRequest::default() };
                SessionCall::DeclareQueue(request)
            }
            AttachStep::CompareTopic { .. } | AttachStep::RecallTopic => {
                SessionCall::ListBindings(Endpoint::Queue(name))
            }
            AttachStep::Delete => SessionCall::DeleteQueue { name, if_unused: true, if_empty: false },
            AttachStep::Bind => SessionCall::Bind(self.binding.clone()?),
            AttachStep::CheckTarget(ref exchange) => {
                SessionCall::CheckTarget { exchange: exchange.clone(), queue: (!name.is_empty()).then_some(name) }
            }
            AttachStep::Subscribe { exclusive } => SessionCall::Subscribe(ConsumerRequest {
                queue: name,
                tag: link.consumer_tag(),
                exclusive,
                waits_for_credit: true,
                arguments: self.filters.consumer_arguments(self.queue_type),
                ..ConsumerRequest::default()
            }),
            AttachStep::Browse => {
                self.end = PlannedEnd::Browser;
                SessionCall::Amqp10(Amqp10Call::Browse {
                    queue: name,
                    filters: FieldTable::new(),
                    position: None,
                    count: 0,
                })
            }
        })
    }

    pub(super) fn take_reply(&mut self, result: CallResult) -> Result<(), AmqpError> {
        let Some(step) = self.steps.pop_front() else { return Ok(()) };
        if let Ok(CallReply::Queue(queue)) = &result {
            self.queue_type = queue.kind;
            self.consumers = queue.consumers;
        }
        match (step, result) {
            (AttachStep::FindOrDeclare { durable }, Err(error)) if error.kind == RequestErrorKind::NotFound => {
                self.steps.push_front(AttachStep::Declare { durable })
            }
            (AttachStep::Subscribe { .. }, Err(error)) if error.kind == RequestErrorKind::Invalid => {
                return Err(ErrorCondition::InvalidField.because(error.text));
            }
            (_, Err(error)) => return Err(error.into()),
            (AttachStep::DeclareTemporary, _) => self.has_made_queue = true,
            (AttachStep::DeclareSubscription { durable, is_shared }, Ok(CallReply::Queue(queue))) => {
                self.has_made_queue = queue.is_new;
                if !is_shared && queue.consumers > 0 {
                    return Err(ErrorCondition::ResourceLocked.because("the subscription has a consumer already"));
                } else if !queue.is_new {
                    self.steps.push_front(AttachStep::CompareTopic { durable, is_shared });
                }
            }
            (AttachStep::CompareTopic { durable, is_shared }, Ok(CallReply::Bindings(bindings))) => {
                let mut bindings = topics_of(bindings).peekable();
                if bindings.peek().is_some() && !bindings.any(|binding| self.has_topic_of(&binding)) {
                    self.replace_subscription(durable, is_shared)?;
                }
            }
            (AttachStep::RecallTopic, Ok(CallReply::Bindings(bindings))) => {
                let topic =
                    topics_of(bindings).next().map(|binding| exchange_address(binding.source.as_bytes(), &binding.key));
                self.chosen = Some((topic.unwrap_or_else(|| queue_address(self.queue.as_bytes())), "topic"));
            }
            _ => {}
        }
        Ok(())
    }

    fn has_topic_of(&self, other: &Binding) -> bool {
        self.binding.as_ref().is_some_and(|own| {
            (&own.source, &own.key) == (&other.source, &other.key)
                && own.arguments.view().sorted() == other.arguments.view().sorted()
        })
    }

    /// In JMS, a subscription with another topic or selector is a new one, without the old one's messages.
    fn replace_subscription(&mut self, durable: bool, is_shared: bool) -> Result<(), AmqpError> {
        if self.consumers > 0 {
            return Err(
                ErrorCondition::ResourceLocked.because("the subscription is in use with another topic or selector")
            );
        }
        self.steps.push_front(AttachStep::DeclareSubscription { durable, is_shared });
        self.steps.push_front(AttachStep::Delete);
        Ok(())
    }
}

/// Leaves out the default exchange's binding.
fn topics_of(bindings: Vec<Binding>) -> impl Iterator<Item = Binding> {
    bindings.into_iter().filter(|binding| !binding.source.is_empty())
}
