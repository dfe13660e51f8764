//! OAuth 2 tokens, as passwords and as bearer tokens.

use anyhow::Result;
use serde_json::Value;

use crate::api::{Answer, Api, EVERYTHING};
use crate::method;
use crate::mocks::{Key, Provider, now};
use crate::rig::{admits, begin_login, is_accepted, start};
use crate::support::*;

async fn provider() -> Result<Provider> {
    Provider::start(Key::ecdsa()).await
}

async fn connect(api: &Api, token: &str) -> Result<Client> {
    api.with_login("ignored", token).connect().await
}

async fn wire(api: &Api, token: &str) -> Result<Wire> {
    Wire::open(&api.with_login("ignored", token).amqp_url("%2f")).await
}

pub async fn with_bearer(api: &Api, path: &str, token: &str) -> Result<Answer> {
    Answer::to(api.anonymous().request("GET", path).bearer_auth(token)).await
}

fn renewal(token: &str) -> Vec<u8> {
    method!(0, Connection connection::UpdateSecret { new_secret: token.into(), reason: "test".into() })
}

async fn declare(client: &Client, name: &str) -> TestResult {
    client.channel().await?.declare(name, Default::default(), NONE).await.map(drop)
}

#[tokio::test]
async fn a_token_is_refused_unless_every_claim_holds_and_the_log_says_which() -> TestResult {
    let provider = provider().await?;
    let (broker, _) = start(&provider.settings(), &[]).await?;
    for good in [
        json!({}),
        json!({ "aud": ["other", "shop"] }),
        json!({ "exp": now() as f64 + 3600.5, "nbf": now() as f64 - 0.5 }),
        json!({ "iss": format!("{}/", provider.issuer) }),
    ] {
        assert!(admits(&broker, "", &provider.token(good.clone())).await?, "{good}");
    }
    for (bad, reason) in [
        (json!({ "aud": "other" }), "for another audience"),
        (json!({ "aud": null }), "no valid aud"),
        (json!({ "exp": null }), "no valid exp"),
        (json!({ "exp": "never" }), "exp"),
        (json!({ "exp": 1_000_000_000 }), "expired at 2001-09-09"),
        (json!({ "exp": 1_100_000_000.5 }), "expired at 2004-11-09"),
        (json!({ "nbf": now() + 3000 }), "not valid yet"),
        (json!({ "iss": "https://other.example" }), "other.example"),
        (json!({ "iss": null }), "issuer"),
        (json!({ "sub": null }), "names no user"),
    ] {
        let token = provider.token(bad.clone());
        assert!(!admits(&broker, "", &token).await?, "{bad}");
        broker.logged(reason).await?;
        assert!(!broker.log().contains(&token[token.len() - 30..]));
    }
    Ok(())
}

#[tokio::test]
async fn only_the_providers_own_signature_counts() -> TestResult {
    let provider = Provider::start(Key::Rsa).await?;
    let (other, shared) = (Key::ecdsa(), Key::Secret(b"published by mistake, 32 bytes long".into()));
    provider.publish(vec![Key::Rsa.jwk("first"), other.jwk("ec"), Key::edwards().jwk("ed"), shared.jwk("shared")]);
    let (broker, _) = start(&provider.settings(), &[]).await?;
    let (first, claims) = (json!({ "kid": "first" }), provider.claims(json!({})));
    for (key, id) in [(&Key::Rsa, "first"), (&other, "ec"), (&Key::edwards(), "ed")] {
        assert!(admits(&broker, "", &key.sign(json!({ "kid": id }), &claims)).await?, "{id}");
    }
    let unsigned = Key::Rsa.sign(json!({ "kid": "first", "alg": "none" }), &claims);
    let (good, changed) = (provider.token(json!({})), provider.token(json!({ "sub": "root" })));
    let stranger = Key::ecdsa();
    for forged in [
        format!("{}.", unsigned.rsplit_once('.').unwrap().0),
        format!("{}.{}", changed.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1),
        stranger.sign(json!({ "kid": "ec" }), &claims),
        stranger.sign(json!({ "kid": "own", "jwk": stranger.jwk("own") }), &claims),
        Key::Secret(Key::Rsa.jwk("first")["n"].as_str().unwrap().into()).sign(first, &claims),
        shared.sign(json!({ "kid": "shared" }), &claims),
        Key::Rsa.sign(json!({ "kid": "first", "crit": ["b64"] }), &claims),
    ] {
        assert!(!admits(&broker, "", &forged).await?, "{forged}");
    }
    let (only_ecdsa, _) = start(&provider.settings(), &[("oauth_algorithms", "ES256")]).await?;
    assert!(admits(&only_ecdsa, "", &other.sign(json!({ "kid": "ec" }), &claims)).await?);
    assert!(!admits(&only_ecdsa, "", &good).await?);
    Ok(())
}

#[tokio::test]
async fn a_key_may_come_from_a_file() -> TestResult {
    let (provider, files) = (provider().await?, tempfile::tempdir()?);
    let file = files.path().join("key.json");
    std::fs::write(&file, provider.key.jwk("first").to_string())?;
    let keys = format!("first={}", file.display());
    let (broker, _) =
        start(&provider.settings(), &[("oauth_signing_keys", &keys), ("oauth_default_key", "first")]).await?;
    assert!(admits(&broker, "", &provider.key.sign(json!({}), &provider.claims(json!({})))).await?);
    assert_eq!(provider.fetches(), 0);
    Ok(())
}

#[tokio::test]
async fn keys_rotate_and_unknown_ones_cause_few_fetches() -> TestResult {
    let provider = provider().await?;
    let (broker, _) = start(&provider.settings(), &[("login_throttle", "false")]).await?;
    assert!(admits(&broker, "", &provider.token(json!({}))).await?);
    let (next, claims) = (Key::ecdsa(), provider.claims(json!({})));
    provider.publish(vec![next.jwk("next")]);
    assert!(admits(&broker, "", &next.sign(json!({ "kid": "next" }), &claims)).await?);
    assert_eq!(provider.fetches(), 2);
    assert!(!admits(&broker, "", &provider.token(json!({}))).await?);

    let began = std::time::Instant::now();
    for id in 0..100 {
        assert!(!admits(&broker, "", &next.sign(json!({ "kid": id.to_string() }), &claims)).await?);
    }
    assert!(provider.fetches() as u64 <= 5 + began.elapsed().as_secs() / 5, "{}", provider.fetches());
    assert!(admits(&broker, "", &next.sign(json!({ "kid": "next" }), &claims)).await?);
    Ok(())
}

#[tokio::test]
async fn scopes_allow_what_they_name_and_a_claim_in_them_stays_text() -> TestResult {
    let provider = provider().await?;
    let aliases = ("oauth_scope_aliases", "auditor=shop.configure:*/audit-*");
    let (_broker, api) = start(&provider.settings(), &[aliases]).await?;
    api.put("vhosts/other", NONE).await?;
    let scope = "shop.configure:%2F/orders.* shop.configure:%2F/{team}-* shop.write:%2F/amq.topic/eu.* auditor";
    let client = connect(&api, &provider.token(json!({ "scope": scope, "team": "r*d" }))).await?;
    for name in ["orders.eu", "r*d-1", "audit-1"] {
        declare(&client, name).await?;
    }
    for name in ["ordersXeu", "red-1", "my-audit-1"] {
        assert_refused(declare(&client, name).await, 403, "refused for user 'alice'");
    }
    client.send("amq.topic", "eu.paid", "a").await?;
    assert_refused(client.send("amq.topic", "us.paid", "a").await, 403, "topic 'us.paid'");

    let elsewhere = api.with_login("ignored", &provider.token(json!({ "scope": "shop.read:%2F/* other.read:*/*" })));
    assert_refused(Client::connect(&elsewhere.amqp_url("other")).await, 530, "other");
    Ok(())
}

#[tokio::test]
async fn a_token_has_nothing_of_a_user_with_the_same_name() -> TestResult {
    let provider = provider().await?;
    let (_broker, api) = start(&provider.settings(), &[]).await?;
    api.add_user("alice", "administrator", EVERYTHING).await?;
    let token = provider.token(json!({ "scope": "shop.read:*/*" }));
    let client = connect(&api, &token).await?;
    assert_refused(declare(&client, "orders").await, 403, "refused");
    with_bearer(&api, "users", &token).await?.assert_refused(401, "Not management user");

    api.put("user-limits/alice/max-connections", json!({ "value": 1 })).await?;
    let own = api.as_user("alice").connect().await?;
    let managing = api.with_login("", &provider.token(json!({ "scope": "shop.tag:management shop.read:*/*" })));
    assert_eq!(managing.get("connections").await?.as_array().map(Vec::len), Some(1));
    managing.delete("connections/username/alice").await?;
    own.round_trip().await?;
    let outsider = connect(&api, &token).await?;
    api.delete("users/alice").await?;
    eventually(false, async || Ok(own.connection.status().connected())).await?;
    outsider.round_trip().await
}

#[tokio::test]
async fn a_pair_of_backends_takes_the_name_from_the_token_and_the_permissions_from_the_broker() -> TestResult {
    let provider = provider().await?;
    let (broker, api) = start(&provider.settings(), &[("auth_backends", "oauth2+internal,internal")]).await?;
    assert!(!admits(&broker, "", &provider.token(json!({}))).await?);
    api.add_user("alice", "", ["^own$", "", ""]).await?;
    let client = connect(&api, &provider.token(json!({}))).await?;
    declare(&client, "own").await?;
    assert_refused(declare(&client, "other").await, 403, "refused");
    Ok(())
}

#[tokio::test]
async fn the_name_is_the_first_claim_that_the_token_has_and_else_its_subject() -> TestResult {
    let provider = provider().await?;
    let (_broker, api) = start(&provider.settings(), &[("oauth_username_claims", "email,nickname")]).await?;
    for (claims, name) in [
        (json!({ "nickname": "al", "email": "al@example.com" }), "al@example.com"),
        (json!({ "nickname": "al", "email": 7 }), "al"),
        (json!({ "client_id": "app" }), "alice"),
        (json!({ "client_id": "app", "sub": null }), "app"),
    ] {
        let token = provider.token(merged(claims, json!({ "scope": "shop.tag:monitoring" })));
        let user = with_bearer(&api, "whoami", &token).await?.body;
        assert_eq!((&user["name"], &user["tags"]), (&json!(name), &json!(["monitoring"])));
        assert_eq!(with_bearer(&api, "users", &token).await?.status, 401);
    }
    Ok(())
}

#[tokio::test]
async fn a_token_may_be_much_larger_than_the_first_frames_but_not_any_size() -> TestResult {
    let provider = provider().await?;
    let (broker, api) = start(&provider.settings(), &[]).await?;
    let with_groups = |count: usize| {
        let groups = Value::from_iter((0..count).map(|group| format!("{group:036}")));
        provider.token(json!({ "groups": groups, "scope": "shop.read:*/* shop.tag:management" }))
    };
    let large = with_groups(1200);
    assert!(large.len() > 60_000);
    wire(&api, &large).await?.call(&renewal(&large)).await?;
    assert_eq!(with_bearer(&api, "whoami", &large).await?.body["name"], "alice");
    assert!(!admits(&broker, "", &with_groups(1300)).await?);
    broker.logged("too long").await.map(drop)
}

#[tokio::test]
async fn an_expired_token_ends_its_connection_and_returns_its_deliveries_unless_it_was_renewed() -> TestResult {
    let provider = provider().await?;
    let (broker, api) = start(&provider.settings(), &[]).await?;
    let owner = broker.client().await?;
    let queue = owner.queue(NONE).await?;
    owner.put(&queue, "a").await?;
    let expiring_in = |seconds: f64| provider.token(json!({ "exp": now() as f64 + seconds }));
    let mut renewed = wire(&api, &expiring_in(6.25)).await?;
    renewed.call(&renewal(&provider.token(json!({})))).await?;
    let mut lapsing = wire(&api, &expiring_in(6.5)).await?;
    lapsing.call(&method!(1, Basic basic::Consume { queue: queue.as_str().into() })).await?;
    lapsing.method().await?;
    lapsing.content().await?;

    lapsing.closed(320, "the token has expired").await?;
    let returned = owner.get(&queue).await?;
    assert_eq!((returned.redelivered, owner.inspect(&queue).await?.consumer_count()), (true, 0));
    renewed.call(&method!(1, Basic basic::Qos {})).await.map(drop)
}

#[tokio::test]
async fn a_new_token_brings_its_own_permissions_and_must_be_a_valid_one_of_the_same_user() -> TestResult {
    let provider = provider().await?;
    let (broker, api) = start(&provider.settings(), &[]).await?;
    let queue = broker.client().await?.queue(NONE).await?;
    let get = method!(1, Basic basic::Get { queue: queue.as_str().into() });
    let mut narrowed = wire(&api, &provider.token(json!({}))).await?;
    narrowed.call(&get).await?;
    narrowed.call(&renewal(&provider.token(json!({ "scope": "shop.write:*/*" })))).await?;
    narrowed.write(&get).await?;
    narrowed.closed(403, "read access").await?;

    let others = [json!({ "sub": "bob" }), json!({ "exp": 1 }), json!({ "aud": "other" })];
    for secret in others.map(|changes| provider.token(changes)).into_iter().chain(["guest".into()]) {
        let mut wire = wire(&api, &provider.token(json!({}))).await?;
        wire.write(&renewal(&secret)).await?;
        wire.closed(530, "New secret was refused").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_provider_that_hangs_refuses_its_tokens_and_holds_up_no_password() -> TestResult {
    let (provider, silent) = (provider().await?, tokio::net::TcpListener::bind("127.0.0.1:0").await?);
    let keys = format!("http://{}/keys", silent.local_addr()?);
    let (broker, _) = start(&provider.settings(), &[("oauth_jwks_uri", &keys), ("auth_timeout", "5m")]).await?;
    let mut waiting = begin_login(&broker, b"", "", &provider.token(json!({}))).await?;
    let request = within("the fetch", silent.accept()).await??;
    broker.client().await?.sync().await?;
    drop(request);
    assert!(!is_accepted(&mut waiting).await?);
    broker.logged("cannot fetch the provider's keys").await.map(drop)
}

#[tokio::test]
async fn each_audience_trusts_only_its_own_provider() -> TestResult {
    let (first, second, files) = (provider().await?, provider().await?, tempfile::tempdir()?);
    let file = files.path().join("leveret.toml");
    std::fs::write(&file, format!("[oauth_resource_servers.depot]\nissuer = {:?}", second.issuer))?;
    let (broker, _) = start(&first.settings(), &[("config", &file.display().to_string())]).await?;
    for (provider, audience, is_valid) in
        [(&first, "shop", true), (&second, "depot", true), (&first, "depot", false), (&second, "shop", false)]
    {
        assert_eq!(admits(&broker, "", &provider.token(json!({ "aud": audience }))).await?, is_valid, "{audience}");
    }
    Ok(())
}
