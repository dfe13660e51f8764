//! The standard library's channel, with waits that a simulation can see.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvError, RecvTimeoutError, SendError, TryIter, TryRecvError};
use std::time::Duration;

use super::Host;
use super::scheduler::{Awaited, Signal};
use crate::sys::clock::Instant;

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::channel();
    let shared = Arc::new(0);
    (Sender { sender, notifier: Notifier(shared.clone()) }, Receiver { receiver, shared })
}

/// Wakes the receiver when asked to, and when it is dropped. Only the address of what it holds matters.
#[derive(Clone)]
struct Notifier(Arc<u8>);

impl Notifier {
    fn notify(&self) {
        if let Some(host) = Host::current() {
            host.scheduler().notify(Signal::of(&*self.0));
        }
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.notify();
    }
}

pub struct Sender<T> {
    sender: mpsc::Sender<T>,
    notifier: Notifier,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), notifier: self.notifier.clone() }
    }
}

impl<T> Sender<T> {
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.sender.send(value)?;
        self.notifier.notify();
        Ok(())
    }
}

pub struct Receiver<T> {
    receiver: mpsc::Receiver<T>,
    shared: Arc<u8>,
}

impl<T> Receiver<T> {
    pub fn recv(&self) -> Result<T, RecvError> {
        if_simulated!(host => self.receive_simulated(&host, None).map_err(|_| RecvError));
        self.receiver.recv()
    }

    pub fn recv_timeout(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        if_simulated!(host => self.receive_simulated(&host, Some(Instant::after(limit))));
        self.receiver.recv_timeout(limit)
    }

    pub fn try_iter(&self) -> TryIter<'_, T> {
        self.receiver.try_iter()
    }

    fn receive_simulated(&self, host: &Host, deadline: Option<Instant>) -> Result<T, RecvTimeoutError> {
        loop {
            match self.receiver.try_recv() {
                Ok(value) => return Ok(value),
                Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
                Err(TryRecvError::Empty) if deadline.is_some_and(|deadline| deadline <= host.now()) => {
                    return Err(RecvTimeoutError::Timeout);
                }
                Err(TryRecvError::Empty) => {
                    host.scheduler().wait(Awaited::Signal(Signal::of(&*self.shared)), deadline);
                }
            }
        }
    }
}
