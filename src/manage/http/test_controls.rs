//! The controls of a test broker. An ordinary broker has none of these routes.

use axum::http::StatusCode;
use serde_json::json;

use super::call::ApiCall;
use super::reply::{Reply, json_response, later, with_status};
use super::route::{ApiRoute, node_post};
use crate::manage::admin::test_controls::NoOptions;
use crate::manage::admin::{NodeAdmin, Result};

pub const ROUTES: &[ApiRoute] = &[
    node_post("/api/test/clock", clock).for_tests(),
    node_post("/api/test/faults", faults).for_tests(),
    node_post("/api/test/crash", crash).for_tests(),
    node_post("/api/test/reset", reset).for_tests(),
    node_post("/api/test/idle", idle).for_tests(),
    node_post("/api/test/publishes", publishes).for_tests(),
];

fn clock<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&node.test_controls()?.set_clock(call.json()?).await?)) })
}

fn faults<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&node.test_controls()?.inject(call.json()?).await?)) })
}

fn crash<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let NoOptions {} = call.json()?;
    later(async { node.test_controls()?.crash().await.map(|()| json_response(&json!({}))) })
}

fn reset<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let NoOptions {} = call.json()?;
    later(async { node.test_controls()?.reset().await.map(|()| json_response(&json!({}))) })
}

fn idle<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async {
        let view = node.test_controls()?.idle(call.json()?).await?;
        Ok(with_status(if view.idle { StatusCode::OK } else { StatusCode::CONFLICT }, json_response(&view)))
    })
}

fn publishes<'a>(node: &'a NodeAdmin, call: &'a ApiCall) -> Result<Reply<'a>> {
    later(async { Ok(json_response(&node.test_controls()?.publishes(call.json()?).await?)) })
}
