//! What a connection is waiting to hear from its session, and the receipts that depend on it.
//!
//! The session answers in the order of the requests, so receipts go out in the order of their frames.

use std::collections::VecDeque;

use smallvec::SmallVec;

/// No more frames are read while what is awaited takes this much memory.
const MAX_AWAITED_BYTES: usize = 1 << 20;

/// A UUID needs no allocation.
pub type ReceiptId = SmallVec<[u8; 40]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StompAnswer {
    /// Only the answers before it.
    Nothing,
    /// `is_to_queue` if the connection has declared the queue that they are for.
    Publishes {
        count: u64,
        is_to_queue: bool,
    },
    Call,
    /// The call of the first [step of the setup](super::setup).
    Setup,
}

#[derive(Default)]
pub struct StompAnswers {
    entries: VecDeque<(StompAnswer, Option<ReceiptId>)>,
    bytes: usize,
}

/// About how much memory an entry with this receipt takes.
pub fn weight_of(receipt: Option<&[u8]>) -> usize {
    size_of::<(StompAnswer, Option<ReceiptId>)>() + receipt.map_or(0, <[u8]>::len)
}

impl StompAnswers {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes < MAX_AWAITED_BYTES
    }

    #[inline]
    pub fn push(&mut self, answer: StompAnswer, receipt: Option<&[u8]>) {
        if receipt.is_some() || answer != StompAnswer::Nothing {
            self.bytes += weight_of(receipt);
            self.entries.push_back((answer, receipt.map(ReceiptId::from_slice)));
        }
    }

    /// Publishes without a receipt share an entry.
    #[inline]
    pub fn push_publish(&mut self, is_to_queue: bool, receipt: Option<&[u8]>) {
        match self.entries.back_mut() {
            Some((StompAnswer::Publishes { count, is_to_queue: any }, None)) if receipt.is_none() => {
                *count += 1;
                *any |= is_to_queue;
            }
            _ => self.push(StompAnswer::Publishes { count: 1, is_to_queue }, receipt),
        }
    }

    pub fn pop(&mut self) -> Option<(StompAnswer, Option<ReceiptId>)> {
        let (answer, receipt) = self.entries.pop_front()?;
        self.bytes -= weight_of(receipt.as_deref());
        Some((answer, receipt))
    }

    /// Takes some of the `answered` publishes off the first entry. Returns its `is_to_queue` and its receipt.
    #[inline]
    pub fn pop_publishes(&mut self, answered: &mut u64) -> Option<(bool, Option<ReceiptId>)> {
        let Some((StompAnswer::Publishes { count, is_to_queue }, _)) = self.entries.front_mut() else { return None };
        let (taken, is_to_queue) = ((*count).min(*answered), *is_to_queue);
        *count -= taken;
        *answered -= taken;
        let receipt = if *count == 0 { self.pop()?.1 } else { None };
        (taken > 0).then_some((is_to_queue, receipt))
    }

    /// The first receipt, if it waits for nothing.
    #[inline]
    pub fn pop_due(&mut self) -> Option<ReceiptId> {
        if self.entries.front()?.0 == StompAnswer::Nothing { self.pop()?.1 } else { None }
    }

    pub fn release_memory(&mut self) {
        if self.entries.is_empty() {
            self.entries = VecDeque::new();
        }
    }
}
