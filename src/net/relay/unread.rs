//! A client's output, from when its entry node has it until the socket has taken it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::net::Outbox;
use crate::net::kept::{ClientRoom, KeptBytes, OWN_ROOM, SharedRoom};

pub struct UnreadOutput {
    /// What the socket writes next.
    pub outbox: Outbox,
    room: ClientRoom,
    /// What follows the outbox, and how many bytes that is.
    waiting: VecDeque<KeptBytes>,
    waiting_bytes: usize,
    /// How many bytes of the first of those have gone to the outbox.
    passed: usize,
}

impl UnreadOutput {
    pub fn new(shared: Arc<SharedRoom>) -> Self {
        let room = ClientRoom::new(shared);
        Self { outbox: Outbox::default(), room, waiting: VecDeque::new(), waiting_bytes: 0, passed: 0 }
    }

    pub fn len(&self) -> usize {
        self.outbox.len() + self.waiting_bytes
    }

    pub fn push(&mut self, bytes: Bytes) {
        if bytes.is_empty() {
            return;
        } else if self.waiting.is_empty() && self.outbox.len() + bytes.len() <= OWN_ROOM {
            return self.outbox.push_shared(bytes);
        }
        self.waiting_bytes += bytes.len();
        if self.room.fits(bytes.len()) {
            return self.waiting.push_back(self.room.keep_in_memory(bytes));
        }
        for piece in bytes.chunks(OWN_ROOM) {
            self.waiting.push_back(self.room.keep_on_disk(bytes.slice_ref(piece)));
        }
    }

    pub fn fill_outbox(&mut self) -> io::Result<()> {
        while self.outbox.len() < OWN_ROOM / 2
            && let Some(first) = self.waiting.front()
        {
            let rest = self.room.read(first)?.slice(self.passed..);
            let piece = rest.slice(..rest.len().min(OWN_ROOM));
            self.waiting_bytes -= piece.len();
            self.passed += piece.len();
            if let Some(done) = self.waiting.pop_front_if(|first| first.len() == self.passed) {
                self.room.free(done);
                self.passed = 0;
            }
            self.outbox.push_shared(piece);
        }
        Ok(())
    }

    pub fn discard(&mut self) {
        for kept in std::mem::take(&mut self.waiting) {
            self.room.free(kept);
        }
        self.outbox = Outbox::default();
        self.waiting_bytes = 0;
        self.passed = 0;
    }
}
