//! The cluster, as seen from this node, and changes to it.

use axum::Json;
use axum::routing::get;

use crate::manage::admin::NodeAdmin;
use crate::manage::http::Routes;
use crate::manage::http::request::JsonBody;

pub fn routes() -> Routes {
    let show = async |node: NodeAdmin| node.cluster().await.map(Json);
    let change = async |node: NodeAdmin, JsonBody(command): JsonBody<_>| node.change_cluster(command).await.map(Json);
    Routes::new().route("/node/cluster", get(show).post(change))
}
