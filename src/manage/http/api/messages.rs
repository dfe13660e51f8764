//! Publishing and getting, and the tools that look at messages and move them.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use crate::manage::admin::{
    Admin, CheckedMove, Error, ErrorView, JsonView, MoveView, ResolutionSpec, Result, ScheduledChoice,
};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{
    Reply, classify, done, json, json_response, later, viewed, with_content_type, with_status,
};
use crate::manage::http::request::MIB;
use crate::manage::http::route::{ApiRoute, delete, get, list, post};
use crate::sys::failure;

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    post("/exchanges/{vhost}/{exchange}/publish", publish).with_body_limit(20 * MIB),
    post("/exchanges/{vhost}/{exchange}/explain", explain).blocking(),
    post("/queues/{vhost}/{queue}/get", take)
        .with_dry_run(|admin, call| viewed(admin.messages().dry_run_get(call.vhost(), call.queue(), call.json()?))),
    get("/queues/{vhost}/{queue}/messages", peek),
    get("/queues/{vhost}/{queue}/unacked", unacked),
    get("/queues/{vhost}/{queue}/dead-letters", dead_letters),
    post("/queues/{vhost}/{queue}/move", move_messages).before_body(check_move_query)
        .with_dry_run(|admin, call| viewed(plan_move(admin, call)?.dry_run())),
    post("/queues/{vhost}/{queue}/redrive", redrive).before_body(check_move_query)
        .with_dry_run(|admin, call| viewed(plan_redrive(admin, call)?.dry_run())),
    list("/exchanges/{vhost}/{exchange}/scheduled", scheduled),
    delete("/exchanges/{vhost}/{exchange}/scheduled", cancel_scheduled).with_dry_run(dry_run_cancel),
    delete("/exchanges/{vhost}/{exchange}/scheduled/{id}", cancel_scheduled).with_dry_run(dry_run_cancel),
    list("/exchanges/{vhost}/{exchange}/transactions", transactions),
    post("/exchanges/{vhost}/{exchange}/transactions/{id}", resolve_transaction).with_dry_run(dry_run_resolve),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct PublishQuery {
    /// Answer with what became of the message, even if a queue refused it. Otherwise the answer is exactly RabbitMQ's.
    details: bool,
}

fn publish<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let PublishQuery { details } = call.query()?;
    later(async move {
        match admin.messages().publish(call.vhost(), call.exchange(), call.json()?).await? {
            outcome if details => Ok(json_response(&outcome)),
            outcome if outcome.refused => Err(Error::invalid("Unable to publish message. Check queue limits.")),
            outcome => Ok(json_response(&json!({ "routed": outcome.routed }))),
        }
    })
}

fn explain<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    json(&admin.messages().explain(call.vhost(), call.exchange(), &call.json()?)?)
}

fn take<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&admin.messages().get(call.vhost(), call.queue(), call.json()?).await?)) })
}

fn peek<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&admin.messages().peek(call.vhost(), call.queue(), call.query()?).await?)) })
}

fn unacked<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&admin.messages().unacked(call.vhost(), call.queue(), call.query()?).await?)) })
}

fn scheduled<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    json(&admin.held_messages().scheduled(call.vhost(), call.exchange(), &call.query()?)?)
}

#[derive(Deserialize)]
struct CountQuery {
    count: Option<u64>,
}

fn dead_letters<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let CountQuery { count } = call.query()?;
    viewed(admin.messages().dead_letters(call.vhost(), call.queue(), count))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HeldMessageQuery {
    /// The one scheduled message to cancel, where the path has no id.
    key: Option<String>,
    /// Answer with what became of the messages, rather than with nothing.
    report: bool,
}

impl HeldMessageQuery {
    fn choice<'a>(&'a self, call: &'a ApiCall) -> Result<ScheduledChoice<'a>> {
        match (call.optional("id"), &self.key) {
            (Some(id), None) => Ok(ScheduledChoice::MessageId(id)),
            (None, Some(key)) => Ok(ScheduledChoice::Key(key)),
            _ => Err(Error::invalid("expected either a message id in the path, or ?key=")),
        }
    }
}

fn reported<'a>(report: bool, operation: impl Future<Output = Result<impl JsonView>> + Send + 'a) -> Result<Reply<'a>> {
    if report { viewed(operation) } else { done(async { operation.await.map(drop) }) }
}

fn cancel_scheduled<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let query: HeldMessageQuery = call.query()?;
    reported(query.report, async move {
        admin.held_messages().cancel_scheduled(call.vhost(), call.exchange(), query.choice(call)?).await
    })
}

fn dry_run_cancel<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let query: HeldMessageQuery = call.query()?;
    json(&admin.held_messages().dry_run_cancel(call.vhost(), call.exchange(), query.choice(call)?)?)
}

fn transactions<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    json(&admin.held_messages().transactions(call.vhost(), call.exchange(), &call.query()?)?)
}

fn resolve_transaction<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let ResolutionSpec { decision } = call.json()?;
    let HeldMessageQuery { report, .. } = call.query()?;
    reported(
        report,
        admin.held_messages().resolve_transaction(call.vhost(), call.exchange(), call.part("id"), decision),
    )
}

fn dry_run_resolve<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let ResolutionSpec { decision } = call.json()?;
    json(&admin.held_messages().dry_run_resolve(call.vhost(), call.exchange(), call.part("id"), decision)?)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MoveQuery {
    /// Answer with a line of JSON whenever the move has got further.
    progress: bool,
}

fn check_move_query(_: &Admin, call: &ApiCall) -> Result<()> {
    call.query::<MoveQuery>()?;
    Ok(())
}

fn plan_move(admin: &Admin, call: &ApiCall) -> Result<CheckedMove> {
    admin.messages().plan_move(call.vhost(), call.queue(), call.json()?)
}

fn plan_redrive(admin: &Admin, call: &ApiCall) -> Result<CheckedMove> {
    admin.messages().plan_redrive(call.vhost(), call.queue(), call.json()?)
}

fn move_messages<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    run_move(plan_move(admin, call)?, call.query()?)
}

fn redrive<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    run_move(plan_redrive(admin, call)?, call.query()?)
}

/// A move that stops early is an error that also says what was done.
fn conclude((view, result): (MoveView, Result<()>)) -> (StatusCode, MoveView) {
    let Err(error) = result else { return (StatusCode::OK, view) };
    let (status, kind) = classify(&error);
    (status, MoveView { failure: Some(ErrorView { error: kind.into(), reason: error.to_string() }), ..view })
}

fn run_move(plan: CheckedMove, query: MoveQuery) -> Result<Reply<'static>> {
    let (progress, moved) = watch::channel(0);
    let moving = plan.run(progress);
    if !query.progress {
        return later(async {
            let (status, view) = conclude(moving.await);
            Ok(with_status(status, json_response(&view)))
        });
    }
    let lines = stream::unfold(Some((moved, failure::spawn(moving))), async |state| {
        let (mut moved, task) = state?;
        if moved.changed().await.is_ok() {
            let view = MoveView { moved: *moved.borrow_and_update(), done: Some(false), ..MoveView::default() };
            return Some((line(&view), Some((moved, task))));
        }
        let (_, view) = conclude(task.await.ok()?);
        Some((line(&MoveView { done: Some(true), ..view }), None))
    });
    Ok(Reply::Ready(with_content_type("application/x-ndjson", Body::from_stream(lines))))
}

fn line(view: &dyn JsonView) -> Result<Vec<u8>, Infallible> {
    let mut text = Vec::new();
    view.write_json(&mut text);
    text.push(b'\n');
    Ok(text)
}
