//! The name and the scopes in a token that has been verified, found as RabbitMQ finds them.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use crate::auth::Principal;
use crate::auth::principal::Grants;
use crate::auth::scopes::{Scope, Wildcard};
use crate::config::{BackendKind, Config};

/// Where Keycloak's requesting party tokens have their scopes.
const PERMISSIONS_CLAIM: &str = "authorization.permissions.scopes";
const TAGS_AS_ACTIONS: [&str; 4] = ["administrator", "monitoring", "policymaker", "management"];
/// Actions times locations could otherwise be any number.
const MAX_DETAILED_SCOPES: usize = 4096;

/// A claim that is one text or a list of texts.
pub fn texts(claim: &Json) -> impl Iterator<Item = &str> {
    claim.as_str().into_iter().chain(claim.as_array().into_iter().flatten().filter_map(Json::as_str))
}

/// `None` if no claim names the user.
pub fn principal<'a>(claims: &'a Json, audience: &str, config: &Config) -> Option<Principal> {
    let text = |name: &str| -> Option<&'a str> { claims.get(name)?.as_str().filter(|text| !text.is_empty()) };
    let name = config.oauth_username_claims.iter().map(String::as_str).chain(["sub", "client_id"]).find_map(text)?;
    let prefix = config.oauth_scope_prefix.clone().unwrap_or_else(|| format!("{audience}."));

    let mut given = BTreeSet::new();
    for path in ["scope", PERMISSIONS_CLAIM].into_iter().chain(config.oauth_scope_claims.iter().map(String::as_str)) {
        collect(claims, path, audience, &mut given);
    }
    let aliased = config.oauth_scope_aliases.iter().filter(|(alias, _)| given.contains(alias));
    let all = aliased.flat_map(|(_, scopes)| scopes.split_whitespace()).chain(given.iter().map(String::as_str));
    let mut scopes = BTreeSet::from_iter(all.filter_map(|scope| scope.strip_prefix(&prefix)).map(String::from));
    if let Some(kind) = &config.oauth_resource_server_type {
        let details = claims["authorization_details"].as_array().into_iter().flatten();
        let ours = details.filter(|detail| detail["type"] == **kind);
        scopes.extend(ours.flat_map(|detail| detailed_scopes(detail, audience)).take(MAX_DETAILED_SCOPES));
    }

    let tags = scopes.iter().filter_map(|scope| scope.strip_prefix("tag:")).map(String::from).collect();
    let grants = Grants::Scopes(scopes.iter().filter_map(|scope| Scope::parse(scope, &text)).collect());
    Some(Principal::new(name.into(), tags, grants, BackendKind::OAuth))
}

/// Adds the scopes at a path such as `realm_access.roles`, which may lead through lists. A name may have dots of its
/// own, as Auth0's `https://example.com/roles` has.
fn collect(value: &Json, path: &str, audience: &str, scopes: &mut BTreeSet<String>) {
    match value {
        Json::Array(items) if !path.is_empty() => items.iter().for_each(|item| collect(item, path, audience, scopes)),
        Json::Object(fields) if !path.is_empty() => {
            let cuts = path.match_indices('.').map(|(at, _)| (&path[..at], &path[at + 1..])).chain([(path, "")]);
            for (name, rest) in cuts {
                fields.get(name).inspect(|field| collect(field, rest, audience, scopes));
            }
        }
        // Such a claim has the scopes of each audience, without their prefix.
        Json::Object(by_audience) => {
            let own = by_audience.get(audience).into_iter().flat_map(words);
            scopes.extend(own.map(|scope| format!("{audience}.{scope}")));
        }
        _ if path.is_empty() => scopes.extend(words(value).map(String::from)),
        _ => {}
    }
}

/// One text is split at its spaces. An item of a list is one scope, such as the name of a group, whatever it has.
fn words(claim: &Json) -> impl Iterator<Item = &str> {
    let in_list = claim.as_array().into_iter().flatten().filter_map(Json::as_str);
    claim.as_str().into_iter().flat_map(str::split_whitespace).chain(in_list)
}

/// The scopes, without a prefix, in one entry of a rich authorization request (RFC 9396).
fn detailed_scopes<'a>(detail: &'a Json, audience: &str) -> impl Iterator<Item = String> + use<'a> {
    let paths = Vec::from_iter(texts(&detail["locations"]).filter_map(|location| resource_path(location, audience)));
    let actions = BTreeSet::from_iter(texts(&detail["actions"]));
    actions.into_iter().flat_map(move |action| match action {
        "configure" | "write" | "read" => paths.iter().map(|path| format!("{action}:{path}")).collect(),
        _ if TAGS_AS_ACTIONS.contains(&action) && !paths.is_empty() => vec![format!("tag:{action}")],
        _ => Vec::new(),
    })
}

/// Turns `cluster:A/vhost:B/queue:C` into `B/C/*`, if the cluster is this audience.
fn resource_path(location: &str, audience: &str) -> Option<String> {
    let part = |name: &str| location.split('/').find_map(|part| part.strip_prefix(name)?.strip_prefix(':'));
    Wildcard::parse(part("cluster")?).filter(|cluster| cluster.matches(audience.as_bytes()))?;
    let name = match (part("queue"), part("exchange")) {
        (Some(queue), Some(exchange)) if queue != exchange => return None,
        (queue, exchange) => queue.or(exchange),
    };
    Some([part("vhost"), name, part("routing-key")].map(|part| part.unwrap_or("*")).join("/"))
}
