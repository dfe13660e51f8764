//! Policies, parameters and the cluster's name.

use serde_json::Value as Json;

use crate::manage::admin::{Admin, ClusterNameSpec, ParameterSpec, PolicyKind, Result};
use crate::manage::http::call::ApiCall;
use crate::manage::http::reply::{Reply, declared, done, json, viewed};
use crate::manage::http::route::{ApiRoute, delete, get, list, put};

#[rustfmt::skip]
pub const ROUTES: &[ApiRoute] = &[
    list("/policies", |admin, call| policies(admin, call, PolicyKind::Policy)),
    list("/policies/{vhost}", |admin, call| policies(admin, call, PolicyKind::Policy)),
    get("/policies/{vhost}/{name}", |admin, call| policy(admin, call, PolicyKind::Policy)),
    put("/policies/{vhost}/{name}", |admin, call| put_policy(admin, call, PolicyKind::Policy))
        .with_dry_run(|admin, call| dry_run_put(admin, call, PolicyKind::Policy)),
    delete("/policies/{vhost}/{name}", |admin, call| delete_policy(admin, call, PolicyKind::Policy))
        .with_dry_run(|admin, call| dry_run_delete(admin, call, PolicyKind::Policy)),

    list("/operator-policies", |admin, call| policies(admin, call, PolicyKind::Operator)),
    list("/operator-policies/{vhost}", |admin, call| policies(admin, call, PolicyKind::Operator)),
    get("/operator-policies/{vhost}/{name}", |admin, call| policy(admin, call, PolicyKind::Operator)),
    put("/operator-policies/{vhost}/{name}", |admin, call| put_policy(admin, call, PolicyKind::Operator))
        .with_dry_run(|admin, call| dry_run_put(admin, call, PolicyKind::Operator)),
    delete("/operator-policies/{vhost}/{name}", |admin, call| delete_policy(admin, call, PolicyKind::Operator))
        .with_dry_run(|admin, call| dry_run_delete(admin, call, PolicyKind::Operator)),

    list("/parameters", parameters),
    list("/parameters/{component}", parameters),
    list("/parameters/{component}/{vhost}", parameters),
    get("/parameters/{component}/{vhost}/{name}", parameter),
    put("/parameters/{component}/{vhost}/{name}", put_parameter)
        .with_dry_run(|admin, call| dry_run_parameter(admin, call, Some(value(call)?))),
    delete("/parameters/{component}/{vhost}/{name}", delete_parameter)
        .with_dry_run(|admin, call| dry_run_parameter(admin, call, None)),

    list("/global-parameters", |admin, call| call.show_list(admin.parameters().list_global())),
    get("/global-parameters/{name}", |admin, call| call.show(admin.parameters().get_global(call.name()))),
    put("/global-parameters/{name}", |admin, call| declared(admin.parameters().put_global(call.name(), value(call)?))),
    delete("/global-parameters/{name}", |admin, call| done(admin.parameters().delete_global(call.name()))),
    get("/cluster-name", |admin, _| json(&ClusterNameSpec { name: admin.cluster_name() })),
    put("/cluster-name", set_cluster_name),
];

fn policies(admin: &Admin, call: &ApiCall, kind: PolicyKind) -> Result<Reply<'static>> {
    call.show_list(admin.policies().list(kind, call.scope()))
}

fn policy(admin: &Admin, call: &ApiCall, kind: PolicyKind) -> Result<Reply<'static>> {
    call.show(admin.policies().get(kind, call.vhost(), call.name()))
}

fn put_policy<'a>(admin: &'a Admin, call: &'a ApiCall, kind: PolicyKind) -> Result<Reply<'a>> {
    declared(admin.policies().put(kind, call.vhost(), call.name(), call.json()?))
}

fn delete_policy<'a>(admin: &'a Admin, call: &'a ApiCall, kind: PolicyKind) -> Result<Reply<'a>> {
    done(admin.policies().delete(kind, call.vhost(), call.name()))
}

fn dry_run_put<'a>(admin: &'a Admin, call: &'a ApiCall, kind: PolicyKind) -> Result<Reply<'a>> {
    viewed(admin.policies().dry_run_put(kind, call.vhost(), call.name(), call.json()?))
}

fn dry_run_delete<'a>(admin: &'a Admin, call: &'a ApiCall, kind: PolicyKind) -> Result<Reply<'a>> {
    viewed(admin.policies().dry_run_delete(kind, call.vhost(), call.name()))
}

fn value(call: &ApiCall) -> Result<Json> {
    Ok(call.json::<ParameterSpec>()?.value)
}

fn parameters<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show_list(admin.parameters().list(call.optional("component"), call.scope()))
}

fn parameter<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    call.show(admin.parameters().get(call.part("component"), call.vhost(), call.name()))
}

fn put_parameter<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    declared(admin.parameters().put(call.part("component"), call.vhost(), call.name(), value(call)?))
}

fn delete_parameter<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    done(admin.parameters().delete(call.part("component"), call.vhost(), call.name()))
}

fn dry_run_parameter<'a>(admin: &'a Admin, call: &'a ApiCall, value: Option<Json>) -> Result<Reply<'a>> {
    viewed(admin.parameters().dry_run(call.part("component"), call.vhost(), call.name(), value))
}

fn set_cluster_name<'a>(admin: &'a Admin, call: &'a ApiCall) -> Result<Reply<'a>> {
    let ClusterNameSpec { name } = call.json()?;
    done(async move { admin.parameters().set_cluster_name(&name).await })
}
