//! No route lets a user past their tags or permissions. `routes.txt` says who may use each.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::api::*;
use crate::support::*;

const ROUTES: &str = include_str!("routes.txt");

/// A letter, tags, and the pattern for all three permissions in the virtual host.
const USERS: [(char, &str, Option<&str>); 10] = [
    ('n', "impersonator", Some(".*")),
    ('M', "management", Some(".*")),
    ('m', "management", Some("")),
    ('o', "management", None),
    ('P', "policymaker", Some("")),
    ('p', "policymaker", None),
    ('W', "monitoring", Some("")),
    ('w', "monitoring", None),
    ('A', "administrator", Some(".*")),
    ('a', "administrator", None),
];

/// A virtual host `v` with a little of everything, and the connection of its user `u`.
async fn furnish(api: &Api) -> Result<Client> {
    api.put("vhosts/v", NONE).await?;
    for (letter, tags, pattern) in USERS.into_iter().chain([('u', "", Some(".*"))]) {
        api.put(&format!("users/{letter}"), json!({ "password": PASSWORD, "tags": tags })).await?;
        if let Some(pattern) = pattern {
            api.permit("v", &letter.to_string(), [pattern; 3]).await?;
        }
    }
    restore(api).await?;
    Client::connect(&api.as_user("u").amqp_url("v")).await
}

/// Puts back what a request may have deleted.
async fn restore(api: &Api) -> TestResult {
    let policy = json!({ "name": "p", "pattern": "^none$", "definition": { "max-length": 1 } });
    let definitions = json!({
        "exchanges": [{ "name": "x", "type": "direct" }],
        "queues": [{ "name": "q" }, { "name": "other" }],
        "bindings": [{ "source": "x", "destination": "q", "destination_type": "queue", "routing_key": "k" }],
        "policies": [policy],
        "parameters": [{ "component": "operator_policy", "name": "p", "value": policy }],
    });
    api.post("definitions/v", definitions).await.map(drop)
}

#[tokio::test]
async fn each_route_admits_only_those_whose_tags_and_permissions_reach() -> TestResult {
    let (_broker, api) = managed(&[("memory", "true"), ("login_throttle", "false")]).await?;
    let _client = furnish(&api).await?;
    let (node, connection) = (api.get("overview").await?, api.get("connections").await?);
    let mut wrong = Vec::new();
    for row in rows(ROUTES) {
        let line =
            row.replace("$NODE", &escaped(&node["node"])).replace("$CONNECTION", &escaped(&connection[0]["name"]));
        let [admitted, method, path, body] = words(&line);
        let strangers = [('-', api.anonymous()), ('!', api.with_login("A", "wrong"))];
        let users = USERS.map(|(letter, ..)| (letter, api.as_user(&letter.to_string())));
        for (letter, user) in strangers.into_iter().chain(users) {
            let expected = admitted == "anyone" || admitted.contains(letter);
            // These would end the test, and have tests of their own.
            if expected && method == "POST" && (path.starts_with("node/st") || path == "node/drain") {
                continue;
            }
            let answer = user.send(method, path, body.to_owned()).await?;
            if (answer.status != 401) != expected || answer.status >= 405 && answer.status != 503 {
                wrong.push(format!("{row}\n  {letter} got {} {}", answer.status, answer.body));
            } else if method == "DELETE" && answer.status == 204 {
                restore(&api).await?;
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

/// The method and the path of each route in the tables of a source file, where each route begins a line.
fn routes_in(source: &str) -> Vec<(String, &str)> {
    let Some((_, table)) = source.split_once("pub const ROUTES") else { return Vec::new() };
    let lines = table.lines().skip(1).take_while(|line| *line != "];").map(str::trim);
    let mut routes = Vec::new();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with(['/', '.'])) {
        let (builder, rest) = line.split_once("(\"/").unwrap_or_else(|| panic!("not a route: {line}"));
        let method = match builder.trim_start_matches("node_") {
            "list" | "constant" => "get",
            method => method,
        };
        routes.push((method.to_uppercase(), rest.split('"').next().unwrap()));
    }
    routes
}

/// The method and the whole path of every route.
fn all_routes() -> Result<BTreeSet<(String, String)>> {
    let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/manage/http");
    let tables = std::fs::read_dir(directory.join("api"))?.map(|file| ("/api", file.unwrap().path()));
    let outside = ["metrics.rs", "probes.rs"].map(|name| ("", directory.join(name)));
    let mut all = BTreeSet::new();
    for (prefix, file) in tables.chain(outside).filter(|(_, file)| !file.ends_with("mod.rs")) {
        let source = std::fs::read_to_string(&file)?;
        let routes = routes_in(&source);
        assert!(!routes.is_empty(), "found no routes in {file:?}");
        all.extend(routes.into_iter().map(|(method, path)| (method, format!("{prefix}/{}", path.replace("{_", "{")))));
    }
    Ok(all)
}

#[test]
fn the_table_has_a_row_for_every_route() -> TestResult {
    let has_row = |(method, route): &(String, String)| {
        rows(ROUTES).any(|row| {
            let [_, row_method, path, _] = words(row);
            let path = path.split_once('?').map_or(path, |(path, _)| path);
            let path = if path.starts_with('/') { path.into() } else { format!("/api/{path}") };
            row_method == method
                && path.split('/').count() == route.split('/').count()
                && route.split('/').zip(path.split('/')).all(|(part, segment)| part.starts_with('{') || part == segment)
        })
    };
    let missing: Vec<_> = all_routes()?.into_iter().filter(|route| !has_row(route)).collect();
    assert!(missing.is_empty(), "routes.txt has no rows for {missing:#?}");
    Ok(())
}

#[test]
fn the_openapi_file_describes_every_route_and_no_other() -> TestResult {
    let (_, paths) = include_str!("../../docs/openapi.yaml").split_once("\npaths:\n").unwrap();
    let mut described = BTreeSet::new();
    let mut path = "";
    for line in paths.lines().take_while(|line| line.is_empty() || line.starts_with(' ')) {
        let key = line.split(':').next().unwrap();
        if key.starts_with("  /") {
            path = key.trim();
        } else if let Some(method @ ("get" | "put" | "post" | "patch" | "delete")) = key.strip_prefix("    ") {
            described.insert((method.to_uppercase(), path.to_owned()));
        }
    }
    let differing: Vec<_> = (&all_routes()? ^ &described).into_iter().collect();
    assert!(differing.is_empty(), "docs/openapi.yaml and the routes differ in {differing:#?}");
    Ok(())
}

#[tokio::test]
async fn lists_leave_out_what_a_user_may_not_see() -> TestResult {
    let (_broker, api) = managed(&[("memory", "true")]).await?;
    let client = furnish(&api).await?;
    let _inbox = client.consume("q", NONE).await?;
    api.put("vhost-limits/v/max-queues", json!({ "value": 9 })).await?;
    let lists = [
        ("queues", "MmPWAa"),
        ("exchanges", "MmPWAa"),
        ("bindings", "MmPWAa"),
        ("policies", "MmPWAa"),
        ("operator-policies", "MmPWAa"),
        ("vhosts", "MmPWwAa"),
        ("vhost-limits", "MmPWwAa"),
        ("consumers", "MmPWwAa"),
        ("connections", "WwAa"),
        ("channels", "WwAa"),
    ];
    for (letter, ..) in &USERS[1..] {
        let user = api.as_user(&letter.to_string());
        for (list, seen_by) in lists {
            assert_eq!(user.get(list).await? != json!([]), seen_by.contains(*letter), "{list} for {letter}");
        }
        let queues = &user.get("overview").await?["object_totals"]["queues"];
        assert_eq!(*queues, if "op".contains(*letter) { 0 } else { 2 }, "the overview for {letter}");
    }
    assert_eq!(api.as_user("p").get("parameters").await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn a_user_sees_and_closes_their_own_connections() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let user = api.add_user("own", "management", EVERYTHING).await?;
    let (_other, mut wire) = (api.connect().await?, Wire::open(&user.amqp_url("%2f")).await?);
    assert_eq!(user.column("connections", "user").await?, json!(["own"]));
    let path = format!("connections/{}", escaped(&user.get("connections").await?[0]["name"]));
    Answer::to(user.request("DELETE", &path).header("x-reason", "tidying up")).await?;
    assert_eq!(user.get("connections").await?, json!([]));
    wire.closed(320, "tidying up").await
}
