//! Serving AMQP 0-9-1 on a stream: from a broker on this node, or by relay to the leader's.

use std::sync::Arc;

use super::Connection;
use crate::broker::{Broker, CloseReason, Peer};
use crate::net::{self, ClientHandler, ClientStream, RelayFraming};
use crate::protocol::amqp091::codec::ProtocolError;
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind};
use crate::protocol::amqp091::codec::method::{self, ConnectionClose, ConnectionCloseOk};

impl ClientHandler for Broker {
    fn serve(self: Arc<Self>, stream: impl ClientStream, peer: Peer) -> impl Future<Output = ()> + Send {
        net::serve(stream, |now| Connection::new(self, peer, now))
    }

    fn close_clients(&self) {
        self.clients.close_all(&CloseReason::Shutdown);
    }
}

/// Carries a client's bytes to and from the leader, until `interrupted` gives a reason to close the client.
pub async fn relay(
    client: impl ClientStream,
    leader: impl ClientStream,
    interrupted: impl Future<Output = CloseReason>,
) {
    net::relay::<Connection>(client, leader, interrupted).await;
}

impl RelayFraming for Connection {
    fn whole_frames(bytes: &[u8]) -> (usize, bool) {
        let mut length = 0;
        let mut closes = false;
        while let Some(frame) = Frame::parse(&bytes[length..], u32::MAX as usize).transpose() {
            // The one thing that a broker sends outside a frame is its protocol header, before it hangs up.
            let Ok(frame) = frame else { return (bytes.len(), true) };
            closes |= frame.kind == FrameKind::Method
                && frame.channel == 0
                && [ConnectionClose::ID, ConnectionCloseOk::ID].contains(&method::id_of(frame.payload));
            length += frame.size();
        }
        (length, closes)
    }

    fn write_close(reason: CloseReason, out: &mut Vec<u8>) {
        let error = ProtocolError::from(reason);
        ConnectionClose { code: error.code as u16, text: error.reply_text().as_bytes(), class: 0, method: 0 }
            .write(0, out);
    }

    fn close_answer() -> Vec<u8> {
        let mut answer = Vec::new();
        ConnectionCloseOk {}.write(0, &mut answer);
        answer
    }
}
