//! Links on which the client receives: their credit, draining, and browsing.
//!
//! A consumer is granted no more than its link's credit and its session's window let it send. So a closed window leaves
//! the messages in their queue, but for those that were on their way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::calls::{Amqp10Call, Amqp10Reply};
use super::codec::FlowFields;
use super::connection::{Amqp10Connection, CallPurpose, CallResult, LinkNumber};
use super::convert::DeliveryHistory;
use super::detach::OwnedQueue;
use super::session::{AmqpSession, LinkFlow, remaining};
use super::settling::FailureCounting;
use crate::message::{FieldTable, Properties};
use crate::protocol::front_end::{CallReply, FrontEndContext, SessionCall, SessionRequest};
use crate::queue::Browse;
use crate::sys::clock::Instant;

/// How long to wait before asking again for messages that the queue is reading from disk.
const RETRY_PAUSE: Duration = Duration::from_millis(2);
/// A browser gets no more while the client has this much to read.
const MAX_UNREAD_BYTES: usize = 128 << 10;

pub struct LinkConsumer {
    pub tag: Arc<str>,
    pub counting: FailureCounting,
    /// How many deliveries it has had, and how many it may have, counted from its first.
    pub received: u64,
    granted: u64,
}

pub struct LinkBrowser {
    pub filters: FieldTable,
    /// `None` before the first page.
    pub position: Option<Browse>,
}

/// Where a link's messages come from.
pub enum OutgoingSupply {
    Consumer(LinkConsumer),
    Browser(Box<LinkBrowser>),
    Management,
}

impl OutgoingSupply {
    pub fn consumer(tag: Arc<str>, counting: FailureCounting) -> Self {
        Self::Consumer(LinkConsumer { tag, counting, received: 0, granted: 0 })
    }
}

/// How far a drain has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DrainProgress {
    NotWanted,
    Wanted,
    /// The queue has been asked, when the consumer had been granted this much.
    Asked(u64),
    /// There is nothing more to send.
    Exhausted,
}

/// How far the answer to an `echo` has got. A client that stops a link takes it to mean that nothing more will come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EchoProgress {
    NotWanted,
    Wanted,
    /// The queue has been asked to hand over the deliveries that are on their way.
    Asked,
    Due,
}

pub struct OutgoingLink {
    /// Its channel and its handle.
    pub place: (u16, u32),
    pub queue: Arc<str>,
    pub supply: OutgoingSupply,
    pub owned: Option<OwnedQueue>,
    pub sends_settled: bool,
    /// 0 for no limit.
    pub max_message_size: u64,
    pub delivery_count: u32,
    pub credit: u32,
    /// How many of its deliveries wait for the session's window, or are partly sent.
    pub queued: u32,
    drain: DrainProgress,
    /// It waits for the reply to a drain or for a page, or for the time to ask again.
    is_asking: bool,
    echo: EchoProgress,
    /// It is in [`OutgoingWork::due`], and in its session's `starved`.
    is_due: bool,
    pub is_starved: bool,
}

/// What the outgoing links have yet to do.
#[derive(Default)]
pub struct OutgoingWork {
    /// The links whose grant or drain has to be looked at.
    due: Vec<LinkNumber>,
    paused: Option<(Instant, Vec<LinkNumber>)>,
    /// Browsers take turns, so that only one page is on its way.
    waiting_browsers: VecDeque<LinkNumber>,
    is_browsing: bool,
    /// The size of the deliveries that wait for their sessions' windows.
    pub queued_bytes: usize,
}

impl OutgoingWork {
    pub fn deadline(&self) -> Option<Instant> {
        self.paused.as_ref().map(|(until, _)| *until)
    }

    pub fn visit(&mut self, number: LinkNumber, link: &mut OutgoingLink) {
        if !std::mem::replace(&mut link.is_due, true) {
            self.due.push(number);
        }
    }

    fn pause(&mut self, number: LinkNumber, now: Instant) {
        self.paused.get_or_insert_with(|| (now + RETRY_PAUSE, Vec::new())).1.push(number);
    }
}

impl OutgoingLink {
    pub fn new(place: (u16, u32), queue: Arc<str>, supply: OutgoingSupply, sends_settled: bool, max_size: u64) -> Self {
        Self {
            place,
            queue,
            supply,
            owned: None,
            sends_settled,
            max_message_size: max_size,
            delivery_count: 0,
            credit: 0,
            queued: 0,
            drain: DrainProgress::NotWanted,
            is_asking: false,
            echo: EchoProgress::NotWanted,
            is_due: false,
            is_starved: false,
        }
    }

    /// The credit that no delivery has a claim on.
    pub fn free_credit(&self) -> u32 {
        self.credit.saturating_sub(self.queued)
    }

    /// How many more deliveries it may be given now. A drain needs one, to find out whether there is any.
    fn allowance(&self, session: &AmqpSession) -> u32 {
        let least = u32::from(self.drain != DrainProgress::NotWanted && self.queued == 0);
        self.free_credit().min(session.room().max(least))
    }

    fn write_flow(&self, available: Option<u32>, drain: bool, session: &mut AmqpSession, out: &mut Vec<u8>) {
        let Self { place: (_, handle), delivery_count, credit, .. } = *self;
        session.write_flow(Some(LinkFlow { handle, delivery_count, credit, available, drain }), out);
    }

    fn end_drain_if_done(&mut self, session: &mut AmqpSession, out: &mut Vec<u8>) {
        let has_ended = match &self.supply {
            OutgoingSupply::Consumer(_) => self.drain == DrainProgress::Exhausted,
            OutgoingSupply::Browser(browser) => browser.position.as_ref().is_some_and(Browse::is_done),
            OutgoingSupply::Management => true,
        };
        if self.drain != DrainProgress::NotWanted && self.queued == 0 && (has_ended || self.credit == 0) {
            self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
            self.drain = DrainProgress::NotWanted;
            self.write_flow(has_ended.then_some(0), true, session, out);
        }
    }
}

impl Amqp10Connection {
    pub fn take_credit(&mut self, number: LinkNumber, flow: &FlowFields) {
        let Some(link) = self.outgoing.get_mut(&number) else { return };
        if let Some(credit) = flow.link_credit {
            link.credit = remaining(credit, flow.delivery_count.unwrap_or(0), link.delivery_count);
        }
        link.drain = if flow.drain { DrainProgress::Wanted } else { DrainProgress::NotWanted };
        // The end of a drain is an echo already.
        if flow.echo && !flow.drain {
            let is_consumer = matches!(link.supply, OutgoingSupply::Consumer(_));
            link.echo = if is_consumer { EchoProgress::Wanted } else { EchoProgress::Due };
        }
        self.work.visit(number, link);
    }

    pub fn has_waiting_browsers(&self) -> bool {
        !self.work.is_browsing && !self.work.waiting_browsers.is_empty()
    }

    pub fn serve_links(&mut self, context: &mut FrontEndContext) {
        let resumed = self.work.paused.take_if(|(until, _)| *until <= context.now);
        for number in resumed.into_iter().flat_map(|(_, links)| links) {
            if let Some(link) = self.outgoing.get_mut(&number) {
                link.is_asking = false;
                self.work.visit(number, link);
            }
        }
        for number in std::mem::take(&mut self.work.due) {
            self.serve(number, context);
        }
        while !self.work.is_browsing
            && context.outbox.len() < MAX_UNREAD_BYTES
            && let Some(number) = self.work.waiting_browsers.pop_front()
        {
            self.ask_for_page(number, context);
        }
    }

    fn serve(&mut self, number: LinkNumber, context: &mut FrontEndContext) {
        let Some(link) = self.outgoing.get_mut(&number) else { return };
        let Some(session) = self.sessions.get_mut(&link.place.0) else { return };
        link.is_due = false;
        link.end_drain_if_done(session, context.output());
        let allowance = if link.drain == DrainProgress::Exhausted { 0 } else { link.allowance(session) };
        if allowance < link.free_credit() && !std::mem::replace(&mut link.is_starved, true) {
            session.starved.push(number);
        }
        match &mut link.supply {
            OutgoingSupply::Consumer(consumer) => {
                let limit = consumer.received + u64::from(allowance);
                if limit < consumer.granted || limit > consumer.granted && !link.is_asking {
                    consumer.granted = limit;
                    context.request(SessionRequest::Grant { consumer: consumer.tag.clone(), limit });
                }
                if link.drain == DrainProgress::Wanted && link.queued == 0 && !link.is_asking {
                    link.drain = DrainProgress::Asked(limit);
                    link.is_asking = true;
                    self.calls.make(SessionCall::Drain(consumer.tag.clone()), CallPurpose::Drain(number), context);
                } else if link.echo == EchoProgress::Wanted && !link.is_asking {
                    link.echo = EchoProgress::Asked;
                    link.is_asking = true;
                    self.calls.make(SessionCall::Drain(consumer.tag.clone()), CallPurpose::Drain(number), context);
                }
            }
            OutgoingSupply::Browser(browser) => {
                if allowance > 0 && !link.is_asking && !browser.position.as_ref().is_some_and(Browse::is_done) {
                    link.is_asking = true;
                    self.work.waiting_browsers.push_back(number);
                }
            }
            OutgoingSupply::Management => {}
        }
        if link.echo == EchoProgress::Due && (link.queued == 0 || link.credit > 0) {
            link.echo = EchoProgress::NotWanted;
            let call = SessionCall::Amqp10(Amqp10Call::Describe(link.queue.clone()));
            self.calls.make(call, CallPurpose::Echo(number), context);
        }
    }

    pub fn conclude_drain(&mut self, number: LinkNumber, result: CallResult, context: &mut FrontEndContext) {
        let Some(link) = self.outgoing.get_mut(&number) else { return };
        let OutgoingSupply::Consumer(consumer) = &mut link.supply else { return };
        let is_drained = matches!(result, Ok(CallReply::Drained(true)));
        // Unless a flow has come meanwhile, or the consumer has stopped for lack of a grant, the queue has no more.
        if let DrainProgress::Asked(granted) = link.drain {
            let has_no_more = is_drained && consumer.received < granted && consumer.granted == granted;
            link.drain = if has_no_more { DrainProgress::Exhausted } else { DrainProgress::Wanted };
        }
        if link.echo == EchoProgress::Asked {
            link.echo = if is_drained || link.credit > 0 { EchoProgress::Due } else { EchoProgress::Wanted };
        }
        if is_drained {
            // A grant that has followed the call would otherwise stay in force.
            consumer.granted = consumer.granted.min(consumer.received);
            context.request(SessionRequest::Grant { consumer: consumer.tag.clone(), limit: consumer.granted });
            link.is_asking = false;
            self.work.visit(number, link);
        } else {
            self.work.pause(number, context.now);
        }
    }

    pub fn conclude_echo(&mut self, number: LinkNumber, result: CallResult, context: &mut FrontEndContext) {
        let Some(link) = self.outgoing.get(&number) else { return };
        let Some(session) = self.sessions.get_mut(&link.place.0) else { return };
        let ready = if let Ok(CallReply::Queue(queue)) = result { queue.ready_messages } else { 0 };
        let available = u32::try_from(ready + u64::from(link.queued)).unwrap_or(u32::MAX);
        link.write_flow(Some(available), link.drain != DrainProgress::NotWanted, session, context.output());
    }

    fn ask_for_page(&mut self, number: LinkNumber, context: &mut FrontEndContext) {
        let Some(link) = self.outgoing.get(&number) else { return };
        let (OutgoingSupply::Browser(browser), Some(session)) = (&link.supply, self.sessions.get(&link.place.0)) else {
            return;
        };
        let call = Amqp10Call::Browse {
            queue: link.queue.clone(),
            filters: browser.filters.clone(),
            position: browser.position.clone(),
            count: link.allowance(session),
        };
        self.work.is_browsing = true;
        self.calls.make(SessionCall::Amqp10(call), CallPurpose::Browse(number), context);
    }

    pub fn take_browsed(&mut self, number: LinkNumber, result: CallResult, context: &mut FrontEndContext) {
        self.work.is_browsing = false;
        let (messages, position) = match result {
            Ok(CallReply::Amqp10(Amqp10Reply::Browsed { messages, position })) => (messages, position),
            Ok(_) => return,
            Err(error) => return self.fail_link(number, &error.into(), context),
        };
        let Some(link) = self.outgoing.get_mut(&number) else { return };
        let OutgoingSupply::Browser(browser) = &mut link.supply else { return };
        if browser.position.as_ref() == Some(&position) {
            return self.work.pause(number, context.now);
        }
        browser.position = Some(position);
        link.is_asking = false;
        self.work.visit(number, link);
        for (message, is_redelivered) in messages {
            let properties = message.outgoing_properties();
            let history = DeliveryHistory { is_redelivered, failures: 0 };
            self.send_stored(number, &message, Properties::trusted(&properties), history, None, context);
        }
    }
}
