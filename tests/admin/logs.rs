//! The log says who and why, and never holds a secret.

use serde_json::Value;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn no_password_or_hash_is_logged_at_any_level() -> TestResult {
    let (broker, api) = managed(&[("log_level", "trace"), ("default_pass", "SECRET0")]).await?;
    let api = api.with_login("guest", "SECRET0");
    let user = json!({ "name": "u", "password": "SECRET1", "tags": "management" });
    api.put("users/u", user.clone()).await?;
    api.post("definitions", json!({ "users": [user] })).await?;
    api.get("auth/hash_password/SECRET2").await?;
    api.post("node/authenticate", json!({ "username": "u", "password": "SECRET3" })).await?;
    let hash = api.get("users/u").await?["password_hash"].clone();
    for user in [json!({ "password": ["SECRET4"] }), json!({ "password_hash": "SECRET5!" })] {
        let answer =
            api.call("POST", "definitions", json!({ "users": [merged(user, json!({ "name": "v" }))] })).await?;
        answer.assert_refused(400, "users[0]");
        assert!(!answer.body.to_string().contains("SECRET"));
    }
    let wrong = api.with_login("u", "SECRET6");
    assert_eq!(wrong.status("GET", "whoami").await?, 401);
    assert!(wrong.connect().await.is_err());
    api.connect().await?.round_trip().await?;
    api.delete("users/u").await?;

    broker.logged("users deleted").await?;
    let log = broker.log();
    assert!(!log.contains("SECRET") && !log.contains(hash.as_str().unwrap()), "{log}");
    Ok(())
}

#[tokio::test]
async fn refused_logins_and_protocol_errors_say_who_and_why() -> TestResult {
    let (broker, api) = managed(&[("log_format", "json")]).await?;
    let untagged = api.add_user("untagged", "", EVERYTHING).await?;
    assert!(api.with_login("intruder", "x").connect().await.is_err());
    api.with_login("prowler", "x").status("GET", "whoami").await?;
    untagged.status("GET", "whoami").await?;
    assert!(untagged.connect().await?.purge("missing").await.is_err());
    broker.logged("no queue 'missing'").await?;

    let lines: Vec<Value> = broker.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    for (who, why) in [
        ("intruder", "invalid credentials"),
        ("prowler", "invalid credentials"),
        ("untagged", "no management tag"),
        ("untagged", "no queue 'missing'"),
    ] {
        let tells =
            |line: &Value| line["user"] == who && [why, "127.0.0.1"].iter().all(|part| line.to_string().contains(part));
        assert!(lines.iter().any(tells), "nothing about {who} and {why} in {}", broker.log());
    }
    assert!(lines.iter().any(|line| line["user"] == "untagged" && line["by"] == "guest"), "{}", broker.log());
    Ok(())
}

#[tokio::test]
async fn a_name_cannot_forge_a_line_of_the_log() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    api.with_login("x\nforged", "x").status("GET", "whoami").await?;
    api.put("vhosts/x%0Aforged", NONE).await?;
    api.put("users/x%0Aforged", json!({ "tags": "" })).await?;
    broker.logged("user set").await?;
    assert!(!broker.log().contains("\nforged"), "{}", broker.log());
    Ok(())
}
