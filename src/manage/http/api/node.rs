//! The overview, the nodes, and the control of this node and its cluster.

use axum::body::Body;
use axum::response::Response;
use serde_json::json;

use crate::manage::admin::{Admin, NodeAdmin, RABBITMQ_VERSION, Result, SettingSpec};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, done, json, json_response, later, no_content, with_content_type};
use crate::manage::http::route::{ApiRoute, constant, delete, get, list, node_get, node_post, node_put, post, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    constant("/version", |_| RABBITMQ_VERSION.into()),
    constant("/auth", |config| json!({ "oauth_enabled": config.console_oauth_client_id.is_some() })),
    list("/audit", |admin, call| call.show_list(admin.audit_records())),
    get("/overview", |admin, call| call.show(admin.overview())).blocking(),
    list("/nodes", |admin, call| call.show_list(admin.nodes())),
    get("/nodes/{node}", |admin, call| call.show(admin.node(call.part("node")))),
    get("/nodes/{node}/memory", |admin, call| call.show(admin.memory().in_bytes(call.part("node")))),
    get("/nodes/{node}/memory/relative", |admin, call| call.show(admin.memory().in_percent(call.part("node")))),
    list("/feature-flags", |admin, call| call.show_list(Ok(admin.feature_flags()))),
    put("/feature-flags/{name}/enable", enable_feature_flag).without_body(),
    get("/deprecated-features", empty_list),
    get("/deprecated-features/used", empty_list),
    get("/extensions", empty_list),
    // Queues have no leaders of their own, so they are always in balance.
    post("/rebalance/queues", |admin, _| no_content(admin.require_administrator())).without_body(),

    get("/node/backup", |admin, _| later(backup(admin))),
    put("/node/memory-high-watermark", |admin, call| no_content(admin.set_memory_limit(&call.json()?))),
    put("/node/settings/{name}", adjust_setting),
    put("/node/alarms/{resource}", |admin, call| force_alarm(admin, call, true)).without_body(),
    delete("/node/alarms/{resource}", |admin, call| force_alarm(admin, call, false)),

    node_get("/node/status", |node, _| json(&node.status()?)),
    node_post("/node/stop_app", |node, _| done(node.stop_app())).without_body(),
    node_post("/node/start_app", |node, _| done(node.start_app())).without_body(),
    node_post("/node/drain", |node, _| done(node.drain())).without_body(),
    node_post("/node/revive", |node, _| done(node.revive())).without_body(),
    node_post("/node/reset", |node, _| done(node.reset())).without_body(),
    node_post("/node/stop", |node, _| no_content(node.stop())).without_body(),
    node_put("/node/disk-free-limit", |node, call| no_content(node.set_disk_free_limit(&call.json()?))),
    node_put("/node/log-level", |node, call| no_content(node.set_log_level(&call.json::<SettingSpec>()?.value))),
    node_get("/node/cluster", |node, _| later(async { Ok(json_response(&node.cluster().await?)) })),
    node_post("/node/cluster", change_cluster),
];

fn enable_feature_flag<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    no_content(admin.enable_feature_flag(call.name()))
}

fn empty_list<'a>(_: &'a Admin, _: &'a ApiCall) -> Result<Reply<'a>> {
    json(&json!([]))
}

async fn backup(admin: &Admin) -> Result<Response> {
    let (size, chunks) = admin.backup().await?;
    let mut response = with_content_type("application/octet-stream", Body::from_stream(chunks));
    response.headers_mut().insert("x-estimated-length", size.into());
    Ok(response)
}

fn adjust_setting<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let SettingSpec { value } = call.json()?;
    no_content(admin.adjust_setting(call.name(), &value))
}

fn force_alarm(admin: &Admin, call: &ApiCall, forced: bool) -> Result<Reply<'static>> {
    no_content(admin.force_alarm(call.part("resource"), forced))
}

fn change_cluster<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&node.change_cluster(call.json()?).await?)) })
}
