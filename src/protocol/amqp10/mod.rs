//! AMQP 1.0, as RabbitMQ speaks it, and with what JMS clients need besides.
//!
//! All of a connection's sessions share one session of the broker. An *incoming* link brings messages to the broker,
//! and an *outgoing* one takes them to the client. While the broker works on an attach, a detach, an end or a
//! management request, the client's next frame waits, so each frame finds what the earlier ones have made.
//!
//! | Files | Job |
//! |---|---|
//! | `codec`, `convert`, `address`, `error` | Frames, messages, addresses and errors |
//! | `handshake` | The protocol headers, SASL and `open` |
//! | `connection`, `session` | Which frame and which reply goes where; sessions and their windows |
//! | `attach`, `detach` | Beginning and ending links |
//! | `incoming`, `publishing`, `watch` | Transfers from the client, their outcomes, and the queues that they go to |
//! | `outgoing`, `transmit`, `settling` | Credit, transfers to the client, and its dispositions |
//! | `transactions`, `management` | The coordinator, and the node at `/management` |
//! | `calls` | What only this protocol asks of the broker |

mod address;
mod attach;
mod calls;
pub mod codec;
mod connection;
mod convert;
mod detach;
mod error;
mod handshake;
mod incoming;
mod management;
mod outgoing;
mod publishing;
mod session;
mod settling;
mod transactions;
mod transmit;
mod watch;

pub use calls::{Amqp10Call, Amqp10Reply};
use connection::Amqp10Connection;
use error::ErrorCondition;
use handshake::Amqp10Handshake;

use super::front_end::{ClientLoss, ClientOrigin, FrontEnd, FrontEndContext, FrontEndEvent, InputUse};
use crate::sys::clock::Instant;

pub struct Amqp10FrontEnd(Amqp10Phase);

enum Amqp10Phase {
    Handshake(Box<Amqp10Handshake>),
    Open(Box<Amqp10Connection>),
}

impl FrontEnd for Amqp10FrontEnd {
    fn new(origin: &ClientOrigin<'_>) -> Self {
        Self(Amqp10Phase::Handshake(Amqp10Handshake::new(origin).into()))
    }

    #[inline]
    fn input(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse {
        match &mut self.0 {
            Amqp10Phase::Handshake(handshake) => handshake.input(bytes, context),
            Amqp10Phase::Open(connection) => connection.input(bytes, context),
        }
    }

    #[inline]
    fn wants_input(&self) -> bool {
        match &self.0 {
            Amqp10Phase::Handshake(handshake) => handshake.wants_input(),
            Amqp10Phase::Open(connection) => connection.wants_input(),
        }
    }

    #[inline]
    fn event(&mut self, event: FrontEndEvent<'_>, context: &mut FrontEndContext) {
        match &mut self.0 {
            Amqp10Phase::Handshake(handshake) => {
                if let Some(terms) = handshake.event(event, context) {
                    self.0 = Amqp10Phase::Open(Amqp10Connection::new(terms).into());
                }
            }
            Amqp10Phase::Open(connection) => connection.event(event, context),
        }
    }

    fn advance(&mut self, context: &mut FrontEndContext) {
        if let Amqp10Phase::Open(connection) = &mut self.0 {
            connection.advance(context);
        }
    }

    fn awaits_room(&self) -> bool {
        matches!(&self.0, Amqp10Phase::Open(connection) if connection.has_waiting_browsers())
    }

    fn deadline(&self) -> Option<Instant> {
        if let Amqp10Phase::Open(connection) = &self.0 { connection.deadline() } else { None }
    }

    fn lose_client(&mut self, loss: ClientLoss, context: &mut FrontEndContext) {
        if let (Amqp10Phase::Open(connection), ClientLoss::Silent) = (&mut self.0, loss) {
            let text = "no frame received from client within idle timeout threshold";
            connection.close(Some(ErrorCondition::ResourceLimitExceeded.because(text)), context);
        }
    }
}
