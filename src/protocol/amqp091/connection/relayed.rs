//! AMQP 0-9-1 in a cluster: what an entry node has to know of it, and the connection that the leader hosts.

use std::sync::Arc;

use super::lifecycle::{Connection, ConnectionPhase};
use super::open::{ConnectionEnd, OpenConnection};
use crate::auth::Authenticator;
use crate::broker::{Client, CloseReason, has_capability};
use crate::message::FieldTable;
use crate::net::Outbox;
use crate::net::relay::{ClientFrame, HostedProtocol, RelayFraming, RelayedInput};
use crate::protocol::amqp091::channel::MethodError;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind, HEARTBEAT, PROTOCOL_HEADER};
use crate::protocol::amqp091::codec::method::{
    ConnectionBlocked, ConnectionClose, ConnectionCloseOk, ConnectionUnblocked,
};
use crate::session::{Checkpoint, Receipt, RecordUpdate, Session, SessionOrigin, SessionRecord};
use crate::sys::clock::Instant;

impl RelayFraming for Connection {
    const INPUT: RelayedInput = RelayedInput::Amqp091;
    const HEARTBEAT: &[u8] = HEARTBEAT;

    #[inline]
    fn next_frame(input: &[u8], is_first: bool, frame_max: usize) -> ClientFrame {
        if is_first {
            let length = PROTOCOL_HEADER.len();
            return if input.len() < length {
                ClientFrame::Incomplete
            } else {
                ClientFrame::Whole { channel: 0, length }
            };
        }
        match Frame::parse(input, frame_max) {
            Ok(Some(frame @ Frame { kind: FrameKind::Heartbeat, channel: 0, .. })) => {
                ClientFrame::Heartbeat { length: frame.size() }
            }
            Ok(Some(frame)) => ClientFrame::Whole { channel: frame.channel, length: frame.size() },
            Ok(None) => ClientFrame::Incomplete,
            Err(_) => ClientFrame::Malformed,
        }
    }

    fn blocked_notice(reason: Option<&str>, properties: &FieldTable) -> Vec<u8> {
        let mut notice = Vec::new();
        match reason {
            _ if !has_capability(properties, "connection.blocked") => {}
            Some(reason) => ConnectionBlocked { reason: reason.as_bytes() }.write(0, &mut notice),
            None => ConnectionUnblocked {}.write(0, &mut notice),
        }
        notice
    }

    fn close_request(reason: CloseReason) -> Vec<u8> {
        let error = ProtocolError::from(reason);
        let mut request = Vec::new();
        ConnectionClose { code: error.code as u16, text: error.reply_text().as_bytes(), class: 0, method: 0 }
            .write(0, &mut request);
        request
    }

    fn close_answer() -> Vec<u8> {
        let mut answer = Vec::new();
        ConnectionCloseOk {}.write(0, &mut answer);
        answer
    }
}

impl Connection {
    /// For a relayed client that has not logged in. An earlier leader has sent it `greeted` of the handshake's replies.
    pub fn relayed(mut self, origin: SessionOrigin, greeted: u8) -> Self {
        if let ConnectionPhase::Handshake(handshake) = &mut self.phase {
            handshake.relay_from(origin, greeted);
        }
        self
    }

    pub fn resumed(
        session: Session,
        client: Arc<Client>,
        authenticator: Arc<Authenticator>,
        record: &SessionRecord,
        now: Instant,
    ) -> Self {
        let mut open = OpenConnection::new(session, client, Some(authenticator), Outbox::default(), now);
        for (&number, channel) in &record.channels {
            open.restore_channel(number, channel.is_released, channel.last_declared.clone());
        }
        Self::from_open(open, now)
    }
}

impl HostedProtocol for Connection {
    fn checkpoint(&mut self) -> Option<Checkpoint> {
        let update = match &mut self.phase {
            ConnectionPhase::Open(open) => return open.checkpoint(),
            ConnectionPhase::Handshake(handshake) => {
                (self.out.own_bytes() > 0).then(|| RecordUpdate::Greeted(handshake.replies()))
            }
            _ => (!std::mem::replace(&mut self.is_end_recorded, true)).then_some(RecordUpdate::Ended),
        };
        let output_awaits_commit = update.is_some() || self.out.own_bytes() > 0;
        Some(Checkpoint { updates: update.into_iter().collect(), output_awaits_commit })
    }

    fn take_receipt(&mut self, receipt: Receipt) {
        if let ConnectionPhase::Open(open) = &mut self.phase {
            open.session.take_receipt(receipt);
        }
    }

    fn note_reading(&mut self) {
        if let ConnectionPhase::Open(open) = &mut self.phase {
            open.note_reading();
        }
    }

    fn has_waiting_input(&self) -> bool {
        matches!(&self.phase, ConnectionPhase::Open(open) if open.has_backlog())
    }

    fn blocked_by(&self) -> Option<&'static str> {
        if let ConnectionPhase::Open(open) = &self.phase { open.blocked_by } else { None }
    }

    fn close(&mut self, reason: CloseReason, now: Instant) {
        match &self.phase {
            ConnectionPhase::Open(open) => open.client.close(reason),
            ConnectionPhase::Handshake(handshake) if handshake.replies() > 0 => {
                self.end(MethodError::from(ProtocolError::from(reason)).into(), now)
            }
            ConnectionPhase::Handshake(_) => self.hang_up(false),
            _ => {}
        }
    }

    fn hang_up(&mut self, is_node_lost: bool) {
        if let ConnectionPhase::Open(open) = &mut self.phase
            && is_node_lost
        {
            open.session.note_entry_node_lost();
        }
        self.end(ConnectionEnd::Gone, Instant::now());
    }
}
