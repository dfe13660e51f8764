//! The overview, nodes, health checks, and the control of this node.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use serde_json::json;

use super::{One, Two};
use crate::manage::admin::{
    Admin, Error, Health, HealthCheck, LoginSpec, NodeAdmin, RABBITMQ_VERSION, Result, SettingSpec,
};
use crate::manage::http::Routes;
use crate::manage::http::request::JsonBody;
use crate::manage::http::response::{Show, done, spawn_blocking};

pub fn routes() -> Routes {
    Routes::new()
        .route(
            "/overview",
            get(async |admin: Admin, show: Show| spawn_blocking(move || show.one(admin.overview())).await),
        )
        .route("/version", get(Json(RABBITMQ_VERSION)))
        .route("/auth", get(Json(json!({ "oauth_enabled": false }))))
        .route("/nodes", get(async |admin: Admin, show: Show| show.list(move || admin.nodes()).await))
        .route("/nodes/{node}", get(async |admin: Admin, show: Show, Path(name): One| show.one(admin.node(&name))))
        .route(
            "/nodes/{node}/memory",
            get(async |admin: Admin, show: Show, Path(name): One| show.one(admin.node_memory(&name))),
        )
        .route(
            "/nodes/{node}/memory/relative",
            get(async |admin: Admin, show: Show, Path(name): One| show.one(admin.node_memory_in_percent(&name))),
        )
        .route(
            "/feature-flags",
            get(async |admin: Admin, show: Show| show.list(move || Ok(admin.feature_flags())).await),
        )
        .route(
            "/feature-flags/{name}/enable",
            put(async |admin: Admin, Path(name): One| done(admin.enable_feature_flag(&name))),
        )
        .route("/deprecated-features", get(none))
        .route("/deprecated-features/used", get(none))
        .route("/extensions", get(none))
        // Queues have no leaders of their own, so they are always in balance.
        .route("/rebalance/queues", post(async |admin: Admin| done(admin.require_administrator())))
        .route(
            "/aliveness-test/{vhost}",
            get(async |admin: Admin, Path(vhost): One| health(admin.check(HealthCheck::Vhost(&vhost)).await)),
        )
        .route("/healthchecks/node", get(async |admin: Admin| health(admin.check(HealthCheck::Running).await)))
        .route("/healthchecks/node/{node}", get(async |admin: Admin| health(admin.check(HealthCheck::Running).await)))
        .nest("/health/checks", checks())
        .nest("/node", control())
}

async fn none(_: Admin) -> Json<[(); 0]> {
    Json([])
}

fn checks() -> Routes {
    let running = [
        "/virtual-hosts",
        "/below-node-connection-limit",
        "/metadata-store/initialized",
        "/metadata-store/initialized/with-data",
        "/quorum-queues-without-elected-leaders/all-vhosts",
        "/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}",
        "/quorum-queues-without-elected-leaders/vhost/{vhost}",
        "/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}",
    ];
    running
        .into_iter()
        .fold(Routes::new(), |routes, path| {
            routes.route(path, get(async |admin: Admin| health(admin.check(HealthCheck::Running).await)))
        })
        .route("/is-in-service", get(async |node: NodeAdmin| health(node.check_service())))
        .route("/ready-to-serve-clients", get(async |node: NodeAdmin| health(node.check_service())))
        .route("/alarms", get(async |admin: Admin| health(admin.check(HealthCheck::Alarms).await)))
        .route("/cluster", get(async |admin: Admin| health(admin.check(HealthCheck::Cluster).await)))
        .route("/local-alarms", get(async |node: NodeAdmin| health(node.check_alarms())))
        .route("/node-is-quorum-critical", get(async |node: NodeAdmin| health(node.check_quorum().await)))
        .route(
            "/port-listener/{port}",
            get(async |node: NodeAdmin, Path(port): One| {
                health(node.check_port(port.parse().map_err(|_| Error::invalid("Invalid port"))?))
            }),
        )
        .route(
            "/certificate-expiration/{within}/{unit}",
            get(async |node: NodeAdmin, Path((within, unit)): Two| {
                health(node.check_certificate(days(&within, &unit)?))
            }),
        )
        .route(
            "/protocol-listener/{protocols}",
            get(async |node: NodeAdmin, Path(protocols): One| health(node.check_protocols(&protocols))),
        )
}

fn days(count: &str, unit: &str) -> Result<u64> {
    let count: u32 = count.parse().map_err(|_| Error::invalid("Invalid expiration"))?;
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let (_, days) =
        units.into_iter().find(|(name, _)| *name == unit).ok_or_else(|| Error::invalid("Time unit not recognised"))?;
    Ok(u64::from(count) * days)
}

fn health(health: Result<Health>) -> Result<Response> {
    let health = health?;
    Ok((if health.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health)).into_response())
}

async fn backup(admin: Admin) -> Result<Response> {
    let (size, chunks) = admin.backup().await?;
    let headers = [("content-type", "application/octet-stream".into()), ("x-estimated-length", size.to_string())];
    Ok((headers, axum::body::Body::from_stream(chunks)).into_response())
}

fn control() -> Routes {
    Routes::new()
        .route("/status", get(async |node: NodeAdmin| node.status().map(Json)))
        .route("/backup", get(backup))
        .route("/stop_app", post(async |node: NodeAdmin| done(node.stop_app().await)))
        .route("/start_app", post(async |node: NodeAdmin| done(node.start_app().await)))
        .route("/reset", post(async |node: NodeAdmin| done(node.reset().await)))
        .route("/stop", post(async |node: NodeAdmin| done(node.stop())))
        .route(
            "/memory-high-watermark",
            put(async |admin: Admin, JsonBody(size): JsonBody<_>| done(admin.set_memory_limit(&size))),
        )
        .route(
            "/disk-free-limit",
            put(async |node: NodeAdmin, JsonBody(size): JsonBody<_>| done(node.set_disk_free_limit(&size))),
        )
        .route(
            "/settings/{name}",
            put(async |admin: Admin, Path(name): One, JsonBody(setting): JsonBody<SettingSpec>| {
                done(admin.adjust_setting(&name, &setting.value))
            }),
        )
        .route(
            "/alarms/{resource}",
            put(async |admin: Admin, Path(resource): One| done(admin.force_alarm(&resource, true)))
                .delete(async |admin: Admin, Path(resource): One| done(admin.force_alarm(&resource, false))),
        )
        .route(
            "/authenticate",
            post(async |admin: Admin, JsonBody(login): JsonBody<LoginSpec>| {
                admin
                    .authenticate(&login.username, &login.password.unwrap_or_default())
                    .map(|accepted| Json(json!({ "authenticated": accepted })))
            }),
        )
        .route(
            "/trace/{vhost}",
            put(async |admin: Admin, Path(vhost): One| done(admin.set_tracing(&vhost, true).await))
                .delete(async |admin: Admin, Path(vhost): One| done(admin.set_tracing(&vhost, false).await)),
        )
}
