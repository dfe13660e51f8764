//! What the socket loop needs to know of a protocol.

use std::io;
use std::task::Waker;

use super::Outbox;
use crate::sys::clock::Instant;

/// One connection's state machine. It takes bytes and the time, and gives bytes and a deadline.
///
/// Each round of the socket loop calls [`Self::begin_round`], [`Self::input`] if input is wanted, and
/// [`Self::advance`], and then writes the outbox.
pub trait Protocol {
    fn begin_round(&mut self, now: Instant);
    fn wants_input(&self) -> bool;
    /// How much input it would like at once. It may be given more or less.
    fn batch_size(&self) -> usize {
        0
    }
    /// Handles the start of `bytes`, and returns how many it used. The rest is offered again.
    fn input(&mut self, bytes: &[u8], now: Instant) -> usize;
    /// Whether the last input left bytes that can be handled without reading more. Asking clears the answer.
    fn take_interruption(&mut self) -> bool;
    /// Offers a long unused end of the input, followed by one spare byte, so that it need not be kept until the rest
    /// arrives. If the protocol uses it, it returns the bytes to keep in its place.
    fn input_partial(&mut self, partial: &mut [u8], now: Instant) -> Option<Vec<u8>>;
    /// Does the work that does not depend on input.
    fn advance(&mut self, now: Instant);
    fn outbox(&mut self) -> &mut Outbox;
    fn received(&mut self, bytes: usize);
    fn sent(&mut self, bytes: usize);
    /// Whether the client has at most one thing under way, so that it is held up by every delay.
    fn is_in_lockstep(&self) -> bool {
        false
    }
    /// Whether another round would get further with no new event. `wrote` says that the outbox has shrunk.
    fn has_more_to_do(&self, wrote: bool) -> bool;
    /// Whether this round was so much work that other connections should have the thread.
    fn has_had_its_share(&self) -> bool;
    /// Has the broker's next event wake `waker`. Returns false if there has been one since the round began.
    fn register_waker(&self, waker: &Waker) -> bool;
    /// When the next round is due, if nothing else brings one about.
    fn deadline(&self) -> Option<Instant>;
    /// Whether to close the socket.
    fn is_finished(&self, now: Instant) -> bool;
    /// The client has ended its input. Returns whether requests are left that it still has to finish.
    fn end_input(&mut self) -> bool {
        false
    }
    /// Follows [`Self::lost`]. Returns whether to go on with the rounds until it is finished, and discard its output.
    fn go_on_alone(&mut self) -> bool {
        false
    }
    /// The socket failed, or the client closed it.
    fn lost(&self, error: &io::Error);
}
