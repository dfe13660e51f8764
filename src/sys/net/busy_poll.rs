//! Waiting awake for a client that answers at once.
//!
//! Waking a thread takes longer than handling a request. So if each of a thread's last writes was soon answered on the
//! same socket, it watches that socket for a moment before it sleeps. A thread with several busy clients, with a slow
//! one or with none never does.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

/// An answer counts as quick within this time, and no thread waits awake for longer.
const QUICK: Duration = Duration::from_micros(60);
/// How many quick answers in a row it takes.
const STREAK: u8 = 8;

thread_local! {
    /// The socket that this thread has written to last, and when, until it next reads from any.
    static UNANSWERED: Cell<Option<(RawFd, Instant)>> = const { Cell::new(None) };
    static QUICK_ANSWERS: Cell<u8> = const { Cell::new(0) };
}

#[inline]
pub(super) fn note_write(socket: RawFd) {
    if UNANSWERED.replace(Some((socket, Instant::now()))).is_some() {
        QUICK_ANSWERS.set(0);
    }
}

#[inline]
pub(super) fn note_read(socket: RawFd) {
    let is_quick = UNANSWERED.take().is_some_and(|(asked, time)| asked == socket && time.elapsed() < QUICK);
    QUICK_ANSWERS.set(if is_quick { QUICK_ANSWERS.get().saturating_add(1) } else { 0 });
}

/// The client that was written to last has other work in hand, so it loses nothing by a wake-up.
#[inline]
pub fn expect_no_answer() {
    QUICK_ANSWERS.set(0);
}

/// For a thread that has nothing to do. Returns when it should look for events, and sleep if there are none.
#[allow(unsafe_code, reason = "it names a socket that it does not own")]
pub fn await_quick_answer() {
    let Some((socket, asked_at)) = UNANSWERED.get().filter(|_| QUICK_ANSWERS.get() >= STREAK) else { return };
    let mut watched = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live entry. If the socket has been closed since, the call only reports that.
    while asked_at.elapsed() < QUICK && unsafe { libc::poll(&raw mut watched, 1, 0) } == 0 {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_series_of_answers_from_the_socket_that_was_asked_counts() {
        let interruptions: [fn(); 3] = [|| note_read(8), || note_write(8), || std::thread::sleep(QUICK)];
        for interrupt in interruptions {
            QUICK_ANSWERS.set(STREAK);
            note_write(7);
            interrupt();
            note_read(7);
            assert_eq!(QUICK_ANSWERS.get(), 0);
        }
    }
}
