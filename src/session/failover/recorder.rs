//! Gathering the updates for the entry node's record, and the deliveries that wait for its receipt.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::record::{ChannelMode, DeliveryKind, DeliveryRecord, LoginRecord, RecordUpdate, RepeatedInput};
use crate::broker::{AppliedRequests, Client, DetachedSession, NameHash, SessionStanding, SessionStore, StoredSession};
use crate::ids::SessionId;
use crate::queue::retry::RequeueCause;
use crate::queue::{Lease, Mail, Settlement};
use crate::session::channel::ChannelState;
use crate::session::settle::PER_CHANGE;
use crate::session::{DeliveryId, DeliveryRange, Session, SessionContext};
use crate::sys::hash::HashMap;
use crate::vhost::{HostedQueue, Vhost};

/// Which session of which entry node this is.
#[derive(Clone, Copy, Debug)]
pub struct SessionOrigin {
    pub id: SessionId,
    pub node: u64,
}

/// The updates since the last checkpoint. With them, the record describes all the output so far.
#[derive(Debug, Default)]
pub struct Checkpoint {
    pub updates: Vec<RecordUpdate>,
    /// The output must wait for the commit of every change so far. Otherwise only the updates other than
    /// [`RecordUpdate::Delivered`] must, so a consumer does not wait for the commit of its acks.
    pub output_awaits_commit: bool,
}

pub(in crate::session) struct Recorder {
    pub stored: StoredSession,
    checkpoint: Checkpoint,
    /// The channels that have had input which is not reported as done.
    pub(super) active: Vec<u16>,
    /// The positions of the channels that are not open.
    pub(super) positions: HashMap<u16, u64>,
    pub(super) applied: HashMap<u16, AppliedRequests>,
    /// For each resumed channel, its repeated input and the last delivery that its client could have seen.
    pub(super) repeated: HashMap<u16, (RepeatedInput, u64)>,
    /// The channels that wait for a receipt, and its position.
    pub(super) awaited: HashMap<u16, u64>,
    pub(super) is_closing: bool,
    /// The deliveries without acks that wait for a receipt, in runs from one queue, and how many came before those.
    unreceived: VecDeque<(Arc<HostedQueue>, VecDeque<Lease>)>,
    pub(super) receipts_applied: u64,
    /// How the session stands once it has closed.
    ending: SessionStanding,
}

impl Recorder {
    pub(super) fn new(stored: StoredSession, applied: HashMap<u16, AppliedRequests>) -> Box<Self> {
        Box::new(Self {
            stored,
            checkpoint: Checkpoint::default(),
            active: Vec::new(),
            positions: HashMap::default(),
            applied,
            repeated: HashMap::default(),
            awaited: HashMap::default(),
            is_closing: false,
            unreceived: VecDeque::new(),
            receipts_applied: 0,
            ending: SessionStanding::Closed,
        })
    }

    pub fn hold_output(&mut self) {
        self.checkpoint.output_awaits_commit = true;
    }

    /// Adds an update that later output depends on.
    pub fn record(&mut self, update: RecordUpdate) {
        self.hold_output();
        self.checkpoint.updates.push(update);
    }

    /// Adds an update that later deliveries may overtake.
    pub fn record_progress(&mut self, update: RecordUpdate) {
        self.checkpoint.updates.push(update);
    }

    #[inline]
    pub fn record_delivery(&mut self, channel: u16, id: u64, source: (u64, &HostedQueue), lease: &Lease, no_ack: bool) {
        let kind = match lease.is_from_stream() {
            true => DeliveryKind::FromStream,
            false if no_ack => DeliveryKind::NoAck,
            false => DeliveryKind::ToAcknowledge,
        };
        let (subscription, queue) = source;
        let next =
            DeliveryRecord { kind, subscription, queue: queue.id, place: lease.place(), returns: lease.returns() };
        match self.checkpoint.updates.last_mut() {
            Some(RecordUpdate::Delivered { channel: last, first_id, count, first })
                if *last == channel && *first_id + u64::from(*count) == id && first.later_by(*count) == next =>
            {
                *count += 1
            }
            _ => self.record_progress(RecordUpdate::Delivered { channel, first_id: id, count: 1, first: next }),
        }
    }

    #[inline]
    pub fn record_settlement(&mut self, channel: u16, range: DeliveryRange, is_oldest: bool) {
        let range = match range {
            DeliveryRange::One(id) if is_oldest => DeliveryRange::Through(id),
            range => range,
        };
        match (self.checkpoint.updates.last_mut(), range) {
            (
                Some(RecordUpdate::Settled(last, DeliveryRange::Through(DeliveryId(end)))),
                DeliveryRange::Through(id),
            ) if *last == channel => *end = id.0.max(*end),
            _ => self.record_progress(RecordUpdate::Settled(channel, range)),
        }
    }

    /// Keeps the lease of a delivery without an ack until the entry node has it.
    #[inline]
    pub fn await_receipt(&mut self, queue: &Arc<HostedQueue>, mut lease: Lease) {
        lease.sent();
        match self.unreceived.back_mut() {
            Some((last, leases)) if last.id == queue.id && leases.len() < PER_CHANGE => leases.push_back(lease),
            _ => self.unreceived.push_back((queue.clone(), [lease].into())),
        }
    }

    /// Settles up to `count` of those, the oldest first.
    pub(super) fn settle_unreceived(&mut self, mut count: u64, outcome: Settlement, vhost: &Vhost) {
        while count > 0
            && let Some((queue, leases)) = self.unreceived.front_mut()
        {
            let taken = count.min(leases.len() as u64);
            let settled = leases.drain(..taken as usize);
            vhost.change().with(queue, |queue, turn| queue.settle(None, settled, outcome, turn));
            count -= taken;
            self.unreceived.pop_front_if(|(_, leases)| leases.is_empty());
        }
    }
}

impl ChannelState {
    fn mode(&self) -> ChannelMode {
        let deliveries = self.deliveries.as_deref();
        ChannelMode {
            confirmed: self.confirms.as_ref().map(|confirms| confirms.answered()),
            is_transactional: self.transaction.is_some(),
            prefetch: deliveries.map_or(0, |deliveries| deliveries.prefetch),
            shared_prefetch: deliveries.map_or(0, |deliveries| deliveries.window.limit() as u16),
            last_timed_out: deliveries.map_or(0, |deliveries| deliveries.last_timed_out),
        }
    }
}

impl SessionContext {
    #[inline]
    pub(in crate::session) fn record(&mut self, update: impl FnOnce() -> RecordUpdate) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(update());
        }
    }

    /// Has the output wait for a commit, if these deliveries need one.
    #[inline]
    pub(in crate::session) fn hold_output_for(&mut self, mail: &Mail) {
        if let Some(recorder) = &mut self.recorder
            && (mail.shows_uncommitted || mail.watermark_ticket > self.broker.store().committed())
        {
            recorder.hold_output();
        }
    }

    /// Lists the session as one that takes messages, if the broker keeps such a list.
    pub(in crate::session) fn note_receiver(&mut self) {
        if self.receiver.is_none() && self.broker.services.is_replicated {
            let id = self.recorder.as_ref().map_or_else(SessionId::random, |recorder| recorder.stored.id);
            let ticket = SessionStore::add_receiver(self.broker.store(), id);
            self.mailbox.hold_until(ticket);
            self.receiver = Some(Box::new((id, ticket)));
        }
    }

    /// Stores that the session is closing, before it gives anything back. Returns false if it has to give nothing
    /// back, since the next leader takes it over.
    pub(in crate::session) fn begin_closing(&mut self) -> bool {
        let has_exclusive_queues = self.has_exclusive_queues();
        let Some(recorder) = &mut self.recorder else { return true };
        if self.broker.sessions.are_left_to_next_leader() {
            return false;
        }
        let is_cut_off = recorder.ending == SessionStanding::Released;
        recorder.stored.standing =
            if is_cut_off && has_exclusive_queues { SessionStanding::Closed } else { recorder.ending };
        SessionStore::store(self.broker.store(), &recorder.stored);
        true
    }

    pub(in crate::session) fn finish_closing(&mut self) {
        if let Some(mut recorder) = self.recorder.take() {
            let is_cut_off = recorder.ending == SessionStanding::Released;
            let outcome = if is_cut_off { Settlement::Requeue(RequeueCause::Failed) } else { Settlement::Received };
            recorder.settle_unreceived(u64::MAX, outcome, &self.vhost);
            self.broker.sessions.detach(DetachedSession::new(recorder.stored, recorder.applied));
        }
        if let Some(&(id, _)) = self.receiver.take().as_deref() {
            SessionStore::remove_receiver(self.broker.store(), id);
        }
    }
}

impl Session {
    /// Begins the record of a session that has just been opened.
    pub(in crate::session) fn begin_record(
        &mut self,
        origin: SessionOrigin,
        client: &Client,
        earlier: Option<DetachedSession>,
    ) {
        let SessionOrigin { id, node } = origin;
        let (user, vhost) = (NameHash::of(&client.negotiated.user), NameHash::of(&client.vhost.name));
        let stored = StoredSession { id, node, connection: client.id, standing: SessionStanding::Open, user, vhost };
        self.adopt(stored, earlier);
        let negotiated = &client.negotiated;
        let principal = self.principal().clone();
        self.context.record(|| {
            RecordUpdate::Opened(Box::new(LoginRecord {
                principal,
                vhost: client.vhost.name.clone(),
                protocol: negotiated.protocol.into(),
                mechanism: negotiated.mechanism.into(),
                client_id: negotiated.client_id.clone(),
                properties: negotiated.properties.clone(),
                channel_max: negotiated.channel_max,
                frame_max: negotiated.frame_max,
                heartbeat: negotiated.heartbeat,
                connected_at: client.connected_at,
            }))
        });
    }

    /// Stores the session as open, and takes over what the store had for it.
    pub(super) fn adopt(&mut self, stored: StoredSession, earlier: Option<DetachedSession>) {
        let context = &mut self.context;
        context.client.iter().for_each(|client| client.entry_node.store(stored.node, Relaxed));
        if earlier.as_ref().is_none_or(|earlier| earlier.stored.standing != SessionStanding::Open) {
            SessionStore::store(context.broker.store(), &stored);
        }
        let earlier = earlier.unwrap_or_else(|| DetachedSession::new(stored, HashMap::default()));
        context.receiver = earlier.is_receiver.then(|| Box::new((stored.id, Default::default())));
        for id in earlier.exclusive_queues {
            if let Some(queue) = context.vhost.queue_by_id(id) {
                context.add_exclusive_queue(queue);
            }
        }
        context.recorder = Some(Recorder::new(stored, earlier.applied));
    }

    pub fn is_recorded(&self) -> bool {
        self.context.recorder.is_some()
    }

    /// Says that the close which follows is at the client's request.
    pub fn note_close_request(&mut self) {
        self.set_ending(SessionStanding::ClosedOnRequest);
    }

    /// Says that the close which follows is because the entry node has fallen silent.
    pub fn note_entry_node_lost(&mut self) {
        self.set_ending(SessionStanding::Released);
    }

    fn set_ending(&mut self, ending: SessionStanding) {
        if let Some(recorder) = &mut self.context.recorder {
            recorder.ending = ending;
        }
    }

    /// `None` while a channel is in the middle of a batch, when no position says what has been done.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        let recorder = self.context.recorder.as_mut().filter(|_| !self.context.flow.has_unfinished_work())?;
        let mut active = std::mem::take(&mut recorder.active);
        active.sort_unstable();
        active.dedup();
        active.retain(|&channel| {
            let wants_receipt = recorder.applied.get(&channel).is_some_and(|applied| !applied.outcomes.is_empty())
                || recorder.awaited.contains_key(&channel);
            let Some(state) = self.channels.get_mut(channel) else {
                let position = recorder.positions.get(&channel).copied().unwrap_or(0);
                recorder.record_progress(RecordUpdate::Progress { channel, position, mode: None, wants_receipt });
                return false;
            };
            let is_within_request = state.publishing.is_assembling() || state.pending_get.is_some();
            if let Some(position) = state.input.take_progress(is_within_request) {
                let mode = Some(state.mode());
                recorder.record_progress(RecordUpdate::Progress { channel, position, mode, wants_receipt });
            }
            is_within_request
        });
        recorder.active = active;
        Some(std::mem::take(&mut recorder.checkpoint))
    }
}
