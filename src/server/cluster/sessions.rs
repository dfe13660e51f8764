//! Giving the clients that nodes have attached their connections on this leader's broker.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::auth::Authenticator;
use crate::broker::Broker;
use crate::net::relay::{AttachedSession, host};
use crate::protocol::amqp091::connection::{Connection, PROTOCOL_NAME};
use crate::session::{Session, resubscribe};
use crate::sys::clock::Instant;
use crate::sys::failure::guard;

/// Resumes those of `attached` that had a session, all together, and starts a task for each. This can take long.
pub fn start_sessions(
    attached: Vec<AttachedSession>,
    broker: &Arc<Broker>,
    authenticator: &Arc<Authenticator>,
    tasks: &mut JoinSet<()>,
) {
    let now = Instant::now();
    let mut connections = Vec::new();
    let mut resumed = Vec::new();
    for AttachedSession { attachment, end } in attached {
        let record = attachment.record;
        if record.login.is_none() {
            let connection = Connection::new(broker.clone(), authenticator.clone(), attachment.peer, now);
            connections.push((connection.relayed(end.origin, record.greeted), end));
            continue;
        }
        match Session::resume(
            broker,
            authenticator,
            end.origin,
            (attachment.peer, PROTOCOL_NAME),
            &record,
            &attachment.repeated,
        ) {
            Ok((session, client)) => resumed.push((session, client, record, end)),
            Err(refusal) => end.refuse(refusal),
        }
    }
    resubscribe(resumed.iter_mut().map(|(session, _, record, _)| (session, &*record)).collect());
    for (session, client, record, end) in resumed {
        connections.push((Connection::resumed(session, client, authenticator.clone(), &record, now), end));
    }
    for (connection, end) in connections {
        tasks.spawn(guard(host(connection, broker.clone(), end)));
    }
}
