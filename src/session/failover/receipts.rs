//! Waiting until the entry node has what the session has said.
//!
//! A request that only reads leaves no trace in the journal. If it were repeated for another leader after later requests
//! had taken effect, it would get a wrong answer. So those wait until the entry node knows that it is done.

use super::{Receipt, RecordUpdate};
use crate::queue::Settlement;
use crate::session::{Session, SessionChannel, SessionContext};

/// The channel under which the session as a whole waits.
const WHOLE_SESSION: u16 = 0;

impl SessionChannel<'_> {
    /// Call it after a request that reads. Returns whether the next has to wait, for as long as [`Self::awaits_receipt`].
    pub fn ask_for_receipt(&mut self) -> bool {
        let Some(recorder) = &mut self.context.recorder else { return false };
        recorder.awaited.insert(self.state.number, self.state.input.end);
        recorder.hold_output();
        self.activate();
        true
    }

    pub fn awaits_receipt(&self) -> bool {
        self.context.recorder.as_ref().is_some_and(|recorder| recorder.awaited.contains_key(&self.state.number))
    }
}

impl Session {
    /// Whether the session may close as its client has asked, since no output could be lost with it. Take no more mail
    /// after the first call.
    pub fn may_close(&mut self) -> bool {
        let Some(recorder) = &mut self.context.recorder else { return true };
        if !std::mem::replace(&mut recorder.is_closing, true) {
            recorder.awaited.insert(WHOLE_SESSION, 0);
            recorder.active.push(WHOLE_SESSION);
            recorder.hold_output();
        }
        !recorder.awaited.contains_key(&WHOLE_SESSION)
    }

    pub fn take_receipt(&mut self, receipt: Receipt) {
        let SessionContext { recorder: Some(recorder), vhost, .. } = &mut self.context else { return };
        if receipt.deliveries > recorder.receipts_applied {
            recorder.settle_unreceived(receipt.deliveries - recorder.receipts_applied, Settlement::Received, vhost);
            recorder.receipts_applied = receipt.deliveries;
            recorder.record_progress(RecordUpdate::ReceiptsApplied(receipt.deliveries));
        }
        for (channel, position) in receipt.positions {
            if let Some(applied) = recorder.applied.get_mut(&channel) {
                applied.outcomes.retain(|(_, last, _)| *last > position);
            }
            if recorder.awaited.get(&channel).is_some_and(|awaited| *awaited <= position) {
                recorder.awaited.remove(&channel);
            }
        }
    }
}
