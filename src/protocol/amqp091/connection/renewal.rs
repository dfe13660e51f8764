//! `connection.update-secret`, for a client that has logged in with a token.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use crate::auth::{Authenticator, LoginError, Principal, Users};
use crate::broker::Client;
use crate::protocol::amqp091::codec::{ReplyCode, Result};
use crate::session::Session;

pub struct Renewal {
    checked: BoxFuture<'static, Result<Principal, LoginError>>,
    frame_size: usize,
}

impl Renewal {
    /// `None` if the session has no token.
    pub fn begin(
        session: &Session,
        authenticator: &Arc<Authenticator>,
        token: &[u8],
        frame_size: usize,
    ) -> Option<Box<Self>> {
        let current = Some(session.principal().clone()).filter(|principal| principal.expires_at.is_some())?;
        let (authenticator, users, token) =
            (authenticator.clone(), Users::Of(session.broker().clone()), token.to_vec());
        let checked = Box::pin(async move { authenticator.renew(&users, &current, &token).await });
        Some(Box::new(Self { checked, frame_size }))
    }

    /// Returns whether the session has the new token. If not, its mailbox is notified when to call this again.
    pub fn poll(&mut self, session: &mut Session, client: &Client) -> Result<bool> {
        let waker = client.mailbox.clone().into();
        let Poll::Ready(checked) = self.checked.as_mut().poll(&mut Context::from_waker(&waker)) else {
            return Ok(false);
        };
        // It counts as input only now, so that another leader would be sent it again.
        session.note_input(0, self.frame_size);
        let renewed = checked.map_err(|error| error.to_string());
        let renewed = renewed.and_then(|principal| session.renew(principal.into()).map_err(|error| error.to_string()));
        let record = crate::audit::AuditRecord::login(client.actor()).with("mechanism", "update-secret");
        let Err(reason) = renewed else {
            session.broker().audit.record(record);
            return Ok(true);
        };
        tracing::warn!(connection = %client.peer, user = client.negotiated.user, why = &*crate::log::clip(&reason), "new token refused");
        session.broker().audit.record(record.refused(&reason));
        Err(ReplyCode::NotAllowed.because("New secret was refused by one of the backends"))
    }
}
