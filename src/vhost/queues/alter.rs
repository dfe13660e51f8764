//! Changing a running queue: replacing its arguments, and pausing it. Each is one commit, and no message is rewritten.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::declare::{QueueDeclaration, QueueOptions};
use super::hosted::HostedQueue;
use crate::arguments::{self, ArgumentTarget, QueueType};
use crate::message::FieldTable;
use crate::queue::{BrowseChoice, Browsed, Place, Queue, Settings};
use crate::resource::ResourceKind;
use crate::services::{Numbered, Section};
use crate::vhost::{Applied, Result, Vhost, VhostError};

/// What operators have done to a queue, as [`Section::QueueControls`] holds it.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::vhost) struct QueueControls {
    is_paused: bool,
    previous: Option<QueueOptions>,
    /// See [`Queue::add_barrier`].
    barriers: Vec<Place>,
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
                barriers: queue.barriers().to_vec(),
            };
            Section::QueueControls.of_owner(self.id, &vhost.services.store).put("", &controls);
        }
    }

    pub(in crate::vhost) fn recover_controls(&self, controls: QueueControls, vhost: &Vhost) {
        let queue = &mut self.state.lock().queue;
        queue.set_paused(controls.is_paused);
        queue.recover_barriers(&controls.barriers);
        self.options.lock().previous = controls.previous.map(Box::new);
        if queue.barriers() != controls.barriers {
            self.store_controls(queue, vhost);
        }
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
        if !queue.inspect(Queue::has_room_for_alteration) {
            return Err(VhostError::AlteredTooOften(what).into());
        }
        let declaration = QueueDeclaration { arguments, ..queue.declaration() };
        declaration.check_type_and_arguments(kind, &what)?;
        let options = QueueOptions { kind, arguments: declaration.arguments };
        let applied = self.lock_catalog().policies.applied_to(ArgumentTarget::Queue(kind), &queue.name);
        let settings = options.settings(&applied);
        let serves_present_messages_first = self.would_raise_ready_message(queue, &settings).await?;
        Ok(Alteration { options, settings, applied, serves_present_messages_first })
    }

    async fn would_raise_ready_message(&self, queue: &Arc<HostedQueue>, new: &Settings) -> Result<bool> {
        let mut is_found = false;
        if queue.inspect(|queue| queue.would_gain_levels(new)) {
            let mut choose = |browsed: Browsed| {
                is_found = new.would_raise(&browsed);
                if is_found { BrowseChoice::Stop } else { BrowseChoice::Leave }
            };
            self.look_through(queue, queue.inspect(Queue::start_browsing), None, &mut choose).await?;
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
            if state.queue.would_gain_levels(&options.settings(&applied)) {
                state.queue.add_barrier(serves_present_messages_first);
            }
            let mut held = queue.options.lock();
            held.previous = Some(Box::new(std::mem::replace(&mut held.current, options)));
            drop(held);
            let needs_review = self.reconfigure(queue, state, applied, turn);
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

    pub(in crate::vhost) fn store_queue(&self, queue: &HostedQueue) {
        let record = Numbered { id: queue.id, definition: (queue.kind(), queue.declaration()) };
        self.store_definition(Section::Queues, &queue.id.to_be_bytes(), &record);
    }
}
