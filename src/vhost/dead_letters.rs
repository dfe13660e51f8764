//! Routing dead letters, in the same change that removed them from their queues.
//!
//! With `at-least-once`, a dead letter that finds no queue, or that a queue refuses, waits on its
//! old queue's shelf: the number of the queue that refused it (0 for none), then the message.

use std::sync::Arc;

use super::publish::Entrance;
use super::{Change, HostedQueue, Publication};
use crate::codec::Reader;
use crate::message::{Message, Millis};
use crate::queue::dead_letter::record_death;
use crate::queue::{Admission, Admitted};
use crate::store::{Held, OwnerId};

const RETRY_INTERVAL: Millis = 2000;
/// A crash before the commit has the message die again, and the second dead letter would not be marked as redelivered.
const ADMISSION: Admission = Admission { after_commit: true, reserved: false, moved: false };

impl Change<'_> {
    pub(super) fn route_dead_letters(&mut self) {
        while let Some(queue) = self.dead_letters.pop_front() {
            // Another change may route these letters with its own. Both hold the gate, so they share a commit.
            self.enter();
            let _in_order = queue.routing_dead_letters.lock();
            let (letters, target) = {
                let state = &mut *queue.state.lock();
                (std::mem::take(&mut state.dying), state.queue.settings().dead_letter.clone())
            };
            let Some(target) = target.filter(|_| !letters.is_empty()) else { continue };
            let letters =
                letters.iter().map(|(message, reason)| record_death(message, &queue.name, *reason, &target, self.now));
            self.send_dead_letters(&queue, &target.exchange, letters.collect(), target.at_least_once);
        }
    }

    fn send_dead_letters(
        &mut self,
        source: &Arc<HostedQueue>,
        exchange: &str,
        letters: Vec<Message>,
        at_least_once: bool,
    ) {
        let mut batch: Vec<_> = letters.iter().map(|letter| Publication::new(letter.clone(), false)).collect();
        self.workspace().sorter.refusals.clear();
        self.send_on(exchange, &mut batch, Entrance { dead_letter: true, admission: ADMISSION, ..Entrance::default() });
        if at_least_once {
            let unrouted =
                (0..).zip(&batch).filter(|(_, publication)| !publication.routed).map(|(index, _)| (index, 0));
            let kept: Vec<_> =
                std::mem::take(&mut self.workspace().sorter.refusals).into_iter().chain(unrouted).collect();
            self.keep_dead_letters(
                source,
                kept.into_iter().filter_map(|(index, refuser)| Some((refuser, letters.get(index as usize)?))),
            );
        }
    }

    fn keep_dead_letters<'m>(
        &mut self,
        source: &Arc<HostedQueue>,
        letters: impl Iterator<Item = (OwnerId, &'m Message)>,
    ) {
        let store = &self.vhost.services.store;
        self.with_state(source, |state, turn| {
            for (refuser, letter) in letters {
                let value = [&refuser.to_be_bytes()[..], letter.bytes()];
                state.shelves(source.id).dead_letters.hold(store, turn.now + RETRY_INTERVAL, None, &value);
            }
        });
    }

    /// Tries kept dead letters again: at the queue that refused each, if it still exists, or else from the exchange.
    pub(super) fn retry_dead_letters(&mut self, source: &Arc<HostedQueue>, kept: Vec<Held>) {
        for held in kept {
            let (refuser, letter) =
                (Reader::new(&held.value).u64().unwrap_or(0), Message::from_bytes(held.value.slice(8..)));
            let queue = self.vhost.topology.read().queues.get(&refuser).map(|node| node.queue.clone());
            match queue
                .and_then(|queue| self.with(&queue, |queue, turn| queue.enqueue(letter.clone(), ADMISSION, turn)))
            {
                Some(Admitted::Refused) => self.keep_dead_letters(source, [(refuser, &letter)].into_iter()),
                Some(_) => {}
                None => {
                    let exchange = String::from_utf8_lossy(letter.exchange()).into_owned();
                    self.send_dead_letters(source, &exchange, vec![letter], true);
                }
            }
        }
    }
}
