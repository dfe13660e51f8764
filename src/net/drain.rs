//! Taking a node out of service: it admits no clients, and closes those that it has one after another.
//!
//! The code that serves a client takes a [`DrainTicket`], and holds it until the socket is closed. It closes the client
//! when [`DrainTicket::turn`] completes.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot, watch};

use crate::broker::{Broker, CloseReason, Peer};
use crate::sys::clock::{Instant, sleep, sleep_until};
use crate::sys::sync::Mutex;

/// The closes are spread over this time, so that the other nodes do not get all the clients at once.
const SPREAD: Duration = Duration::from_secs(5);
/// A few clients are closed sooner.
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
const HANDSHAKE_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// RabbitMQ's words.
const CLOSE_TEXT: &str = "Node was put into maintenance mode";

#[derive(Default)]
pub struct Drain {
    /// It changes only while `tickets` is locked, so a drain misses no client.
    is_draining: watch::Sender<bool>,
    tickets: Mutex<DrainTickets>,
    last_ticket_dropped: Notify,
}

#[derive(Default)]
struct DrainTickets {
    issued: u64,
    held: usize,
    /// The clients whose turn has not come, oldest first.
    waiting: BTreeMap<u64, oneshot::Sender<()>>,
}

/// One client's place in the order of closing.
pub struct DrainTicket {
    drain: Arc<Drain>,
    number: u64,
    /// `None` once the turn has come.
    turn: Option<oneshot::Receiver<()>>,
}

impl Drain {
    pub fn is_draining(&self) -> bool {
        *self.is_draining.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_draining.subscribe()
    }

    /// Begins or ends the refusal of new clients.
    pub fn set_draining(&self, is_draining: bool) {
        let _tickets = self.tickets.lock();
        self.is_draining.send_replace(is_draining);
    }

    /// `None` if the client is to be refused.
    pub fn admit(self: &Arc<Self>) -> Option<DrainTicket> {
        let mut tickets = self.tickets.lock();
        if self.is_draining() {
            return None;
        }
        let (sender, turn) = oneshot::channel();
        let number = tickets.issued;
        tickets.issued += 1;
        tickets.held += 1;
        tickets.waiting.insert(number, sender);
        Some(DrainTicket { drain: self.clone(), number, turn: Some(turn) })
    }

    /// Gives each client its turn, and waits until all have gone. Returns false if the drain is ended first.
    pub async fn close_clients(&self) -> bool {
        let mut is_draining = self.subscribe();
        let close_all = async {
            self.give_turns().await;
            self.all_gone().await;
        };
        tokio::select! {
            biased;
            _ = is_draining.wait_for(|is_draining| !is_draining) => false,
            () = close_all => true,
        }
    }

    async fn give_turns(&self) {
        let count = u32::try_from(self.tickets.lock().waiting.len()).unwrap_or(u32::MAX);
        let interval = LONGEST_INTERVAL.min(SPREAD / count.max(1));
        let began = Instant::now();
        for position in 0..count {
            sleep_until(began + interval * position).await;
            let Some((_, turn)) = self.tickets.lock().waiting.pop_first() else { return };
            turn.send(()).ok();
        }
    }

    async fn all_gone(&self) {
        loop {
            let mut dropped = pin!(self.last_ticket_dropped.notified());
            dropped.as_mut().enable();
            if self.tickets.lock().held == 0 {
                return;
            }
            dropped.await;
        }
    }
}

impl DrainTicket {
    /// Completes when this client is to be closed. It can be cancelled, and called again.
    pub async fn turn(&mut self) -> CloseReason {
        if let Some(turn) = &mut self.turn {
            turn.await.ok();
            self.turn = None;
        }
        CloseReason::ByOperator(CLOSE_TEXT.into())
    }

    /// For a client that `broker` serves on this node: has the broker close it when its turn comes. Never completes.
    pub async fn close_in_turn(&mut self, broker: &Broker, peer: &Peer) {
        let reason = self.turn().await;
        // The broker lists a client only once it has shaken hands.
        let close = async {
            loop {
                match broker.clients.find_by_socket(peer) {
                    Some(client) => return client.close(reason),
                    None => sleep(HANDSHAKE_POLL_INTERVAL).await,
                }
            }
        };
        Box::pin(close).await;
        std::future::pending().await
    }
}

impl Drop for DrainTicket {
    fn drop(&mut self) {
        let mut tickets = self.drain.tickets.lock();
        tickets.waiting.remove(&self.number);
        tickets.held -= 1;
        if tickets.held == 0 {
            self.drain.last_ticket_dropped.notify_waiters();
        }
    }
}
