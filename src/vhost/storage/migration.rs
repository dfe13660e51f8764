//! Bringing what data format 1 stored to format 2. Each step can be repeated after a crash.
//!
//! Messages, definitions and journal entries of format 1 are read as they are. Only kept dead letters and some
//! deduplication keys change their form, and each queue gets a record of the time to live that its messages have had.

use std::sync::Arc;

use crate::ids::OwnerId;
use crate::message::Message;
use crate::queue::{Place, Queue};
use crate::resource::ResourceKind;
use crate::services::{Section, Services};
use crate::store::{Inventory, LaneId, Result, Shelf};
use crate::time::{Deadline, Millis, WallTime};
use crate::vhost::dead_letters::add_to_groups;
use crate::vhost::{HostedQueue, Vhost};
use crate::wire::Reader;

/// The format that the definitions have been brought to.
pub fn definitions_format(services: &Services) -> Result<u32> {
    Ok(services.definitions(Section::Format).load()?.pop().unwrap_or(1))
}

pub fn note_definitions_format(services: &Services) {
    services.definitions(Section::Format).put("format", &services.store.disk().format());
}

impl Vhost {
    /// In format 1 a queue with `x-cache-ttl` or `x-cache-size` had a window even without `x-deduplicate-by`. Its
    /// keys now last as long as their messages, so each message is read for its key.
    pub(in crate::vhost) fn tie_keys_to_messages(&self, queue: &Arc<HostedQueue>, inventory: &Inventory) -> Result<()> {
        if !queue.inspect(Queue::has_messages_without_keys) {
            return Ok(());
        }
        for (lane, mut from, summary) in inventory.lanes_of(queue.id) {
            let Ok(priority) = u8::try_from(lane) else { continue };
            while from < summary.end {
                let page = self.services.store.read(LaneId { owner: queue.id, lane }, from, 1 << 20)?;
                self.change().with(queue, |queue, turn| {
                    for item in page.durable {
                        queue.adopt_key(Place { priority, seq: item.seq }, &Message::from_bytes(item.payload), turn);
                    }
                });
                self.services.store.wait_while_congested();
                from = page.covers.end;
            }
        }
        Ok(())
    }

    /// Format 1 kept each dead letter as a copy: the number of the queue that refused it, or 0, and the message.
    pub(in crate::vhost) fn adopt_copied_dead_letters(
        &self,
        queue: &Arc<HostedQueue>,
        inventory: &Inventory,
    ) -> Result<()> {
        let services = &self.services;
        let mut copies = Shelf::new(Section::CopiedDeadLetters.of(queue.id), Some(inventory));
        while copies.next_due() != Deadline::NEVER {
            let mut change = self.change();
            change.enter();
            let slice = copies.take_due(&services.store, (Deadline::NEVER.time() - Millis::TICK).into(), 1000)?;
            self.report_shelf(ResourceKind::Queue, &queue.name, queue.id, &mut copies);
            change.with_state(queue, |state, turn| {
                let mut kept = Vec::new();
                for held in slice {
                    let refuser = Reader::new(&held.value).u64().ok().filter(|refuser| *refuser != 0).map(OwnerId::new);
                    let pointer = state.queue.adopt_dead_letter(Message::from_bytes(held.value.slice(8..)), turn);
                    add_to_groups(&mut kept, None, WallTime::EPOCH, refuser.into_iter().collect(), pointer);
                }
                state.shelve_kept(queue, services, &kept, 0);
            });
            drop(change);
            services.store.wait_while_congested();
        }
        Ok(())
    }
}
