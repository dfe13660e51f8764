//! Publishing, getting and peeking at messages, and explaining where one would go.

use super::caller::vhost_missing;
use super::message_views::{ExplainSpec, GetSpec, MessageView, MessageWindow, PublishSpec, RouteView, StepView};
use super::operator_session::{OperatorSession, PublishAnswer};
use super::{Admin, Error, PublishOutcomeView, Result};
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
    /// Publishes a message, and says what became of it. A persistent one is synced by then.
    pub async fn publish(self, vhost: &str, exchange: &str, spec: PublishSpec) -> Result<PublishOutcomeView> {
        let (vhost, authorizer) = self.admin.enter(vhost).map_err(vhost_missing)?;
        let hosted = vhost.exchange(exchange).map_err(|_| Error::Missing("exchange_not_found".into()))?;
        let message = spec.route.message(exchange, &spec.body()?)?;
        let mut session = OperatorSession::open(self.admin.broker(), authorizer)?;
        let mut answer = PublishAnswer::default();
        session.publish(&message, &mut answer).await?;
        self.admin.sync().await?;
        session.collect_confirm(&mut answer);
        let outcome = PublishOutcomeView::new(answer.report, &message, &hosted);
        Ok(PublishOutcomeView { routed: !answer.is_returned, refused: answer.is_refused, ..outcome })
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
        self.admin.audit_read("read messages", &[("vhost", &vhost.name), ("queue", &queue.name)]);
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

    /// What a publish would do, and why. It takes read or write permission for the exchange.
    pub fn explain(self, vhost: &str, exchange: &str, spec: &ExplainSpec) -> Result<RouteView> {
        let usable = |permission| self.admin.usable_exchange(vhost, exchange, permission);
        let (vhost, hosted) = usable(Permission::Write).or_else(|error| match error.terse() {
            Error::Undecided => Err(error),
            _ => usable(Permission::Read),
        })?;
        let message = crate::auth::check_properties(spec.route.message(exchange, &[])?)?;
        // Even the smallest body does not fit in a queue that is at its limit of bytes.
        let size = spec.payload_bytes.unwrap_or(1);
        self.admin.broker().check_size(size)?;
        let explanation = vhost.explain_with_size(&message, size)?;
        let outcome = PublishOutcomeView::new(explanation.report, &message, &hosted);
        let kept = outcome.queues.iter().filter(|queue| queue.outcome.is_kept() && !hosted.internal);
        Ok(RouteView {
            queues: kept.map(|queue| queue.name.clone()).collect(),
            steps: explanation.steps.into_iter().map(StepView::from).collect(),
            internal: hosted.internal,
            outcome,
        })
    }
}
