//! Where each request is in its channel's input, and whether it has taken effect under an earlier leader.

use sha2::{Digest, Sha256};

use super::{RecordUpdate, Recorder, RepeatedInput};
use crate::broker::{AppliedRequests, RequestOutcome, SessionStore};
use crate::session::{Session, SessionChannel};
use crate::store::Store;
use crate::vhost::{Publication, name_from, unique_name};

/// Counts the bytes that the client has sent on one channel, across its closes.
#[derive(Debug)]
pub(in crate::session) struct InputPosition {
    /// The start and the end of the frame that is being handled.
    start: u64,
    pub end: u64,
    /// The start of the last publish or get, which can be unfinished at a checkpoint.
    pub request_start: u64,
    reported: Option<u64>,
    /// It is on the recorder's list, or there is no recorder.
    is_active: bool,
}

impl InputPosition {
    pub fn new(position: u64) -> Self {
        Self { start: position, end: position, request_start: position, reported: None, is_active: true }
    }

    /// Counts the frames of a whole request that follows another in the same round.
    #[inline(always)]
    pub fn pass(&mut self, bytes: usize) {
        self.start = self.end;
        self.end += bytes as u64;
    }

    #[inline]
    pub fn begin_request(&mut self) {
        self.request_start = self.start;
    }

    /// The position up to which all is done, if that has to be reported.
    pub(super) fn take_progress(&mut self, is_within_request: bool) -> Option<u64> {
        self.is_active = is_within_request;
        let done = if is_within_request { self.request_start } else { self.end };
        (self.reported.replace(done) != Some(done)).then_some(done)
    }
}

impl Recorder {
    pub(in crate::session) fn open_channel(&mut self, channel: u16) -> InputPosition {
        self.active.push(channel);
        InputPosition::new(self.positions.remove(&channel).unwrap_or(0))
    }

    pub(in crate::session) fn close_channel(&mut self, channel: u16, input: &InputPosition) {
        self.active.push(channel);
        self.repeated.remove(&channel);
        self.positions.insert(channel, input.end);
        self.record(RecordUpdate::ChannelClosed(channel));
    }

    fn applied_on(&self, channel: u16, position: u64) -> Option<&AppliedRequests> {
        self.applied.get(&channel).filter(|applied| position <= applied.through)
    }

    /// `None` unless the request that ends at `position` has taken effect. Then it has an outcome, if one was stored.
    pub(in crate::session) fn outcome_of(&self, channel: u16, position: u64) -> Option<Option<&RequestOutcome>> {
        let outcomes = &self.applied_on(channel, position)?.outcomes;
        let found = outcomes.get(outcomes.partition_point(|(_, last, _)| *last < position));
        Some(found.filter(|(first, ..)| *first <= position).map(|(.., outcome)| outcome))
    }

    /// Stores that the request which ends at `position` has taken effect. Call it in the change that it made.
    pub(in crate::session) fn store_applied(
        &mut self,
        store: &Store,
        channel: u16,
        position: u64,
        outcome: Option<RequestOutcome>,
    ) {
        let applied = self.applied.entry(channel).or_default();
        applied.through = position;
        applied.outcomes.extend(outcome.map(|outcome| (position, position, outcome)));
        SessionStore::store_applied(store, self.stored.id, channel, applied);
    }

    /// The same for a `batch` of publishes, which end at `positions`.
    pub(in crate::session) fn store_published(
        &mut self,
        store: &Store,
        channel: u16,
        batch: &[Publication],
        positions: &[u64],
    ) {
        let applied = self.applied.entry(channel).or_default();
        for (publication, &position) in batch.iter().zip(positions) {
            let previous = std::mem::replace(&mut applied.through, position);
            let outcome = match publication {
                Publication { refused: true, .. } => RequestOutcome::Refused,
                Publication { routed: false, mandatory: true, .. } => RequestOutcome::Unroutable,
                _ => continue,
            };
            match applied.outcomes.last_mut() {
                Some((_, last, same)) if *last == previous && *same == outcome => *last = position,
                _ => applied.outcomes.push((position, position, outcome)),
            }
        }
        SessionStore::store_applied(store, self.stored.id, channel, applied);
    }

    /// Gives the publishes at the start of `batch` that have taken effect their outcomes, and returns how many they are.
    pub(in crate::session) fn recall_published(
        &self,
        channel: u16,
        batch: &mut [Publication],
        positions: &[u64],
    ) -> usize {
        let outcomes = positions.iter().map_while(|position| self.outcome_of(channel, *position));
        let recall = |(publication, outcome): (&mut Publication, Option<&RequestOutcome>)| {
            publication.routed = outcome != Some(&RequestOutcome::Unroutable);
            publication.refused = outcome == Some(&RequestOutcome::Refused);
        };
        batch.iter_mut().zip(outcomes).map(recall).count()
    }
}

impl Session {
    /// Counts input on a channel that is not open, before it is handled.
    pub fn note_input(&mut self, channel: u16, bytes: usize) {
        if let Some(recorder) = &mut self.context.recorder {
            *recorder.positions.entry(channel).or_default() += bytes as u64;
            recorder.active.push(channel);
        }
    }
}

impl SessionChannel<'_> {
    /// Counts a frame of input, before it is handled.
    #[inline]
    pub fn note_input(&mut self, bytes: usize) {
        let input = &mut self.state.input;
        input.start = input.end;
        input.end += bytes as u64;
        if !input.is_active {
            self.activate();
        }
    }

    /// Takes back the last frame, which will be handled again.
    pub fn unread_input(&mut self) {
        self.state.input.end = self.state.input.start;
    }

    /// Has the channel's position and mode reported at the next checkpoint.
    pub(in crate::session) fn activate(&mut self) {
        self.state.input.is_active = true;
        self.state.input.reported = None;
        if let Some(recorder) = &mut self.context.recorder {
            recorder.active.push(self.state.number);
        }
    }

    /// Whether this request has taken effect under an earlier leader.
    #[inline]
    pub fn is_applied(&self) -> bool {
        self.earlier_outcome().is_some()
    }

    /// Whether an earlier leader has let this publish through, so that what has changed since must not refuse it.
    pub(in crate::session) fn was_accepted(&self) -> bool {
        self.is_applied() || self.repeated_input().is_some_and(|(input, _)| self.state.input.end <= input.accepted)
    }

    /// The last delivery that the client could have seen when it sent this request, if that was for an earlier leader.
    pub(in crate::session) fn last_seen_earlier(&self) -> Option<u64> {
        self.repeated_input().filter(|(input, _)| self.state.input.end <= input.end).map(|(_, last)| last)
    }

    fn repeated_input(&self) -> Option<(RepeatedInput, u64)> {
        self.context.recorder.as_ref()?.repeated.get(&self.state.number).copied()
    }

    pub(in crate::session) fn earlier_outcome(&self) -> Option<Option<&RequestOutcome>> {
        self.context.recorder.as_ref()?.outcome_of(self.state.number, self.state.input.end)
    }

    /// Stores that this request has taken effect, so that repeating it cannot undo what comes later.
    pub(in crate::session) fn store_applied(&mut self, outcome: Option<RequestOutcome>) {
        if let Some(recorder) = &mut self.context.recorder {
            recorder.store_applied(self.context.broker.store(), self.state.number, self.state.input.end, outcome);
        }
    }

    /// A name for what this request makes. It is the same if the request is repeated for another leader.
    pub(in crate::session) fn generated_name(&self, prefix: &str) -> String {
        let Some(recorder) = &self.context.recorder else { return unique_name(prefix) };
        let digest = Sha256::new()
            .chain_update(recorder.stored.id.to_bytes())
            .chain_update(self.state.number.to_be_bytes())
            .chain_update(self.state.input.end.to_be_bytes())
            .finalize();
        name_from(prefix, std::array::from_fn(|index| digest[index]))
    }
}
