//! Health checks.

use axum::http::StatusCode;
use axum::response::Response;

use crate::manage::admin::{Admin, Error, Health, HealthCheck, NodeAdmin, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, json_response, later, with_status};
use crate::manage::http::route::{AnsweredBy, ApiRoute, get, node_get};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    get("/aliveness-test/{vhost}", |admin, call| check(admin, HealthCheck::Vhost(call.vhost()))),
    get("/health/checks/alarms", |admin, _| check(admin, HealthCheck::Alarms)),
    get("/health/checks/cluster", |admin, _| check(admin, HealthCheck::Cluster)),
    get("/healthchecks/node", running),
    get("/healthchecks/node/{_node}", running),
    get("/health/checks/virtual-hosts", running),
    get("/health/checks/below-node-connection-limit", running),
    get("/health/checks/metadata-store/initialized", running),
    get("/health/checks/metadata-store/initialized/with-data", running),
    get("/health/checks/quorum-queues-without-elected-leaders/all-vhosts", running),
    get("/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{_pattern}", running),
    get("/health/checks/quorum-queues-without-elected-leaders/vhost/{_vhost}", running),
    get("/health/checks/quorum-queues-without-elected-leaders/vhost/{_vhost}/pattern/{_pattern}", running),
    node_get("/health/checks/is-in-service", service).answered_by(AnsweredBy::LeaderIfInService),
    node_get("/health/checks/ready-to-serve-clients", service).answered_by(AnsweredBy::LeaderIfInService),
    // The startup probe of RabbitMQ's operator, which has no login.
    node_get("/health/checks/reached-target-cluster-size", |node, _| report(Ok(node.check_ready()))).without_login(),
    node_get("/health/checks/local-alarms", |node, _| report(node.check_alarms())),
    node_get("/health/checks/node-is-quorum-critical", quorum),
    node_get("/health/checks/port-listener/{port}", port),
    node_get("/health/checks/protocol-listener/{protocols}", protocols),
    node_get("/health/checks/certificate-expiration/{within}/{unit}", certificate),
];

fn response(health: &Health) -> Response {
    let status = if health.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    with_status(status, json_response(health))
}

pub fn report(health: Result<Health>) -> Result<Reply<'static>> {
    Ok(Reply::Ready(response(&health?)))
}

fn check<'a>(admin: &'a Admin, check: HealthCheck<'a>) -> Result<Reply<'a>> {
    later(async move { Ok(response(&admin.check(check).await?)) })
}

/// For RabbitMQ's checks of things that cannot fail while the broker runs.
fn running<'a>(admin: &'a Admin, _: &'a ApiCall) -> Result<Reply<'a>> {
    check(admin, HealthCheck::Running)
}

fn service<'a>(node: &'a NodeAdmin, _: &'a ApiCall) -> Result<Reply<'a>> {
    report(node.check_service())
}

fn quorum<'a>(node: &'a NodeAdmin, _: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(response(&node.check_quorum().await?)) })
}

fn port<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    report(node.check_port(call.part("port").parse().map_err(|_| Error::invalid("Invalid port"))?))
}

fn protocols<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    report(node.check_protocols(call.part("protocols")))
}

fn certificate<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let count: u32 = call.part("within").parse().map_err(|_| Error::invalid("Invalid expiration"))?;
    let days_each = match call.part("unit") {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(Error::invalid("Time unit not recognised")),
    };
    report(node.check_certificate(u64::from(count) * days_each))
}
