//! Tokens and key sets in the shapes that Keycloak, Entra ID and Auth0 document, with a `rabbitmq.conf` for each.

use anyhow::Result;
use serde_json::Value;

use crate::api::Api;
use crate::mocks::{Key, Provider, now};
use crate::rig::{admits, start};
use crate::support::*;
use crate::tokens::with_bearer;

const TENANT: &str = "aaaabbbb-0000-cccc-1111-dddd2222eeee";
const APPLICATION: &str = "00001111-aaaa-2222-bbbb-3333cccc4444";
const SUBJECT: &str = "5c0e1c8e-5d6f-4f0b-9a53-1f6b0f3f7a10";

/// A broker with these lines, whose provider has `keys`.
async fn configured(lines: &str, keys: Vec<Value>) -> Result<(Process, Api)> {
    let (provider, files) = (Provider::start(Key::Rsa).await?, tempfile::tempdir()?);
    provider.publish(keys);
    let file = files.path().join("rabbitmq.conf");
    std::fs::write(&file, format!("auth_backends.1 = rabbit_auth_backend_oauth2\n{lines}"))?;
    let discovery = format!("{}/.well-known/openid-configuration", provider.issuer);
    start(&vec![("config", file.display().to_string()), ("oauth_discovery_url", discovery)], &[]).await
}

fn signed(header: Value, claims: Value) -> String {
    Key::Rsa.sign(merged(json!({ "kid": "k" }), header), &merged(json!({ "iat": now(), "exp": now() + 3600 }), claims))
}

/// Checks that a token is that of an administrator called `name`, who may declare `orders` and not `payroll`.
async fn assert_grants(api: &Api, token: &str, name: &str) -> TestResult {
    let user = with_bearer(api, "whoami", token).await?.body;
    assert_eq!((&user["name"], &user["tags"]), (&json!(name), &json!(["administrator"])), "{user}");
    let client = api.with_login("ignored", token).connect().await?;
    client.declare("orders", Default::default(), NONE).await?;
    assert_refused(client.declare("payroll", Default::default(), NONE).await, 403, name);
    Ok(())
}

#[tokio::test]
async fn keycloak() -> TestResult {
    let lines = "auth_oauth2.resource_server_id = rabbitmq
        auth_oauth2.issuer = https://keycloak.example/realms/shop
        auth_oauth2.additional_scopes_key = extra_scope realm_access.roles resource_access.shop-broker.roles
        auth_oauth2.preferred_username_claims.1 = preferred_username";
    let certificate = json!({ "x5c": ["MIIC"], "x5t": "AAAA", "x5t#S256": "AAAA" });
    let key = |id, fields| merged(merged(Key::Rsa.jwk(id), certificate.clone()), fields);
    let keys = vec![key("e", json!({ "alg": "RSA-OAEP", "use": "enc" })), key("k", json!({ "alg": "RS256" }))];
    let (broker, api) = configured(lines, keys).await?;
    let usual = json!({
        "iss": "https://keycloak.example/realms/shop", "aud": ["rabbitmq", "account"], "sub": SUBJECT, "typ": "Bearer",
        "azp": "shop-app", "nbf": 0, "acr": "1", "allowed-origins": ["*"], "scope": "openid profile email",
        "realm_access": { "roles": ["offline_access"] }, "email_verified": false, "preferred_username": "alice",
    });
    let scopes = ["rabbitmq.tag:administrator", "rabbitmq.configure:*/orders"];
    for grant in [
        json!({ "scope": format!("profile {}", scopes.join(" ")) }),
        json!({ "extra_scope": scopes }),
        json!({ "realm_access": { "roles": scopes } }),
        json!({ "resource_access": { "account": { "roles": ["view-profile"] }, "shop-broker": { "roles": scopes } } }),
        json!({ "authorization": { "permissions": [{ "rsname": "none" }, { "rsid": SUBJECT, "scopes": scopes }] } }),
    ] {
        assert_grants(&api, &signed(NONE, merged(usual.clone(), grant)), "alice").await?;
    }
    assert!(!admits(&broker, "", &signed(json!({ "kid": "e" }), usual)).await?);
    Ok(())
}

#[tokio::test]
async fn entra_id() -> TestResult {
    let issuer = format!("https://login.microsoftonline.com/{TENANT}/v2.0");
    let lines = format!(
        "auth_oauth2.resource_server_id = {APPLICATION}
        auth_oauth2.issuer = {issuer}
        auth_oauth2.additional_scopes_key = roles scp
        auth_oauth2.preferred_username_claims.1 = preferred_username
        auth_oauth2.preferred_username_claims.2 = upn
        auth_oauth2.scope_aliases.1.alias = Broker.Admin
        auth_oauth2.scope_aliases.1.scope = {APPLICATION}.tag:administrator {APPLICATION}.configure:*/orders"
    );
    let more = json!({ "x5t": "k", "x5c": ["MIIC"], "cloud_instance_name": "microsoftonline.com", "issuer": issuer });
    let (broker, api) = configured(&lines, vec![merged(Key::Rsa.jwk("k"), more)]).await?;
    let roles = ["tag:administrator", "configure:*/orders"].map(|scope| format!("{APPLICATION}.{scope}"));
    let usual = json!({
        "aud": APPLICATION, "iss": issuer, "nbf": now(), "aio": "AXQAi/8", "oid": SUBJECT, "sub": SUBJECT, "tid": TENANT,
        "rh": "0.AQEA", "uti": "fqiBqXLPj0eQa82S", "ver": "2.0",
    });
    let token = |claims| signed(json!({ "x5t": "k" }), merged(usual.clone(), claims));
    let version_1 = json!({
        "ver": "1.0", "iss": format!("https://sts.windows.net/{TENANT}/"), "upn": "bob@example.com", "amr": ["pwd"],
        "roles": ["Broker.Admin"],
    });
    for (claims, name) in [
        (json!({ "preferred_username": "alice@example.com", "roles": roles }), "alice@example.com"),
        (json!({ "preferred_username": "alice@example.com", "scp": "User.Read Broker.Admin" }), "alice@example.com"),
        (json!({ "azp": APPLICATION, "azpacr": "1", "idtyp": "app", "roles": roles }), SUBJECT),
        (version_1, "bob@example.com"),
    ] {
        assert_grants(&api, &token(claims), name).await?;
    }
    // All tenants' tokens are signed with the same keys.
    let other_tenant = json!({ "iss": issuer.replace(TENANT, SUBJECT), "roles": roles });
    assert!(!admits(&broker, "", &token(other_tenant)).await?);
    Ok(())
}

#[tokio::test]
async fn auth0() -> TestResult {
    let lines = "auth_oauth2.resource_server_id = https://broker.example/api
        auth_oauth2.issuer = https://shop.auth0.example
        auth_oauth2.scope_prefix = rabbitmq.
        auth_oauth2.additional_scopes_key = permissions https://shop.example/roles";
    let key = merged(Key::Rsa.jwk("k"), json!({ "alg": "RS256", "x5t": "AAAA", "x5c": ["MIIC"] }));
    let (_broker, api) = configured(lines, vec![key]).await?;
    let scopes = ["rabbitmq.tag:administrator", "rabbitmq.configure:*/orders"];
    let usual = json!({
        "iss": "https://shop.auth0.example/", "sub": "auth0|123456", "azp": "my_client_id", "scope": "openid profile",
        "aud": ["https://broker.example/api", "https://shop.auth0.example/userinfo"],
    });
    let machine = json!({
        "sub": "my_client_id@clients", "aud": "https://broker.example/api", "gty": "client-credentials",
        "scope": scopes.join(" "),
    });
    for (kind, claims, name) in [
        ("JWT", json!({ "permissions": scopes }), "auth0|123456"),
        ("at+jwt", json!({ "https://shop.example/roles": scopes, "client_id": "my_client_id" }), "auth0|123456"),
        ("JWT", machine, "my_client_id@clients"),
    ] {
        assert_grants(&api, &signed(json!({ "typ": kind }), merged(usual.clone(), claims)), name).await?;
    }
    Ok(())
}
