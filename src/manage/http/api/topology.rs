//! Queues, exchanges and bindings.

use axum::Json;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{delete, get};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::{Scope, Two, exchange, scope};
use crate::manage::admin::{Admin, BindingEnd, BindingSpec, Error, Result};
use crate::manage::http::Routes;
use crate::manage::http::request::{JsonBody, Query};
use crate::manage::http::response::{Show, done};
use crate::resource::ResourceKind;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Conditions {
    if_unused: bool,
    if_empty: bool,
    /// Answer with how many messages the queue had.
    report: bool,
}

/// The path of the bindings between two things, or of one of them.
#[derive(Deserialize)]
struct Between {
    vhost: String,
    source: String,
    kind: String,
    destination: String,
    #[serde(default)]
    key: String,
}

impl Between {
    fn source(&self) -> &str {
        exchange(&self.source)
    }

    fn destination(&self) -> Result<BindingEnd<'_>> {
        match self.kind.as_str() {
            "q" => Ok((ResourceKind::Queue, &self.destination)),
            "e" => Ok((ResourceKind::Exchange, exchange(&self.destination))),
            _ => Err(Error::NotFound),
        }
    }
}

pub fn routes() -> Routes {
    queues().merge(exchanges()).merge(bindings())
}

fn queues() -> Routes {
    let list = get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.queues(scope(&vhost))).await);
    Routes::new()
        .route("/queues", list.clone())
        .route("/queues/detailed", list.clone())
        .route("/queues/{vhost}", list)
        .route(
            "/queues/{vhost}/{queue}",
            get(async |admin: Admin, show: Show, Path((vhost, name)): Two| show.one(admin.queue(&vhost, &name)))
                .put(async |admin: Admin, Path((vhost, name)): Two, JsonBody(spec): JsonBody<_>| {
                    admin.declare_queue(&vhost, &name, spec).await
                })
                .delete(async |admin: Admin, Path((vhost, name)): Two, Query(only): Query<Conditions>| {
                    admin.delete_queue(&vhost, &name, only.if_unused, only.if_empty).await.map(|count| {
                        match only.report {
                            true => Json(json!({ "message_count": count })).into_response(),
                            false => StatusCode::NO_CONTENT.into_response(),
                        }
                    })
                }),
        )
        .route(
            "/queues/{vhost}/{queue}/contents",
            delete(async |admin: Admin, Path((vhost, name)): Two| done(admin.purge_queue(&vhost, &name).await)),
        )
}

fn exchanges() -> Routes {
    let list =
        get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.exchanges(scope(&vhost))).await);
    Routes::new().route("/exchanges", list.clone()).route("/exchanges/{vhost}", list).route(
        "/exchanges/{vhost}/{exchange}",
        get(async |admin: Admin, show: Show, Path((vhost, name)): Two| {
            show.one(admin.exchange(&vhost, exchange(&name)))
        })
        .put(async |admin: Admin, Path((vhost, name)): Two, JsonBody(spec): JsonBody<_>| {
            admin.declare_exchange(&vhost, exchange(&name), spec).await
        })
        .delete(async |admin: Admin, Path((vhost, name)): Two, Query(only): Query<Conditions>| {
            done(admin.delete_exchange(&vhost, exchange(&name), only.if_unused).await)
        }),
    )
}

fn bindings() -> Routes {
    let list =
        get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.bindings(scope(&vhost))).await);
    Routes::new()
        .route("/bindings", list.clone())
        .route("/bindings/{vhost}", list)
        .route(
            "/queues/{vhost}/{queue}/bindings",
            get(async |admin: Admin, show: Show, Path((vhost, name)): Two| {
                show.list(move || admin.bindings_between(&vhost, None, Some((ResourceKind::Queue, &name)))).await
            }),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/bindings/source",
            get(async |admin: Admin, show: Show, Path((vhost, name)): Two| {
                show.list(move || admin.bindings_between(&vhost, Some(exchange(&name)), None)).await
            }),
        )
        .route(
            "/exchanges/{vhost}/{exchange}/bindings/destination",
            get(async |admin: Admin, show: Show, Path((vhost, name)): Two| {
                show.list(move || admin.bindings_between(&vhost, None, Some((ResourceKind::Exchange, exchange(&name)))))
                    .await
            }),
        )
        .route(
            "/bindings/{vhost}/e/{source}/{kind}/{destination}",
            get(async |admin: Admin, show: Show, Path(path): Path<Between>| {
                show.list(move || admin.bindings_between(&path.vhost, Some(path.source()), Some(path.destination()?)))
                    .await
            })
            .post(bind),
        )
        .route(
            "/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}",
            get(async |admin: Admin, show: Show, Path(path): Path<Between>| {
                show.one(path.destination().and_then(|to| admin.binding(&path.vhost, path.source(), to, &path.key)))
            })
            .delete(async |admin: Admin, Path(path): Path<Between>| {
                done(admin.unbind(&path.vhost, path.source(), path.destination()?, &path.key).await)
            }),
        )
}

async fn bind(
    admin: Admin,
    Path(path): Path<Between>,
    JsonBody(spec): JsonBody<BindingSpec>,
) -> Result<impl IntoResponse> {
    let key = admin.bind(&path.vhost, path.source(), path.destination()?, spec).await?;
    // Relative to the request, as RabbitMQ gives it: clients take the key from its last segment.
    let location =
        format!("{}/{}", utf8_percent_encode(&path.destination, SEGMENT), utf8_percent_encode(&key, SEGMENT));
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]))
}
