//! Virtual hosts, limits, policies, parameters and definitions.

use axum::Json;
use axum::extract::{Path, Request};
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{One, Scope, Three, Two, scope};
use crate::manage::admin::{Admin, PolicyKind, input};
use crate::manage::http::Routes;
use crate::manage::http::request::{JsonBody, MIB, Query, read_file};
use crate::manage::http::response::{Show, done, spawn_blocking};

const MAX_DEFINITIONS: usize = 64 * MIB;

#[derive(Deserialize)]
pub struct Limit {
    #[serde(deserialize_with = "input::integer")]
    pub value: i64,
}

#[derive(Deserialize)]
struct Parameter {
    value: Value,
}

#[derive(Deserialize)]
struct ClusterName {
    name: String,
}

#[derive(Deserialize)]
struct Export {
    download: Option<String>,
}

pub fn routes() -> Routes {
    let definitions = get(export).post(import);
    vhosts()
        .merge(parameters())
        .nest("/policies", policies(PolicyKind::Policy))
        .nest("/operator-policies", policies(PolicyKind::Operator))
        .route("/definitions", definitions.clone())
        .route("/definitions/{vhost}", definitions.clone())
        .route("/all-configuration", definitions)
}

fn vhosts() -> Routes {
    let limits =
        get(async |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.vhost_limits(scope(&vhost))).await);
    Routes::new()
        .route("/vhosts", get(async |admin: Admin, show: Show| show.list(move || admin.vhosts()).await))
        .route(
            "/vhosts/{vhost}",
            get(async |admin: Admin, show: Show, Path(vhost): One| {
                spawn_blocking(move || show.one(admin.vhost(&vhost))).await
            })
            .put(async |admin: Admin, Path(vhost): One, JsonBody(spec): JsonBody<_>| {
                admin.put_vhost(&vhost, spec).await
            })
            .delete(async |admin: Admin, Path(vhost): One| done(admin.delete_vhost(&vhost).await)),
        )
        .route(
            "/vhosts/{vhost}/deletion/protection",
            post(async |admin: Admin, Path(vhost): One| done(admin.protect_vhost(&vhost, true).await))
                .delete(async |admin: Admin, Path(vhost): One| done(admin.protect_vhost(&vhost, false).await)),
        )
        // A virtual host never stops on its own.
        .route(
            "/vhosts/{vhost}/start/{node}",
            post(async |admin: Admin, Path((vhost, _)): Two| done(admin.vhost(&vhost))),
        )
        .route("/vhost-limits", limits.clone())
        .route("/vhost-limits/{vhost}", limits)
        .route(
            "/vhost-limits/{vhost}/{name}",
            put(async |admin: Admin, Path((vhost, name)): Two, JsonBody(limit): JsonBody<Limit>| {
                done(admin.set_vhost_limit(&vhost, &name, Some(limit.value)).await)
            })
            .delete(async |admin: Admin, Path((vhost, name)): Two| {
                done(admin.set_vhost_limit(&vhost, &name, None).await)
            }),
        )
}

fn policies(kind: PolicyKind) -> Routes {
    let list =
        get(move |admin: Admin, show: Show, vhost: Scope| show.list(move || admin.policies(kind, scope(&vhost))));
    Routes::new().route("/", list.clone()).route("/{vhost}", list).route(
        "/{vhost}/{name}",
        get(move |admin: Admin, show: Show, Path((vhost, name)): Two| async move {
            show.one(admin.policy(kind, &vhost, &name))
        })
        .put(move |admin: Admin, Path((vhost, name)): Two, JsonBody(spec): JsonBody<_>| async move {
            admin.put_policy(kind, &vhost, &name, spec).await
        })
        .delete(move |admin: Admin, Path((vhost, name)): Two| async move {
            done(admin.delete_policy(kind, &vhost, &name).await)
        }),
    )
}

fn parameters() -> Routes {
    let list = get(async |admin: Admin, show: Show, component: Scope| {
        show.list(move || admin.parameters(scope(&component), None)).await
    });
    Routes::new()
        .route("/parameters", list.clone())
        .route("/parameters/{component}", list)
        .route(
            "/parameters/{component}/{vhost}",
            get(async |admin: Admin, show: Show, Path((component, vhost)): Two| {
                show.list(move || admin.parameters(Some(&component), Some(&vhost))).await
            }),
        )
        .route(
            "/parameters/{component}/{vhost}/{name}",
            get(async |admin: Admin, show: Show, Path((component, vhost, name)): Three| {
                show.one(admin.parameter(&component, &vhost, &name))
            })
            .put(async |admin: Admin, Path((component, vhost, name)): Three, JsonBody(body): JsonBody<Parameter>| {
                admin.put_parameter(&component, &vhost, &name, body.value).await
            })
            .delete(async |admin: Admin, Path((component, vhost, name)): Three| {
                done(admin.delete_parameter(&component, &vhost, &name).await)
            }),
        )
        .route(
            "/global-parameters",
            get(async |admin: Admin, show: Show| show.list(move || admin.global_parameters()).await),
        )
        .route(
            "/global-parameters/{name}",
            get(async |admin: Admin, show: Show, Path(name): One| show.one(admin.global_parameter(&name)))
                .put(async |admin: Admin, Path(name): One, JsonBody(body): JsonBody<Parameter>| {
                    admin.put_global_parameter(&name, body.value).await
                })
                .delete(async |admin: Admin, Path(name): One| done(admin.delete_global_parameter(&name).await)),
        )
        .route(
            "/cluster-name",
            get(async |admin: Admin| Json(json!({ "name": admin.cluster_name() }))).put(
                async |admin: Admin, JsonBody(body): JsonBody<ClusterName>| {
                    done(admin.set_cluster_name(&body.name).await)
                },
            ),
        )
}

async fn export(admin: Admin, vhost: Scope, Query(export): Query<Export>) -> Response {
    let mut response = spawn_blocking(move || admin.export_definitions(scope(&vhost)).map(Json)).await;
    if let Some(name) = export.download {
        let name: String =
            name.chars().filter(|letter| letter.is_ascii_alphanumeric() || "._-@".contains(*letter)).collect();
        let disposition =
            HeaderValue::try_from(format!("attachment; filename=\"{name}\"")).expect("the name is plain ASCII");
        response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition);
    }
    response
}

async fn import(admin: Admin, vhost: Scope, request: Request) -> Result<Response, Response> {
    // Only an administrator may make the broker read this much.
    admin.require_administrator().map_err(IntoResponse::into_response)?;
    let file = read_file(request, MAX_DEFINITIONS).await?;
    Ok(done(admin.import_definitions(scope(&vhost), file).await).into_response())
}
