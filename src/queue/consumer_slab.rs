//! A queue's consumers by key.
//!
//! Keys outlive their consumers: in rotations, and with the leases that a cancelled consumer has yet to settle. A slab
//! reuses its slots, so each key also has a serial number, and a stale key never finds the slot's next consumer.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::Consumer;

/// Names one consumer of one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerKey {
    slot: u32,
    serial: NonZeroU32,
}

#[derive(Debug, Default)]
pub(super) struct ConsumerSlab {
    /// Consumers are boxed because most queues have at most one, and a slab keeps spare slots.
    slots: Slab<(NonZeroU32, Box<Consumer>)>,
    last_serial: u32,
}

impl ConsumerSlab {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn insert(&mut self, consumer: Consumer) -> ConsumerKey {
        let serial = NonZeroU32::new(self.last_serial.wrapping_add(1)).unwrap_or(NonZeroU32::MIN);
        self.last_serial = serial.get();
        let slot = self.slots.insert((serial, Box::new(consumer)));
        ConsumerKey { slot: slot as u32, serial }
    }

    pub fn remove(&mut self, key: ConsumerKey) -> Option<Box<Consumer>> {
        self.get(key)?;
        let (_, consumer) = self.slots.remove(key.slot as usize);
        Some(consumer)
    }

    #[inline]
    pub fn get(&self, key: ConsumerKey) -> Option<&Consumer> {
        let (serial, consumer) = self.slots.get(key.slot as usize)?;
        (*serial == key.serial).then_some(&**consumer)
    }

    #[inline]
    pub fn get_mut(&mut self, key: ConsumerKey) -> Option<&mut Consumer> {
        let (serial, consumer) = self.slots.get_mut(key.slot as usize)?;
        (*serial == key.serial).then_some(&mut **consumer)
    }

    pub fn keys(&self) -> impl Iterator<Item = ConsumerKey> {
        self.slots.iter().map(|(slot, (serial, _))| ConsumerKey { slot: slot as u32, serial: *serial })
    }

    pub fn values(&self) -> impl Iterator<Item = &Consumer> {
        self.slots.iter().map(|(_, (_, consumer))| &**consumer)
    }
}

impl Index<ConsumerKey> for ConsumerSlab {
    type Output = Consumer;

    #[inline]
    fn index(&self, key: ConsumerKey) -> &Consumer {
        self.get(key).expect("the consumer is subscribed")
    }
}

impl IndexMut<ConsumerKey> for ConsumerSlab {
    #[inline]
    fn index_mut(&mut self, key: ConsumerKey) -> &mut Consumer {
        self.get_mut(key).expect("the consumer is subscribed")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::ids::{ConnectionId, OwnerId};
    use crate::message::FieldTable;
    use crate::queue::{ConsumerAddress, Queue, Settings, Subscription, Turn};
    use crate::time::Timestamp;

    fn subscription() -> Subscription {
        Subscription {
            mailbox: Arc::default(),
            address: ConsumerAddress { channel: 1, source: 0 },
            connection: ConnectionId::new(1),
            tag: "tag".into(),
            ack_mode: crate::queue::Acking::ByClient,
            exclusive: false,
            is_resumed: false,
            prefetch: 0,
            granted: crate::queue::GrantedCredit::UNLIMITED,
            window: Arc::default(),
            priority: 0,
            arguments: FieldTable::new(),
        }
    }

    #[test]
    fn a_stale_key_does_not_reach_the_next_consumer_in_its_slot() {
        let mut queue = Queue::new(OwnerId::new(1), false, Settings::default(), Timestamp::EARLIEST);
        let old = queue.subscribe(subscription(), None, None).unwrap();
        queue.unsubscribe(old, &mut Turn::default());
        let new = queue.subscribe(subscription(), None, None).unwrap();
        assert_eq!(old.slot, new.slot);

        queue.unsubscribe(old, &mut Turn::default());
        assert!(queue.consumer(old).is_none());
        assert!(queue.consumer(new).is_some());
    }
}
