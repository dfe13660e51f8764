//! Counting work whose size a client chooses, so that it can be stopped at a limit.
//!
//! The unit is a *step*: about the work of looking at one binding, some 20 nanoseconds.

use std::cell::Cell;

/// What one change may spend on publishing, and again on the dead letters that follow from it.
pub const CHANGE: u64 = 250_000;
/// What a transaction may spend on its commit, which cannot be split.
pub const TRANSACTION: u64 = 2_000_000;
/// What finding the queues of one message or one transaction may take. It can be this large because no gate is held
/// meanwhile, so other clients do not wait.
pub const ROUTE: u64 = 100_000_000;

/// Locking a queue and carrying out its effects.
pub const QUEUE_VISIT: u64 = 60;
/// Adding a message to a queue, or acknowledging one.
pub const COPY: u64 = 4;
/// Putting something on a shelf, or taking it off.
pub const SHELVING: u64 = 100;

/// Copying `bytes`.
pub const fn copying(bytes: usize) -> u64 {
    bytes as u64 / 128
}

/// Bringing `bytes` from the store into a commit.
pub const fn committing(bytes: usize) -> u64 {
    bytes as u64 / 64
}

/// Looking for one header in properties of `bytes`.
pub const fn finding_header(bytes: usize) -> u64 {
    bytes as u64 / 16
}

/// A count of steps with a limit. It is shared by reference among the parts of one piece of work.
#[derive(Debug)]
pub struct Budget {
    limit: u64,
    spent: Cell<u64>,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, spent: Cell::new(0) }
    }

    /// Counts `steps`, and says whether they may be taken.
    #[inline(always)]
    pub fn spend(&self, steps: u64) -> bool {
        self.spent.set(self.spent.get() + steps);
        !self.is_exceeded()
    }

    #[inline(always)]
    pub fn is_exceeded(&self) -> bool {
        self.spent.get() > self.limit
    }

    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.spent.get())
    }
}
