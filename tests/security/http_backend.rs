//! RabbitMQ's HTTP backend, and what holds for every backend that the broker has to wait for.

use anyhow::Result;
use futures::future::try_join_all;

use crate::api::{Api, EVERYTHING};
use crate::method;
use crate::mocks::Service;
use crate::rig::{admits, begin_login, is_accepted, start};
use crate::support::wire::{NO_PROPERTIES, publish_frames};
use crate::support::*;

async fn backed(more: &[(&str, &str)]) -> Result<(Service, Process, Api)> {
    let service = Service::start().await?;
    let (broker, api) = start(&service.settings(), more).await?;
    Ok((service, broker, api.with_login("alice", "right")))
}

#[tokio::test]
async fn only_the_word_allow_admits() -> TestResult {
    let (service, broker, _) = backed(&[]).await?;
    for (body, is_allowed) in [
        ("allow", true),
        ("allow\n", true),
        ("ALLOW management\r\n", true),
        ("allowed", false),
        ("allow-list is empty", false),
        ("deny", false),
        ("deny allow", false),
        ("", false),
    ] {
        service.answer_by(move |_| Some(body));
        assert_eq!(admits(&broker, "alice", "hunter2").await?, is_allowed, "{body:?}");
    }
    broker.logged("neither allow nor deny").await?;
    assert!(!broker.log().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn the_service_gets_each_text_as_it_is_and_gives_the_tags() -> TestResult {
    for method in ["get", "post"] {
        let (service, _broker, api) = backed(&[("auth_http_method", method)]).await?;
        service.answer_by(|question| Some(if question["about"] == "user" { "allow monitoring ops" } else { "allow" }));
        let (name, password) = ("a&username=root é", "p+%20#\r\nHost: x");
        let user = api.with_login(name, password).get("whoami").await?;
        assert_eq!((&user["name"], &user["tags"]), (&json!(name), &json!(["monitoring", "ops"])));
        let login = &service.asked_about("user")[0];
        assert_eq!((&*login["username"], &*login["password"]), (name, password));

        api.connect().await?.send("amq.topic", "a&b=c", "a").await?;
        let (vhost, topic) = (service.asked_about("vhost").pop().unwrap(), &service.asked_about("topic")[0]);
        assert_eq!(["vhost", "ip", "tags"].map(|field| &*vhost[field]), ["/", "127.0.0.1", "monitoring ops"]);
        assert_eq!(["name", "permission", "routing_key"].map(|field| &*topic[field]), ["amq.topic", "write", "a&b=c"]);
    }
    Ok(())
}

#[tokio::test]
async fn an_answer_serves_many_messages_and_does_not_last() -> TestResult {
    let (service, broker, api) = backed(&[("auth_cache_ttl", "1h")]).await?;
    let queue = broker.client().await?.queue(NONE).await?;
    api.connect().await?.fill(&queue, 0..1000, persistent()).await?;
    assert_eq!(service.asked_about("resource").len(), 1);

    let (service, _broker, api) = backed(&[("auth_cache_ttl", "1s")]).await?;
    let client = api.connect().await?;
    client.send("amq.fanout", "", "a").await?;
    service.answer_by(|_| Some("deny"));
    eventually(true, async || Ok(client.send("amq.fanout", "", "a").await.is_err())).await
}

#[tokio::test]
async fn cached_logins_serve_only_the_same_password() -> TestResult {
    let (service, broker, _) = backed(&[("auth_cache_logins", "true"), ("auth_cache_ttl", "1h")]).await?;
    for (password, is_right) in [("right", true), ("right", true), ("wrong", false), ("right", true)] {
        assert_eq!(admits(&broker, "alice", password).await?, is_right);
    }
    assert_eq!(service.asked_about("user").len(), 2);
    Ok(())
}

#[tokio::test]
async fn what_follows_an_open_question_waits_and_keeps_its_order() -> TestResult {
    let (service, broker, api) = backed(&[("auth_timeout", "5m")]).await?;
    let owner = broker.client().await?;
    let queue = owner.bound("amq.topic", "#").await?;
    let client = api.connect().await?;
    service.answer_by(|question| match question.get("routing_key").map(String::as_str) {
        Some("slow") => None,
        _ => Some("allow"),
    });
    for (key, body) in [("quick", "a"), ("slow", "b"), ("quick", "c"), ("new", "d")] {
        client.basic_publish("amq.topic".into(), key.into(), Default::default(), body.as_bytes(), persistent()).await?;
    }
    service.was_asked(1, "routing_key", "slow").await?;
    eventually(1, async || owner.depth(&queue).await).await?;
    service.answer_by(|question| {
        Some(if question.get("routing_key").is_some_and(|key| key == "secret") { "deny" } else { "allow" })
    });
    client.send("amq.topic", "quick", "e").await?;
    let copied = client.publish("amq.topic", "quick", "f", with_headers(json!({ "BCC": ["new", "secret"] }))).await;
    assert_refused(copied, 403, "secret");
    assert_eq!(owner.contents(&queue).await?, "abcde");
    Ok(())
}

#[tokio::test]
async fn a_hung_backend_holds_up_only_those_who_need_it() -> TestResult {
    let (service, broker, api) = backed(&[("auth_timeout", "5m")]).await?;
    let (bystander, connected) = (broker.client().await?, api.connect().await?);
    let queue = bystander.queue(NONE).await?;
    connected.put(&queue, "a").await?;
    let mut asking = Wire::open(&api.amqp_url("%2f")).await?;
    service.answer_by(|_| None);
    asking.write(&publish_frames(1, &queue, NO_PROPERTIES, b"z")).await?;
    let names = Vec::from_iter((0..100).map(|user| format!("user{user}")));
    let mut waiting = try_join_all(names.iter().map(|name| begin_login(&broker, b"", name, "right"))).await?;
    service.was_asked(102, "password", "right").await?;

    bystander.put(&queue, "b").await?;
    assert_eq!(broker.client().await?.contents(&queue).await?, "ab");
    assert_eq!(api.with_login("guest", "guest").get("whoami").await?["name"], "guest");

    service.answer_by(|question| Some(Service::usual(question)));
    assert_eq!(try_join_all(waiting.iter_mut().map(is_accepted)).await?, [true; 100]);
    asking.call(&method!(1, Basic basic::Qos {})).await?;
    assert_eq!(bystander.contents(&queue).await?, "z");
    Ok(())
}

#[tokio::test]
async fn a_backend_that_is_slow_or_down_refuses_and_the_log_says_why() -> TestResult {
    let (service, broker, _) = backed(&[("auth_timeout", "100ms"), ("auth_backends", "http,internal")]).await?;
    service.answer_by(|_| None);
    assert!(!admits(&broker, "alice", "right").await?);
    assert!(broker.logged("a backend for logins is unavailable").await?.contains("http"));
    assert!(admits(&broker, "guest", "guest").await?);
    assert!(service.asked_about("user").iter().all(|login| login["username"] == "alice"));

    let (_service, broker, api) = backed(&[("auth_http_resource_url", "http://127.0.0.1:1/resource")]).await?;
    assert_refused(api.connect().await?.queue(NONE).await, 403, "refused");
    broker.logged("127.0.0.1:1").await.map(drop)
}

#[tokio::test]
async fn the_api_asks_about_what_a_request_touches() -> TestResult {
    let (service, _broker, api) = backed(&[]).await?;
    service.answer_by(|question| match question.get("name").or(question.get("vhost")).map(String::as_str) {
        None => Some("allow management"),
        Some("payroll" | "other") => Some("deny"),
        Some(_) => Some("allow"),
    });
    api.with_login("guest", "guest").put("vhosts/other", NONE).await?;
    assert_eq!(api.column("vhosts", "name").await?, json!(["/"]));
    api.put("queues/%2F/orders", json!({})).await?;
    api.call("PUT", "queues/%2F/payroll", json!({})).await?.assert_refused(401, "refused");
    assert_eq!(api.call("PUT", "queues/other/orders", json!({})).await?.status, 401);
    Ok(())
}

#[tokio::test]
async fn a_server_named_queue_is_asked_about_once() -> TestResult {
    let (service, _broker, api) = backed(&[]).await?;
    let client = api.connect().await?;
    let queue = within("the queue", client.declare("", Default::default(), NONE)).await??;
    let asked = Vec::from_iter(service.asked_about("resource").into_iter().map(|question| question["name"].clone()));
    assert_eq!(asked, [queue.name().as_str()]);
    assert_ne!(client.declare("", Default::default(), NONE).await?.name(), queue.name());
    Ok(())
}

#[tokio::test]
async fn a_request_keeps_its_answers_while_it_waits_for_more() -> TestResult {
    let (service, _broker, api) = backed(&[("auth_cache_ttl", "1s"), ("auth_timeout", "5m")]).await?;
    let client = api.connect().await?;
    service.answer_by(|question| (question["about"] != "topic").then_some("allow"));
    let outlast_the_first_answer = async {
        service.was_asked(1, "about", "topic").await?;
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
        service.answer_by(|question| (question["about"] == "topic").then_some("allow"));
        Ok(())
    };
    tokio::try_join!(client.send("amq.topic", "key", "a"), outlast_the_first_answer).map(drop)
}

#[tokio::test]
async fn what_a_client_has_published_before_it_hangs_up_arrives() -> TestResult {
    let (service, broker, api) = backed(&[("auth_timeout", "5m")]).await?;
    let owner = broker.client().await?;
    let queue = owner.queue(NONE).await?;
    let mut wire = Wire::open(&api.amqp_url("%2f")).await?;
    service.answer_by(|_| None);
    wire.write(&publish_frames(1, &queue, NO_PROPERTIES, b"a").repeat(20)).await?;
    drop(wire);
    service.was_asked(1, "about", "resource").await?;
    service.answer_by(|_| Some("allow"));
    eventually(20, async || owner.depth(&queue).await).await?;
    eventually(json!(["guest"]), async || api.with_login("guest", "guest").column("connections", "user").await).await
}

#[tokio::test]
async fn a_client_that_has_hung_up_gets_no_deliveries_while_its_publishes_wait() -> TestResult {
    let (service, broker, api) = backed(&[("auth_timeout", "5m")]).await?;
    let owner = broker.client().await?;
    let queue = owner.queue(NONE).await?;
    let mut wire = Wire::open(&api.amqp_url("%2f")).await?;
    wire.call(&method!(1, Basic basic::Consume { queue: queue.as_str().into(), no_ack: true })).await?;
    service.answer_by(|_| None);
    wire.write(&publish_frames(1, &queue, NO_PROPERTIES, b"b")).await?;
    drop(wire);
    eventually(json!([]), async || api.with_login("guest", "guest").get("consumers").await).await?;
    owner.put(&queue, "a").await?;
    service.answer_by(|_| Some("allow"));
    eventually(2, async || owner.depth(&queue).await).await
}

#[tokio::test]
async fn right_passwords_are_checked_side_by_side() -> TestResult {
    let (service, broker, _) = backed(&[("auth_timeout", "5m")]).await?;
    service.answer_by(|_| None);
    let mut logins = try_join_all((0..100).map(|_| begin_login(&broker, b"", "alice", "right"))).await?;
    service.was_asked(100, "password", "right").await?;
    service.answer_by(|_| Some("allow"));
    assert_eq!(try_join_all(logins.iter_mut().map(is_accepted)).await?, [true; 100]);
    Ok(())
}

#[tokio::test]
async fn a_pair_has_the_tags_of_both_backends_and_the_limits_of_the_brokers_user() -> TestResult {
    let (service, _broker, alice) = backed(&[("auth_backends", "http+internal,internal")]).await?;
    alice.with_login("guest", "guest").add_user("alice", "", EVERYTHING).await?;
    service.answer_by(|_| Some("allow impersonator"));
    alice.connect().await?.publish("amq.fanout", "", "a", persistent().with_user_id("bob".into())).await?;

    let (service, _broker, api) = backed(&[("auth_backends", "internal+http")]).await?;
    service.answer_by(|_| Some("allow"));
    let guest = api.with_login("guest", "guest");
    guest.put("user-limits/guest/max-connections", json!({ "value": 1 })).await?;
    let _first = guest.connect().await?;
    assert_eq!(service.asked_about("vhost").pop().unwrap()["tags"], "administrator");
    assert_refused(guest.connect().await, 530, "limit");
    Ok(())
}
