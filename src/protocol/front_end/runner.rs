//! Carries out one front end's requests in their order, on the node that has the broker.
//!
//! A request that has to wait, for a sync, a backend or the end of an alarm, holds up those behind it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::admission::{AdmissionProgress, SessionAdmission};
use super::open::OpenSession;
use super::{FrontEndEvent, SessionRequest};
use crate::queue::Mailbox;
use crate::sys::clock::Instant;

/// The one channel that a front end's session has.
pub const CHANNEL: u16 = 1;
/// No more input is taken while the requests that wait have this weight.
pub const MAX_WAITING_WEIGHT: usize = 256 << 10;
/// Deliveries are taken only while the client has less than this to read.
pub const OUTBOX_LOW: usize = 128 << 10;
/// How many bytes of answers may wait for the client to read them.
pub const MAX_UNREAD_ANSWERS: usize = 8 << 20;

/// Takes a session's events: a front end, or the way to one.
pub trait EventTarget {
    fn event(&mut self, event: FrontEndEvent<'_>);
    /// How much the client has still to read.
    fn unsent_bytes(&self) -> usize;
    /// Deliveries of about this many bytes follow.
    fn expect_deliveries(&mut self, bytes: usize);
}

#[derive(Default)]
pub struct RequestQueue {
    requests: VecDeque<SessionRequest>,
    /// For relayed requests, how many bytes of input each was.
    sizes: VecDeque<u32>,
    pub weight: usize,
}

impl RequestQueue {
    pub fn append(&mut self, requests: Vec<SessionRequest>, weight: usize) {
        self.weight += weight;
        if self.requests.is_empty() {
            self.requests = requests.into();
        } else {
            self.requests.extend(requests);
        }
    }

    pub fn push(&mut self, request: SessionRequest, size: usize) {
        self.weight += request.weight();
        self.requests.push_back(request);
        self.sizes.push_back(size as u32);
    }

    #[inline]
    pub fn first(&mut self) -> Option<(&mut SessionRequest, usize)> {
        Some((self.requests.front_mut()?, self.sizes.front().map_or(0, |size| *size as usize)))
    }

    #[inline]
    pub fn remove_first(&mut self) {
        let weight = self.requests.front().map_or(0, SessionRequest::weight);
        self.remove_first_of(weight);
    }

    /// For a request that had this `weight` before its message was taken out.
    #[inline]
    pub fn remove_first_of(&mut self, weight: usize) {
        self.requests.pop_front();
        self.sizes.pop_front();
        self.weight = self.weight.saturating_sub(weight);
        if self.requests.is_empty() {
            *self = Self::default();
        }
    }

    pub fn ends_with_close(&self) -> bool {
        matches!(self.requests.back(), Some(SessionRequest::Close))
    }

    pub fn take(&mut self) -> VecDeque<SessionRequest> {
        std::mem::take(self).requests
    }
}

pub enum RunnerPhase {
    Admission(Box<SessionAdmission>),
    Open(Box<OpenSession>),
    Closed,
}

pub struct RequestRunner {
    pub phase: RunnerPhase,
    pub queue: RequestQueue,
    mailbox: Arc<Mailbox>,
}

impl RequestRunner {
    pub fn new(phase: RunnerPhase) -> Self {
        let mailbox = if let RunnerPhase::Open(open) = &phase { open.client.mailbox.clone() } else { Arc::default() };
        Self { phase, queue: RequestQueue::default(), mailbox }
    }

    pub fn open(&self) -> Option<&OpenSession> {
        if let RunnerPhase::Open(open) = &self.phase { Some(open) } else { None }
    }

    pub fn open_mut(&mut self) -> Option<&mut OpenSession> {
        if let RunnerPhase::Open(open) = &mut self.phase { Some(open) } else { None }
    }

    pub fn begin_round(&mut self, now: Instant) {
        self.mailbox.clear_notification();
        if let Some(open) = self.open_mut() {
            open.begin_round(now);
        }
    }

    pub fn advance(&mut self, now: Instant, target: &mut dyn EventTarget) {
        let mut is_over = false;
        if let RunnerPhase::Admission(admission) = &mut self.phase {
            match admission.run(&mut self.queue, &self.mailbox, target) {
                AdmissionProgress::Waiting => {}
                AdmissionProgress::Opened(session, client) => {
                    let open = OpenSession::new(*session, client, admission.authenticator.clone());
                    self.phase = RunnerPhase::Open(Box::new(open));
                }
                AdmissionProgress::Closed => is_over = true,
            }
        }
        if let RunnerPhase::Open(open) = &mut self.phase {
            is_over = !open.advance(&mut self.queue, now, target);
        }
        if is_over {
            self.end();
            target.event(FrontEndEvent::Closed);
        }
    }

    /// Gives back all that the session holds.
    pub fn end(&mut self) {
        self.phase = RunnerPhase::Closed;
        self.queue = RequestQueue::default();
    }

    pub fn has_mail_waiting(&self) -> bool {
        self.open().is_some_and(|open| open.mail_waits)
    }

    pub fn has_had_its_share(&self) -> bool {
        self.open().is_some_and(|open| open.session.flow().has_had_its_share())
    }

    pub fn blocked_by(&self) -> Option<&'static str> {
        self.open()?.blocked_by
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.open()?.deadline()
    }

    pub fn register_waker(&self, waker: &Waker) -> bool {
        if let Some(open) = self.open() {
            open.session.note_sleep();
        }
        self.mailbox.register_waker(waker)
    }
}
