//! Turns a session's events into a front end's, which has one verdict for each publish, in order.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::runner::EventTarget;
use super::{FrontEndDelivery, FrontEndEvent, PublishVerdict};
use crate::message::Properties;
use crate::services::Clock;
use crate::session::{DeliveredMessage, EventSink, SessionEvent};
use crate::time::Timestamp;

#[derive(Default)]
pub struct OwedVerdicts {
    /// How many publishes have been taken and not answered.
    pub count: u64,
    /// The session's numbers for those of them that have reached no queue.
    unroutable: VecDeque<u64>,
}

pub struct EventTranslator<'a> {
    pub target: &'a mut dyn EventTarget,
    pub owed: &'a mut OwedVerdicts,
    clock: &'a Clock,
    now: Option<Timestamp>,
}

impl<'a> EventTranslator<'a> {
    pub fn new(target: &'a mut dyn EventTarget, owed: &'a mut OwedVerdicts, clock: &'a Clock) -> Self {
        Self { target, owed, clock, now: None }
    }

    pub fn give_verdict(&mut self, count: u64, verdict: PublishVerdict) {
        if count > 0 {
            self.owed.count -= count;
            self.target.event(FrontEndEvent::Published { count, verdict });
        }
    }

    /// For the publishes after number `answered`, through number `last`.
    fn confirm(&mut self, mut answered: u64, last: u64) {
        while let Some(first) = self.owed.unroutable.pop_front_if(|number| *number <= last) {
            let mut end = first;
            while self.owed.unroutable.pop_front_if(|next| *next == end + 1 && *next <= last).is_some() {
                end += 1;
            }
            self.give_verdict(first - 1 - answered, PublishVerdict::Accepted);
            self.give_verdict(end + 1 - first, PublishVerdict::Unroutable);
            answered = end;
        }
        self.give_verdict(last - answered, PublishVerdict::Accepted);
        if self.owed.count == 0 {
            self.owed.unroutable = VecDeque::new();
        }
    }
}

impl EventSink for EventTranslator<'_> {
    #[inline(always)]
    fn event(&mut self, _: u16, event: SessionEvent<'_>) {
        match event {
            SessionEvent::Delivered { consumer, delivery } => {
                let DeliveredMessage { id, message, properties, redelivered, returns, enqueued_at } = delivery;
                let now = *self.now.get_or_insert_with(|| self.clock.now());
                self.target.event(FrontEndEvent::Delivered(FrontEndDelivery {
                    consumer,
                    id,
                    message: Cow::Borrowed(message),
                    properties: Properties::trusted(properties),
                    redelivered,
                    returns,
                    age: now.since(enqueued_at),
                }));
            }
            SessionEvent::Returned { number, .. } => self.owed.unroutable.push_back(number),
            SessionEvent::Confirmed { last, count } => self.confirm(last - count, last),
            SessionEvent::Refused { last, count } => {
                self.owed.unroutable.retain(|number| *number > last);
                self.give_verdict(count, PublishVerdict::Refused);
            }
            SessionEvent::Cancelled { consumer } => self.target.event(FrontEndEvent::Cancelled { consumer }),
            // A front end has no request that gets a single message.
            SessionEvent::Got { .. } | SessionEvent::GotNothing => {}
        }
    }

    fn expect_deliveries(&mut self, bytes: usize) {
        self.target.expect_deliveries(bytes);
    }
}
