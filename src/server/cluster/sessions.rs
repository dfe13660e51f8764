//! Giving the clients that nodes have attached their connections on this leader's broker.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::auth::Authenticator;
use crate::broker::Broker;
use crate::net::relay::{AttachedSession, Attachment, RelayedInput, host};
use crate::protocol::amqp091::connection::Connection;
use crate::protocol::front_end::HostedSession;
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
    let mut resumed = Vec::new();
    let mut fresh = Vec::new();
    for AttachedSession { attachment, end } in attached {
        let Attachment { peer, input, record, repeated, .. } = attachment;
        if record.login.is_none() {
            fresh.push((input, peer, record.greeted, end));
            continue;
        }
        match Session::resume(broker, authenticator, end.origin, peer, &record, &repeated) {
            Ok((session, client)) => resumed.push((input, session, client, record, end)),
            Err(refusal) => end.refuse(refusal),
        }
    }
    resubscribe(resumed.iter_mut().map(|(_, session, _, record, _)| (session, &*record)).collect());
    for (input, peer, greeted, end) in fresh {
        let (broker, authenticator) = (broker.clone(), authenticator.clone());
        match input {
            RelayedInput::Amqp091 => {
                let connection = Connection::new(broker.clone(), authenticator, peer, now).relayed(end.origin, greeted);
                tasks.spawn(guard(host(connection, broker, end)))
            }
            RelayedInput::Requests => {
                let session = HostedSession::new(broker.clone(), authenticator, peer, end.origin, greeted);
                tasks.spawn(guard(host(session, broker, end)))
            }
        };
    }
    for (input, session, client, record, end) in resumed {
        let (broker, authenticator) = (broker.clone(), authenticator.clone());
        match input {
            RelayedInput::Amqp091 => {
                tasks.spawn(guard(host(Connection::resumed(session, client, authenticator, &record, now), broker, end)))
            }
            RelayedInput::Requests => {
                tasks.spawn(guard(host(HostedSession::resumed(session, client, authenticator), broker, end)))
            }
        };
    }
}
