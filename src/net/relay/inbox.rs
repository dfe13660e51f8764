//! Where one task is left its messages. The windows of a session link bound how many.

use std::task::Waker;

use futures_util::task::AtomicWaker;

use crate::sys::sync::Mutex;

pub struct RelayInbox<T> {
    messages: Mutex<Vec<T>>,
    waker: AtomicWaker,
}

impl<T> Default for RelayInbox<T> {
    fn default() -> Self {
        Self { messages: Mutex::default(), waker: AtomicWaker::new() }
    }
}

impl<T> RelayInbox<T> {
    pub fn push(&self, message: T) {
        self.messages.lock().push(message);
        self.waker.wake();
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.messages.lock())
    }

    /// Has the next message wake `waker`. Returns false if there is one already.
    pub fn register_waker(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.messages.lock().is_empty()
    }
}
