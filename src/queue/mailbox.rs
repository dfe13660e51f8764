//! Where queues leave deliveries for a connection, in batches.
//!
//! A full mailbox gets nothing more: its consumers stall until the connection has caught up and
//! resumes them. That is the back-pressure from a client that reads slowly.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::task::{Wake, Waker};

use futures_util::task::AtomicWaker;

use super::Lease;
use crate::collections::reserve_for_batch;
use crate::ids::Ticket;
use crate::sys::sync::Mutex;

const FULL_BYTES: usize = 512 * 1024;
/// Direct replies have no queue to wait in, so they are dropped past this.
const OVERFLOWING_BYTES: usize = 32 << 20;

/// A consumer as its connection knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerAddress {
    pub channel: u16,
    /// The channel's own number for the consumer.
    pub source: u32,
}

#[derive(Debug)]
// With the padding at the end, a lease is copied in aligned pieces. Unaligned ones stall the processor.
#[repr(C)]
pub struct Delivery {
    pub lease: Lease,
    pub to: ConsumerAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The mailbox or the channel's prefetch window was full. The consumer waits to be resumed.
    Stalled,
    /// The queue was deleted.
    Cancelled,
}

#[derive(Debug, Default)]
pub struct Mail {
    pub deliveries: Vec<Delivery>,
    /// To be read after the deliveries.
    pub notices: Vec<(ConsumerAddress, Notice)>,
    /// The deliveries must not reach the client before this has passed.
    pub watermark_ticket: Ticket,
    /// They show something that a change of leader could undo.
    pub shows_uncommitted: bool,
    bytes: usize,
}

impl Mail {
    #[inline(always)]
    pub fn deliver(&mut self, to: ConsumerAddress, lease: Lease) {
        self.bytes += lease.message.bytes().len() + size_of::<Delivery>();
        self.deliveries.push(Delivery { to, lease });
    }

    /// Makes room for `count` more deliveries, or as many as can fit in `bytes`.
    #[inline(always)]
    pub(super) fn expect(&mut self, count: usize, bytes: usize) {
        if count > 1 {
            reserve_for_batch(
                &mut self.deliveries,
                count.min(bytes.saturating_sub(self.bytes) / size_of::<Delivery>()),
            );
        }
    }

    /// About how many bytes it takes to write out.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty() && self.notices.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Mailbox {
    mail: Mutex<Mail>,
    bytes: AtomicUsize,
    /// While this is above 0 the mailbox counts as full. The lowest bit is the connection's own pause, and the rest
    /// counts the reviews that it has been asked for.
    holds: AtomicUsize,
    notified: AtomicBool,
    is_paced: AtomicBool,
    waker: AtomicWaker,
}

impl Mailbox {
    /// Whether more may be added to `pending`, which is about to be posted here.
    #[inline]
    pub fn has_room(&self, pending: &Mail) -> bool {
        pending.bytes < self.room()
    }

    /// How many more bytes make it full.
    #[inline]
    pub(super) fn room(&self) -> usize {
        if self.holds.load(Relaxed) == 0 { FULL_BYTES.saturating_sub(self.bytes.load(Relaxed)) } else { 0 }
    }

    /// About how many bytes wait in it.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn is_overflowing(&self) -> bool {
        self.bytes() > OVERFLOWING_BYTES
    }

    /// Stops or restarts deliveries. Only its own connection calls this.
    #[inline]
    pub fn pause(&self, paused: bool) {
        if (self.holds.load(Relaxed) & 1 == 1) != paused {
            self.holds.fetch_xor(1, SeqCst);
        }
    }

    /// Stops deliveries until the connection has looked over its consumers and what they hold.
    pub fn request_review(&self) {
        self.holds.fetch_add(2, SeqCst);
        self.notify();
    }

    /// How many reviews have been asked for. One that begins after this call answers them all.
    #[inline]
    pub fn reviews(&self) -> usize {
        self.holds.load(SeqCst) / 2
    }

    pub fn end_reviews(&self, count: usize) {
        self.holds.fetch_sub(2 * count, SeqCst);
    }

    pub fn post(&self, mut more: Mail) {
        if !more.is_empty() {
            self.add(&mut more);
            self.notify();
        }
    }

    /// Moves the deliveries and notices out of `more`, without notifying anyone.
    pub(super) fn add(&self, more: &mut Mail) {
        let mut mail = self.mail.lock();
        if mail.is_empty() {
            std::mem::swap(&mut mail.deliveries, &mut more.deliveries);
            mail.shows_uncommitted = false;
        } else {
            reserve_for_batch(&mut mail.deliveries, more.deliveries.len());
            mail.deliveries.append(&mut more.deliveries);
        }
        mail.notices.append(&mut more.notices);
        mail.watermark_ticket = mail.watermark_ticket.max(more.watermark_ticket);
        mail.shows_uncommitted |= more.shows_uncommitted;
        mail.bytes += more.bytes;
        self.bytes.store(mail.bytes, Relaxed);
    }

    /// Says whether its connection has paused its publishing until a queue's consumers catch up.
    pub fn set_paced(&self, is_paced: bool) {
        self.is_paced.store(is_paced, SeqCst);
    }

    pub fn is_paced(&self) -> bool {
        self.is_paced.load(SeqCst)
    }

    /// Treats the next mail as if its watermark were in that commit.
    pub fn hold_until(&self, ticket: Ticket) {
        let mut mail = self.mail.lock();
        mail.watermark_ticket = mail.watermark_ticket.max(ticket);
    }

    /// Takes all the mail, unless its watermark is in a commit after `committed`. That commit is then the error.
    /// Unless it `makes_room`, the bytes go on counting, so that no more mail comes for it.
    pub fn take(&self, committed: Ticket, makes_room: bool) -> Result<Mail, Ticket> {
        let mut mail = self.mail.lock();
        if mail.watermark_ticket > committed {
            return Err(mail.watermark_ticket);
        }
        let mut taken = std::mem::take(&mut *mail);
        if makes_room {
            self.bytes.store(0, Relaxed);
        } else {
            mail.bytes = std::mem::take(&mut taken.bytes);
        }
        Ok(taken)
    }

    /// Takes only one channel's mail. Its bytes go on counting until the next [`Self::take`].
    pub fn take_for(&self, channel: u16) -> Mail {
        let mut mail = self.mail.lock();
        let deliveries = mail.deliveries.extract_if(.., |delivery| delivery.to.channel == channel).collect();
        let notices = mail.notices.extract_if(.., |(to, _)| to.channel == channel).collect();
        Mail { deliveries, notices, bytes: 0, ..*mail }
    }

    /// Wakes the connection, for mail or for anything else.
    pub fn notify(&self) {
        self.notified.store(true, SeqCst);
        self.waker.wake();
    }

    /// Whether there has been a notification that the connection has not looked at.
    pub fn is_notified(&self) -> bool {
        self.notified.load(SeqCst)
    }

    /// For the connection's task, before it looks at its mail. Until it sleeps, a notification costs no wake-up.
    pub fn clear_notification(&self) {
        self.waker.take();
        self.notified.store(false, SeqCst);
    }

    /// Has the next notification wake `waker`. Returns false if there has been one since [`Self::clear_notification`].
    pub fn register_waker(&self, waker: &Waker) -> bool {
        if self.notified.load(SeqCst) {
            return false;
        }
        self.waker.register(waker);
        !self.notified.load(SeqCst)
    }
}

impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
