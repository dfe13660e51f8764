//! Changing a running queue: replacing its arguments, and pausing it. Each is one commit, and no message is rewritten.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::declare::{QueueDeclaration, QueueOptions};
use super::hosted::HostedQueue;
use crate::arguments::{self, ArgumentTarget, QueueType};
use crate::message::FieldTable;
use crate::queue::{BrowseChoice, Browsed, Queue, Settings};
use crate::resource::ResourceKind;
use crate::services::{Numbered, Section};
use crate::vhost::{Applied, Result, Vhost, VhostError};

/// What operators have done to a queue, as [`Section::QueueControls`] holds it.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::vhost) struct QueueControls {
    is_paused: bool,
    previous: Option<QueueOptions>,
    /// See [`Queue::serve_first_before`].
    serves_first_before: u64,
}

/// New arguments that have been checked.
pub struct Alteration {
    pub options: QueueOptions,
    /// What the queue would have, under the policies of this moment.
    pub settings: Settings,
    pub applied: Applied,
    /// Some of the queue's messages would be in a higher lane if they came now.
    pub serves_present_messages_first: bool,
}

impl HostedQueue {
    /// `queue` is this queue's locked state.
    fn store_controls(&self, queue: &Queue, vhost: &Vhost) {
        if self.journaled {
            let controls = QueueControls {
                is_paused: queue.is_paused(),
                previous: self.previous_options(),
                serves_first_before: queue.serves_first_before(),
            };
            Section::QueueControls.of_owner(self.id, &vhost.services.store).put("", &controls);
        }
    }

    pub(in crate::vhost) fn recover_controls(&self, controls: QueueControls) {
        let queue = &mut self.state.lock().queue;
        queue.set_paused(controls.is_paused);
        queue.serve_first_before(controls.serves_first_before);
        self.options.lock().previous = controls.previous.map(Box::new);
    }
}

impl Vhost {
    /// Returns whether that changed anything.
    pub fn set_paused(&self, queue: &Arc<HostedQueue>, is_paused: bool) -> Result<bool> {
        let has_changed = self.change().with(queue, |state, _| {
            let has_changed = state.is_paused() != is_paused;
            state.set_paused(is_paused);
            queue.store_controls(state, self);
            has_changed
        });
        has_changed.ok_or_else(|| self.not_found(ResourceKind::Queue, &queue.name))
    }

    /// Checks `arguments` as those of a new queue. If they name no type, the queue keeps its own.
    pub async fn plan_alteration(&self, queue: &Arc<HostedQueue>, arguments: FieldTable) -> Result<Alteration> {
        let what = self.queue_resource(queue);
        let current = queue.kind();
        let kind = arguments::queue_type(arguments.view(), &what)?.unwrap_or(current);
        if (kind == QueueType::Stream) != (current == QueueType::Stream) {
            return Err(VhostError::StreamTypeAltered(what).into());
        }
        let declaration = QueueDeclaration { arguments, ..queue.declaration() };
        declaration.check_type_and_arguments(kind, &what)?;
        let options = QueueOptions { kind, arguments: declaration.arguments };
        let applied = self.lock_catalog().policies.applied_to(ArgumentTarget::Queue(kind), &queue.name);
        let settings = options.settings(&applied);
        let serves_present_messages_first = self.holds_message_that_ranks_lower(queue, &settings).await?;
        Ok(Alteration { options, settings, applied, serves_present_messages_first })
    }

    async fn holds_message_that_ranks_lower(&self, queue: &Arc<HostedQueue>, new: &Settings) -> Result<bool> {
        let old = queue.inspect(|queue| queue.settings().clone());
        let mut is_found = false;
        if old.may_rank_lower(new) {
            let mut choose = |browsed: Browsed| {
                is_found = old.ranks_lower(new, &browsed.message);
                if is_found { BrowseChoice::Stop } else { BrowseChoice::Leave }
            };
            self.look_through(queue, queue.inspect(Queue::start_browsing), None, &mut choose).await?;
            // Those that wait for a retry cannot be read here, so they may be such messages.
            is_found |= queue.inspect(|queue| queue.delayed.count > 0);
        }
        Ok(is_found)
    }

    /// Alters the queue if `check` agrees, which is asked when nobody else can alter it. Returns `None` if it has these
    /// arguments already, and otherwise whether the sessions have to review their deliveries. This blocks.
    pub fn alter_queue<E: From<Box<VhostError>>>(
        &self,
        queue: &Arc<HostedQueue>,
        Alteration { options, serves_present_messages_first, .. }: Alteration,
        check: impl FnOnce(&HostedQueue) -> Result<(), E>,
    ) -> Result<Option<bool>, E> {
        let _in_order = self.applying_policies.lock();
        check(queue)?;
        // A request that is repeated must not make the arguments from before it unacceptable.
        if options.is_same(&queue.options()) {
            return Ok(None);
        }
        let applied = self.lock_catalog().policies.applied_to(ArgumentTarget::Queue(options.kind), &queue.name);
        let needs_review = self.change().with_state(queue, |state, turn| {
            let mut held = queue.options.lock();
            held.previous = Some(Box::new(std::mem::replace(&mut held.current, options)));
            drop(held);
            let needs_review = self.reconfigure(queue, state, applied, turn);
            if serves_present_messages_first {
                state.queue.serve_present_messages_first(turn.now);
            }
            if queue.journaled {
                self.store_queue(queue);
                // Without a stored history, a restart would take the new arguments for those that it always had.
                queue.store_ttl_history(&state.queue, None, &self.services.store);
            }
            queue.store_controls(&state.queue, self);
            needs_review
        });
        self.note_new_routes();
        Ok(Some(needs_review.ok_or_else(|| self.not_found(ResourceKind::Queue, &queue.name))?))
    }

    pub(super) fn store_queue(&self, queue: &HostedQueue) {
        let record = Numbered { id: queue.id, definition: (queue.kind(), queue.declaration()) };
        self.store_definition(Section::Queues, &queue.id.to_be_bytes(), &record);
    }
}
