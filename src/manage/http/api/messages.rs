//! Publishing and getting, and the tools that look at messages and move them.

use std::convert::Infallible;

use axum::Json;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::{Three, Two, exchange};
use crate::manage::admin::{Admin, CheckedMove, Decision, MoveSpec, PublishSpec, Result, Selection};
use crate::manage::http::Routes;
use crate::manage::http::request::{JsonBody, MIB, Query};
use crate::manage::http::response::{classify, done, spawn_blocking};

const MAX_PUBLISH: usize = 20 * MIB;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProgressQuery {
    progress: bool,
}

#[derive(Deserialize)]
struct Resolution {
    decision: Decision,
}

pub fn routes() -> Routes {
    Routes::new()
        .route(
            "/exchanges/{vhost}/{exchange}/publish",
            post(async |admin: Admin, Path((vhost, name)): Two, JsonBody(spec): JsonBody<PublishSpec, MAX_PUBLISH>| {
                admin.publish(&vhost, exchange(&name), spec).await.map(|routed| Json(json!({ "routed": routed })))
            }),
        )
        .route(
            "/queues/{vhost}/{queue}/get",
            post(async |admin: Admin, Path((vhost, name)): Two, JsonBody(spec): JsonBody<_>| {
                admin.get(&vhost, &name, spec).await.map(Json)
            }),
        )
        .route(
            "/queues/{vhost}/{queue}/messages",
            get(async |admin: Admin, Path((vhost, name)): Two, Query(window): Query<_>| {
                admin.peek(&vhost, &name, window).await.map(Json)
            }),
        )
        .route(
            "/queues/{vhost}/{queue}/move",
            post(
                async |admin: Admin,
                       Path((vhost, name)): Two,
                       Query(report): Query<ProgressQuery>,
                       JsonBody(spec): JsonBody<MoveSpec>| {
                    carry_out(admin.plan_move(&vhost, &name, spec)?, report).await
                },
            ),
        )
        .route(
            "/queues/{vhost}/{queue}/redrive",
            post(
                async |admin: Admin,
                       Path((vhost, name)): Two,
                       Query(report): Query<ProgressQuery>,
                       JsonBody(spec): JsonBody<Selection>| {
                    carry_out(admin.plan_redrive(&vhost, &name, spec)?, report).await
                },
            ),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/explain",
            post(async |admin: Admin, Path((vhost, name)): Two, JsonBody(spec): JsonBody<_>| {
                spawn_blocking(move || admin.explain(&vhost, exchange(&name), &spec).map(Json)).await
            }),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/scheduled",
            get(async |admin: Admin, Path((vhost, name)): Two, Query(window): Query<_>| {
                spawn_blocking(move || admin.scheduled(&vhost, exchange(&name), &window).map(Json)).await
            }),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/scheduled/{id}",
            delete(async |admin: Admin, Path((vhost, name, id)): Three| {
                done(admin.cancel_scheduled(&vhost, exchange(&name), &id).await)
            }),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/transactions",
            get(async |admin: Admin, Path((vhost, name)): Two, Query(window): Query<_>| {
                spawn_blocking(move || admin.transactions(&vhost, exchange(&name), &window).map(Json)).await
            }),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/transactions/{id}",
            post(async |admin: Admin, Path((vhost, name, id)): Three, JsonBody(body): JsonBody<Resolution>| {
                done(admin.resolve_transaction(&vhost, exchange(&name), &id, body.decision).await)
            }),
        )
}

/// Answers when the move is over or, on request, with a line of JSON whenever it has got further.
async fn carry_out(plan: CheckedMove, report: ProgressQuery) -> Result<Response> {
    let (progress, moved) = watch::channel(0);
    if !report.progress {
        return Ok(Json(json!({ "moved": plan.run(progress).await? })).into_response());
    }
    let task = crate::sys::failure::spawn(plan.run(progress));
    let lines = stream::unfold(Some((moved, task)), |state| async move {
        let (mut moved, task) = state?;
        let running = moved.changed().await.is_ok();
        let mut line = json!({ "moved": *moved.borrow_and_update(), "done": !running });
        let next = if running {
            Some((moved, task))
        } else {
            if let Err(error) = task.await.ok()? {
                (line["error"], line["reason"]) = (classify(&error).1.into(), error.to_string().into());
            }
            None
        };
        Some((Ok::<_, Infallible>(format!("{line}\n")), next))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)).into_response())
}
