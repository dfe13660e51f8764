//! Guessing is slowed, and nobody else is. A PROXY header gives each client the address that its test needs.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::{join_all, try_join_all};

use crate::api::{Answer, Api, EVERYTHING, PASSWORD, managed};
use crate::rig::{admits, admits_from, begin_login, from, is_accepted, metric};
use crate::support::*;

const THROTTLED: &str = "leveret_auth_attempts_throttled_total";
const FAILED: &str = "rabbitmq_auth_attempts_failed_total";

async fn proxied() -> Result<(Process, Api)> {
    let (broker, api) = managed(&[("proxy_protocol", "true")]).await?;
    for name in ["alice", "bob"] {
        api.add_user(name, "management", EVERYTHING).await?;
    }
    Ok((broker, api))
}

#[tokio::test]
async fn a_flood_of_wrong_passwords_gets_few_checked_and_leaves_others_alone() -> TestResult {
    let (broker, api) = proxied().await?;
    let attacker = from("203.0.113.9");
    let mut flood = try_join_all((0..200).map(|_| begin_login(&broker, &attacker, "alice", "wrong"))).await?;
    for _ in 0..20 {
        assert!(admits_from(&broker, "198.51.100.1", "alice", PASSWORD).await?);
        assert!(admits_from(&broker, "203.0.113.9", "bob", PASSWORD).await?);
    }
    assert_eq!(try_join_all(flood.iter_mut().map(is_accepted)).await?, [false; 200]);
    assert_eq!(metric(&api, FAILED).await?, 200);
    assert!(metric(&api, THROTTLED).await? > 100);
    // Nobody is locked out, even at the address of the flood.
    assert!(admits_from(&broker, "203.0.113.9", "alice", PASSWORD).await?);
    Ok(())
}

#[tokio::test]
async fn after_ten_failures_even_the_right_password_waits_whichever_way_they_came() -> TestResult {
    let (broker, api) = managed(&[]).await?;
    let at_console = async || {
        let form = "username=guest&password=wrong";
        let request =
            api.anonymous().request("POST", "/login").header("content-type", "application/x-www-form-urlencoded");
        Answer::to(request.body(form)).await
    };
    for _ in 0..3 {
        assert!(!admits(&broker, "guest", "wrong").await?);
        assert_eq!(api.with_login("guest", "wrong").status("GET", "whoami").await?, 401);
        assert_ne!(at_console().await?.status, 200);
    }
    // There is a second failure more than it takes, in case one has been forgotten.
    assert!(!admits(&broker, "guest", "wrong").await?);
    let before = Instant::now();
    assert!(!admits(&broker, "guest", "wrong").await?);
    assert!(admits(&broker, "guest", "guest").await?);
    assert!(before.elapsed() >= Duration::from_millis(250));
    Ok(())
}

#[tokio::test]
async fn the_api_answers_429_to_those_that_it_has_not_checked() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let guesser = api.with_login("nobody", "wrong");
    let statuses = try_join_all((0..80).map(|_| guesser.status("GET", "whoami"))).await?;
    let unchecked = statuses.iter().filter(|status| **status == 429).count();
    assert!(unchecked > 0 && statuses.iter().all(|status| matches!(status, 401 | 429)), "{statuses:?}");
    assert_eq!(metric(&api, THROTTLED).await?, unchecked as u64);
    Ok(())
}

#[tokio::test]
async fn one_password_on_many_names_is_slowed_but_not_for_who_has_logged_in_there() -> TestResult {
    let (broker, api) = proxied().await?;
    assert!(admits_from(&broker, "203.0.113.9", "bob", PASSWORD).await?);
    let (attacker, names) = (from("203.0.113.9"), Vec::from_iter((0..300).map(|user| format!("user{user}"))));
    let mut spray = try_join_all(names.iter().map(|name| begin_login(&broker, &attacker, name, "summer"))).await?;
    let bystanders = join_all((0..20).map(|_| admits_from(&broker, "203.0.113.9", "bob", PASSWORD))).await;
    assert!(bystanders.into_iter().all(|login| login.unwrap()));
    try_join_all(spray.iter_mut().map(is_accepted)).await?;
    assert!(metric(&api, THROTTLED).await? > 0);
    Ok(())
}

#[tokio::test]
async fn it_can_be_switched_off() -> TestResult {
    let (broker, api) = managed(&[("login_throttle", "false")]).await?;
    try_join_all((0..80).map(|_| admits(&broker, "guest", "wrong"))).await?;
    assert_eq!((metric(&api, FAILED).await?, metric(&api, THROTTLED).await?), (80, 0));
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_in_a_links_uri_is_counted_and_audited() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let alice = api.add_user("alice", "policymaker", EVERYTHING).await?;
    let value =
        json!({ "src-uri": "amqp://guest:hunter2@", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b" });
    assert!(alice.put("parameters/shovel/%2F/move", json!({ "value": value })).await.is_err());
    assert_eq!(metric(&api, FAILED).await?, 1);
    let records = api.get("audit").await?;
    let refusal = records.as_array().unwrap().iter().find(|record| record["kind"] == "refusal").unwrap();
    assert_eq!([&refusal["user"], &refusal["action"]], ["alice", "use a login in a link"]);
    assert!(!records.to_string().contains("hunter2"));
    Ok(())
}
