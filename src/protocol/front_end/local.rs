//! The session of a front end on a node that runs alone.

use std::sync::Arc;
use std::task::Waker;

use super::admission::SessionAdmission;
use super::connection::{FrontEndClient, SessionAccess};
use super::encoding::{decode, encode};
use super::runner::{MAX_WAITING_WEIGHT, RequestRunner, RunnerPhase};
use super::{FrontEndEvent, SessionRequest};
use crate::auth::Authenticator;
use crate::broker::{Broker, Peer};
use crate::net::KeptBytes;
use crate::sys::clock::Instant;

pub struct LocalSession {
    runner: RequestRunner,
    /// Large requests that an alarm holds back. They share the node's room for input, or they could keep the alarm up.
    set_aside: Option<Box<KeptBytes>>,
}

impl LocalSession {
    pub fn new(broker: Arc<Broker>, authenticator: Arc<Authenticator>, peer: Peer) -> Self {
        let admission = SessionAdmission::new(broker, authenticator, peer);
        Self { runner: RequestRunner::new(RunnerPhase::Admission(admission.into())), set_aside: None }
    }

    fn is_held_back(&self) -> bool {
        self.runner.open().is_some_and(|open| open.blocked_by.is_some() && !open.is_dismissed())
    }

    #[cold]
    fn put_aside(&mut self, client: &mut dyn FrontEndClient) {
        let mut bytes = Vec::new();
        self.runner.queue.take().iter().for_each(|request| encode(request, &mut bytes));
        self.set_aside = Some(client.context().room().keep(bytes.into()).into());
    }

    #[cold]
    fn take_back(&mut self, kept: KeptBytes, client: &mut dyn FrontEndClient) -> anyhow::Result<()> {
        let room = client.context().room();
        let bytes = room.read(&kept);
        room.free(kept);
        let mut rest = &bytes?[..];
        let requests: Vec<SessionRequest> = std::iter::from_fn(|| decode(&mut rest)).collect::<Result<_, _>>()?;
        let weight = requests.iter().map(SessionRequest::weight).sum();
        self.runner.queue.append(requests, weight);
        Ok(())
    }
}

impl SessionAccess for LocalSession {
    fn begin_round(&mut self, now: Instant) {
        self.runner.begin_round(now);
    }

    fn exchange(&mut self, client: &mut dyn FrontEndClient, now: Instant) {
        let is_held_back = self.is_held_back();
        if let Some(kept) = self.set_aside.take_if(|_| !is_held_back)
            && let Err(error) = self.take_back(*kept, client)
        {
            tracing::error!(%error, "cannot read a client's input back from the disk");
            self.runner.end();
            client.event(FrontEndEvent::Closed);
        }
        if self.set_aside.is_none() {
            let batch = std::mem::take(&mut client.context().batch);
            self.runner.queue.append(batch.requests, batch.weight);
        }
        self.runner.advance(now, client);
        if self.runner.queue.weight > 2 * MAX_WAITING_WEIGHT && self.is_held_back() {
            self.put_aside(client);
        }
    }

    fn takes_requests(&self) -> bool {
        self.set_aside.is_none() || !self.is_held_back()
    }

    #[inline]
    fn waiting_weight(&self) -> usize {
        if self.set_aside.is_some() { MAX_WAITING_WEIGHT } else { self.runner.queue.weight }
    }

    fn has_events_waiting(&self) -> bool {
        self.runner.has_mail_waiting()
    }

    fn has_had_its_share(&self) -> bool {
        self.runner.has_had_its_share()
    }

    fn note_traffic(&mut self, received: usize, sent: usize) {
        match self.runner.open_mut() {
            Some(open) if received > 0 => open.session.note_received(received),
            Some(open) => open.session.note_sent(sent),
            None => {}
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.runner.deadline()
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        self.runner.register_waker(waker)
    }
}
