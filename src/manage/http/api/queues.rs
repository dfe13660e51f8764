//! Queues.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;

use crate::manage::admin::{Admin, DeletedQueueView, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, declared, done, json, json_response, later};
use crate::manage::http::route::{ApiRoute, delete, get, list, patch, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/queues", queues),
    list("/queues/detailed", queues),
    list("/queues/{vhost}", queues),
    get("/queues/{vhost}/{queue}", |admin, call| call.show(admin.queues().get(call.vhost(), call.queue()))),
    put("/queues/{vhost}/{queue}", declare),
    patch("/queues/{vhost}/{queue}", alter).with_dry_run(dry_run_alter),
    put("/queues/{vhost}/{queue}/pause", |admin, call| set_paused(admin, call, true)),
    put("/queues/{vhost}/{queue}/resume", |admin, call| set_paused(admin, call, false)),
    delete("/queues/{vhost}/{queue}", remove).with_dry_run(dry_run_remove),
    delete("/queues/{vhost}/{queue}/contents", purge)
        .with_dry_run(|admin, call| json(&admin.queues().dry_run_purge(call.vhost(), call.queue())?)),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct DeleteQuery {
    pub if_unused: bool,
    if_empty: bool,
    /// Answer with how many messages the queue had.
    report: bool,
}

fn queues<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.queues().list(call.scope()))
}

fn declare<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    declared(admin.queues().declare(call.vhost(), call.queue(), call.json()?))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AlterQuery {
    /// Answer with what it came to.
    report: bool,
}

fn alter<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let AlterQuery { report } = call.query()?;
    later(async move {
        let altered = admin.queues().alter(call.vhost(), call.queue(), call.json()?).await?;
        Ok(if report { json_response(&altered) } else { StatusCode::NO_CONTENT.into_response() })
    })
}

fn dry_run_alter<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&admin.queues().dry_run_alter(call.vhost(), call.queue(), call.json()?).await?)) })
}

fn set_paused<'a>(admin: &'a Admin, call: &'a ApiCall, is_paused: bool) -> Result<Reply<'a>> {
    done(async move { admin.queues().set_paused(call.vhost(), call.queue(), is_paused).await.map(drop) })
}

fn remove<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let DeleteQuery { if_unused, if_empty, report } = call.query()?;
    later(async move {
        let message_count = admin.queues().delete(call.vhost(), call.queue(), if_unused, if_empty).await?;
        Ok(if report {
            json_response(&DeletedQueueView { message_count })
        } else {
            StatusCode::NO_CONTENT.into_response()
        })
    })
}

fn dry_run_remove<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let DeleteQuery { if_unused, if_empty, .. } = call.query()?;
    json(&admin.queues().dry_run_delete(call.vhost(), call.queue(), if_unused, if_empty)?)
}

fn purge<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    done(async {
        admin.queues().purge(call.vhost(), call.queue()).await?;
        Ok(())
    })
}
