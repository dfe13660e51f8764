//! Driving a front end against a real broker, without a socket.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::{assert_nothing_is_held, new_broker};
use crate::auth::Authenticator;
use crate::broker::{Broker, Peer};
use crate::net::{Protocol, SharedRoom};
use crate::protocol::front_end::{ClientOrigin, FrontEnd, FrontEndConnection, LocalSession};
use crate::sys::clock::Instant;
use crate::sys::sync::Mutex;

static BROKER: LazyLock<Mutex<Arc<Broker>>> = LazyLock::new(|| Mutex::new(new_broker()));

/// Sends `bytes` in parts, and then hangs up. Returns all that the client was sent. It panics unless the connection
/// then ends, and leaves nothing behind.
pub fn front_end<F: FrontEnd>(bytes: &[u8]) -> Vec<u8> {
    let broker = BROKER.lock();
    let address = ([127, 0, 0, 1], 1).into();
    let peer = Peer::new(address, address);
    let authenticator = Authenticator::internal(broker.config.clone(), broker.audit.clone());
    let session = LocalSession::new(broker.clone(), authenticator, peer.clone());
    let origin = ClientOrigin { config: &broker.config, peer: &peer, is_websocket: false };
    let room = SharedRoom::new(broker.store().disk().clone(), 1 << 20);
    let mut connection = FrontEndConnection::<F, _>::new(&origin, session, room, Instant::now());

    let mut parts = bytes.chunks(1 << (bytes.len() % 12));
    let mut unused = Vec::new();
    let mut output = Vec::new();
    let began = Instant::now();
    let mut has_hung_up = false;
    loop {
        let now = Instant::now();
        assert!(now - began < Duration::from_secs(20), "the connection is stuck");
        connection.begin_round(now);
        let has_read = connection.wants_input();
        if has_read {
            connection.take_interruption();
            unused.extend_from_slice(parts.next().unwrap_or_default());
            has_hung_up |= unused.is_empty() && connection.end_input();
            unused.drain(..connection.input(&unused, now));
        }
        connection.advance(now);
        let written = connection.outbox().take().concat();
        connection.sent(written.len());
        if connection.is_finished(now) {
            output.extend(written);
            break;
        } else if (has_hung_up || !has_read) && !connection.has_more_to_do(!written.is_empty()) {
            std::thread::sleep(Duration::from_micros(50));
        }
        output.extend(written);
    }
    drop(connection);
    assert_nothing_is_held(&broker);
    output
}
