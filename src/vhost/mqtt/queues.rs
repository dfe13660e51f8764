//! The queue of an MQTT session: its expiry is the session's, and the session's records are deleted with it.

use std::sync::Arc;

use crate::arguments::{EXPIRES, MAX_TIME};
use crate::message::Value;
use crate::sys::blocking::in_place;
use crate::time::Millis;
use crate::vhost::queues::declare::QueueOptions;
use crate::vhost::{Alteration, HostedQueue, Result, Vhost};

impl HostedQueue {
    /// Its `x-expires`, whatever a policy says.
    pub fn declared_expiry(&self) -> Option<Millis> {
        EXPIRES.raw(self.arguments().view())?.as_integer().map(Millis::from_signed)
    }

    /// Has the records that it owns deleted with it, even if it is not stored itself.
    pub fn own_records(&self) {
        if !self.journaled {
            self.state.lock().shelves(self.id);
        }
    }
}

impl Vhost {
    /// Sets a queue's `x-expires`, which is at most [`MAX_TIME`], or removes it.
    pub fn set_queue_expiry(&self, queue: &Arc<HostedQueue>, expiry: Option<Millis>) -> Result<()> {
        debug_assert!(expiry.is_none_or(|expiry| expiry <= MAX_TIME));
        if queue.declared_expiry() == expiry {
            return Ok(());
        }
        let mut arguments = queue.arguments().view().without(EXPIRES.name());
        if let Some(expiry) = expiry {
            arguments.push(EXPIRES.name(), Value::I64(expiry.get() as i64));
        }
        let options = QueueOptions { kind: queue.kind(), arguments };
        let applied = queue.applied();
        let settings = options.settings(&applied);
        let alteration = Alteration { options, settings, applied, serves_present_messages_first: false };
        in_place(|| self.alter_queue(queue, alteration, |_| Ok(()))).map(drop)
    }
}
