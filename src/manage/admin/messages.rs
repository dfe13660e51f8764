//! Publishing, getting and peeking at messages, and explaining where one would go.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::caller::vhost_missing;
use super::message_views::{
    Encoding, GetSpec, MessageView, MessageWindow, PublishSpec, RouteSpec, RouteView, StepView,
};
use super::operator_session::{OperatorSession, PublishAnswer};
use super::{Admin, Error, Result};
use crate::broker::access::Permission;
use crate::selector::Filter;

/// The filter for an operator's search. A blank one is none.
pub(super) fn filter(selector: Option<&str>) -> Result<Option<Filter>> {
    Ok(selector.filter(|text| !text.trim().is_empty()).map(Filter::from_search).transpose()?)
}

#[derive(Clone, Copy)]
pub struct MessageAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl MessageAdmin<'_> {
    /// Publishes a message, and says whether it was routed. A persistent one is synced by then.
    pub async fn publish(self, vhost: &str, exchange: &str, spec: PublishSpec) -> Result<bool> {
        let (vhost, authorizer) = self.admin.enter(vhost).map_err(vhost_missing)?;
        vhost.exchange(exchange).map_err(|_| Error::Missing("exchange_not_found".into()))?;
        let body = match spec.payload_encoding {
            Encoding::String => spec.payload.into_bytes(),
            Encoding::Base64 => {
                BASE64_STANDARD.decode(spec.payload).map_err(|fault| Error::Invalid(format!("not_base64: {fault}")))?
            }
        };
        let message = spec.route.message(exchange, &body)?;
        let mut session = OperatorSession::open(self.admin.broker(), authorizer)?;
        let mut answer = PublishAnswer::default();
        session.publish(&message, &mut answer).await?;
        self.admin.sync().await?;
        session.collect_confirm(&mut answer);
        if answer.is_refused {
            return Err(Error::invalid("Unable to publish message. Check queue limits."));
        }
        Ok(!answer.is_returned)
    }

    /// Takes messages as `basic.get` would, and settles them together.
    pub async fn get(self, vhost: &str, queue: &str, spec: GetSpec) -> Result<Vec<MessageView>> {
        // The API has answers of its own for a queue that is missing or forbidden.
        self.admin.usable_queue(vhost, queue, Permission::Read).map_err(|error| error.or_missing("queue_not_found"))?;
        let (_, authorizer) = self.admin.enter(vhost)?;
        let views = OperatorSession::open(self.admin.broker(), authorizer)?.get(queue, spec).await?;
        self.admin.sync().await?;
        Ok(views)
    }

    /// Reads ready messages, and leaves the queue as it was.
    pub async fn peek(self, vhost: &str, queue: &str, window: MessageWindow) -> Result<Vec<MessageView>> {
        let (vhost, queue) = self.admin.usable_queue(vhost, queue, Permission::Read)?;
        let found = vhost
            .peek(&queue, filter(window.filter.as_deref())?.as_ref(), window.offset as u64, window.count())
            .await?;
        let total = queue.inspect(|queue| queue.ready.count);
        let views = found.iter().enumerate().map(|(index, each)| MessageView {
            redelivered: each.redelivered,
            enqueued_at: Some(vhost.services.clock.to_wall(each.enqueued_at)),
            ..window.view(&each.message, index, total)
        });
        Ok(views.collect())
    }

    /// How many ready messages a selector accepts, counted no further than `limit`.
    pub async fn count_matches(self, vhost: &str, queue: &str, selector: &str, limit: u64) -> Result<u64> {
        let (vhost, queue) = self.admin.usable_queue(vhost, queue, Permission::Read)?;
        Ok(vhost.count_matches(&queue, filter(Some(selector))?.as_ref(), limit).await?)
    }

    /// Where a message would go, and why. It takes read or write permission for the exchange.
    pub fn explain(self, vhost: &str, exchange: &str, spec: &RouteSpec) -> Result<RouteView> {
        let usable = |permission| self.admin.usable_exchange(vhost, exchange, permission);
        let (vhost, _) = usable(Permission::Write).or_else(|_| usable(Permission::Read))?;
        let explanation = vhost.explain(&crate::auth::mark_copies(spec.message(exchange, &[])?)?)?;
        let steps = explanation.steps.into_iter().map(StepView::from).collect();
        Ok(RouteView { queues: explanation.queues.into_iter().collect(), steps })
    }
}
