//! The stored log of the deliveries that count against a queue's rates, so that a restart allows no second burst.
//!
//! Each turn's deliveries are one value on a shelf, under the time of the turn.

use super::hosted::{QueueState, RELEASE_SLICE};
use crate::ids::OwnerId;
use crate::queue::{CountedDeliveries, Queue};
use crate::store::{self, Packed, Shelf, Store};
use crate::time::{Deadline, Millis, Timestamp};

/// Values that no longer count stay for this long, so that they are removed many at a time.
const REMOVAL_DELAY: Millis = Millis::from_secs(1);

impl QueueState {
    pub(in crate::vhost) fn log_deliveries(
        &mut self,
        owner: OwnerId,
        store: &Store,
        now: Timestamp,
        deliveries: &[CountedDeliveries],
    ) {
        let encoded = postcard::to_stdvec(deliveries).expect("deliveries are numbers");
        self.shelves(owner).deliveries.hold(store, now.into(), Packed::new(None, &[&encoded]));
    }

    fn rate_interval(&self) -> Millis {
        self.queue.settings().rate.map_or(Millis::ZERO, |rate| rate.interval)
    }

    pub(super) fn delivery_log_due(&self, shelf: &Shelf) -> Deadline {
        shelf.next_due() + self.rate_interval() + REMOVAL_DELAY
    }

    /// Removes a slice of the values that no longer count.
    pub(super) fn trim_delivery_log(&mut self, store: &Store, now: Timestamp) -> store::Result<()> {
        let before = now - self.rate_interval() - Millis::TICK;
        if self.shelves.as_ref().is_some_and(|shelves| self.delivery_log_due(&shelves.deliveries) <= now)
            && let Some(shelves) = &mut self.shelves
        {
            shelves.deliveries.take_due(store, before.into(), RELEASE_SLICE)?;
            // No message is lost with such a value.
            shelves.deliveries.take_damaged();
        }
        Ok(())
    }
}

pub(in crate::vhost) fn recover(store: &Store, shelf: &Shelf, queue: &mut Queue) -> store::Result<()> {
    shelf.reader().visit(store, |held| {
        for deliveries in postcard::from_bytes::<Vec<CountedDeliveries>>(&held.value).unwrap_or_default() {
            queue.recover_deliveries(held.due().deadline().time(), deliveries);
        }
        true
    })
}
