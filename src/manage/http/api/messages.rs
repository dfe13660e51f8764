//! Publishing and getting, and the tools that look at messages and move them.

use std::convert::Infallible;

use axum::body::Body;
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use crate::manage::admin::{Admin, CheckedMove, Error, ErrorView, JsonView, MoveProgressView, ResolutionSpec, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, classify, done, json, json_response, later, with_content_type};
use crate::manage::http::request::MIB;
use crate::manage::http::route::{ApiRoute, delete, get, list, post};
use crate::sys::failure;

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    post("/exchanges/{vhost}/{exchange}/publish", publish).with_body_limit(20 * MIB),
    post("/exchanges/{vhost}/{exchange}/explain", explain).blocking(),
    post("/queues/{vhost}/{queue}/get", take),
    get("/queues/{vhost}/{queue}/messages", peek),
    get("/queues/{vhost}/{queue}/unacked", unacked),
    post("/queues/{vhost}/{queue}/move", move_messages).before_body(check_move_query),
    post("/queues/{vhost}/{queue}/redrive", redrive).before_body(check_move_query),
    list("/exchanges/{vhost}/{exchange}/scheduled", scheduled),
    delete("/exchanges/{vhost}/{exchange}/scheduled/{id}", cancel_scheduled),
    list("/exchanges/{vhost}/{exchange}/transactions", transactions),
    post("/exchanges/{vhost}/{exchange}/transactions/{id}", resolve_transaction),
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

fn cancel_scheduled<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    done(admin.held_messages().cancel_scheduled(call.vhost(), call.exchange(), call.part("id")))
}

fn transactions<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    json(&admin.held_messages().transactions(call.vhost(), call.exchange(), &call.query()?)?)
}

fn resolve_transaction<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let ResolutionSpec { decision } = call.json()?;
    done(admin.held_messages().resolve_transaction(call.vhost(), call.exchange(), call.part("id"), decision))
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

fn move_messages<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    run_move(admin.messages().plan_move(call.vhost(), call.queue(), call.json()?)?, call.query()?)
}

fn redrive<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    run_move(admin.messages().plan_redrive(call.vhost(), call.queue(), call.json()?)?, call.query()?)
}

fn run_move(plan: CheckedMove, query: MoveQuery) -> Result<Reply<'static>> {
    let (progress, moved) = watch::channel(0);
    let moving = plan.run(progress);
    if !query.progress {
        return later(async { Ok(json_response(&json!({ "moved": moving.await? }))) });
    }
    let lines = stream::unfold(Some((moved, failure::spawn(moving))), async |state| {
        let (mut moved, task) = state?;
        let done = moved.changed().await.is_err();
        let mut view = MoveProgressView { moved: *moved.borrow_and_update(), done, failure: None };
        if !done {
            return Some((line(&view), Some((moved, task))));
        }
        if let Err(error) = task.await.ok()? {
            view.failure = Some(ErrorView { error: classify(&error).1.into(), reason: error.to_string() });
        }
        Some((line(&view), None))
    });
    Ok(Reply::Ready(with_content_type("application/x-ndjson", Body::from_stream(lines))))
}

fn line(view: &dyn JsonView) -> Result<Vec<u8>, Infallible> {
    let mut text = Vec::new();
    view.write_json(&mut text);
    text.push(b'\n');
    Ok(text)
}
