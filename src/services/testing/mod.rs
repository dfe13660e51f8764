//! What a test broker has that an ordinary one lacks: a clock that a test moves, faults that it arms, and a record of
//! publishes. They belong to the test, and so they outlast the broker's crashes.

mod clock;
mod faults;
mod publishes;

use std::sync::Arc;

pub use clock::TestClock;
pub use faults::{ArmedFaults, ExchangeDigest, Fault, FaultTarget, TestFaultKind};
pub use publishes::{PublishLog, PublishOutcome, PublishRecord};

#[derive(Default)]
pub struct TestState {
    pub clock: Arc<TestClock>,
    pub faults: ArmedFaults,
    pub publishes: PublishLog,
}

impl TestState {
    /// No broker may be running, since the clock goes back.
    pub fn reset(&self) {
        self.clock.reset();
        self.faults.clear();
        self.publishes.clear();
    }
}
