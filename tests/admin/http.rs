//! Requests that are malformed, too large, or sent by another site's page.

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let nested = |depth| format!(r#"{{"arguments": {}1{}}}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth));
    for (path, body, status, cause) in [
        ("queues/%2F/q".into(), nested(5000), 400, "recursion limit"),
        ("queues/%2F/q".into(), " ".repeat((1 << 20) + 1), 413, "limit"),
        ("queues/%2F/q".into(), r#"{"durable": 7}"#.into(), 400, "durable"),
        ("queues/%2F/q".into(), json!({ "arguments": { "k".repeat(256): 1 } }).to_string(), 400, "255 bytes"),
        (format!("queues/%2F/{}", "q".repeat(256)), String::new(), 400, "255 bytes"),
    ] {
        api.send("PUT", &path, body).await?.assert_refused(status, cause);
    }
    let refusal = api.call("POST", "node/authenticate", json!({ "username": "a", "password": 987654 })).await?;
    assert!(refusal.status == 400 && !refusal.body.to_string().contains("987654"), "{refusal:?}");
    api.call("GET", "overview?lengths_age=4000000000&lengths_incr=1", NONE).await?.assert_refused(400, "samples");
    assert_eq!(api.get("queues").await?, json!([]));

    assert_eq!(api.send("PUT", "queues/%2F/deep", nested(120)).await?.status, 201);
    assert_eq!(api.column("queues?columns=name,arguments.a&sort=arguments", "name").await?, json!(["deep"]));
    Ok(())
}

#[tokio::test]
async fn a_page_of_another_site_cannot_change_anything() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    for (header, value, status) in [
        ("sec-fetch-site", "cross-site", 403),
        ("origin", "http://elsewhere.example", 403),
        ("origin", "null", 403),
        ("origin", &api.root, 201),
        ("sec-fetch-site", "same-origin", 204),
    ] {
        assert_eq!(Answer::to(api.request("PUT", "vhosts/v").header(header, value)).await?.status, status, "{value}");
    }
    Ok(())
}
