use lapin::BasicProperties;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::{PASSWORD, of_type};
use crate::pki::{Authority, request};
use crate::rig::*;
use crate::support::*;
use crate::tool::Ctl;

const HERE: &str = "amqp:///site";

fn shovel(from: &str, to: &str, keys: Value) -> Value {
    merged(
        json!({ "src-uri": from, "src-queue": "in", "dest-uri": to, "dest-queue": "out", "reconnect-delay": 0.05 }),
        keys,
    )
}

async fn status(site: &Site) -> anyhow::Result<Value> {
    site.api.get("shovels/vhost/site/s").await
}

async fn await_failure(site: &Site, text: &str) -> TestResult {
    eventually(true, async || Ok(status(site).await?["reason"].as_str().is_some_and(|reason| reason.contains(text))))
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_shovel_keeps_the_order_and_every_property() -> TestResult {
    let site = Site::leveret_with(crate::api::SHORT_OF_MEMORY).await?;
    let client = site.client().await?;
    client.named_queue("in", NONE).await?;
    site.api.put("users/alice", json!({ "password": PASSWORD, "tags": "" })).await?;
    site.api.permit(VHOST, "alice", crate::api::EVERYTHING).await?;
    let properties = with_headers(json!({ "z": 1, "a": [true] })).with_user_id("alice".into()).with_priority(3);
    Client::connect(&site.api.as_user("alice").amqp_url(VHOST)).await?.put_with("in", "a", properties.clone()).await?;
    client.fill("in", 0..3000, persistent()).await?;

    site.set("shovel", "s", shovel(HERE, HERE, NONE)).await?;
    eventually(json!(3001), async || Ok(status(&site).await?["forwarded"].clone())).await?;
    let first = client.get("out").await?;
    assert_eq!(first.properties, properties);
    assert_eq!(client.numbers("out", 3000, NONE).await?, Vec::from_iter(0..3000));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_end_has_only_the_permissions_of_its_user() -> TestResult {
    let site = Site::leveret().await?;
    let client = site.client().await?;
    client.named_queue("in", NONE).await?;
    client.put("in", "a").await?;
    site.api.put("users/ops", json!({ "password": PASSWORD, "tags": "policymaker" })).await?;
    site.api.permit(VHOST, "ops", [".*", ".*", "^$"]).await?;
    let offer = async |from: &str| {
        site.api
            .as_user("ops")
            .call("PUT", "parameters/shovel/site/s", json!({ "value": shovel(from, HERE, NONE) }))
            .await
    };
    offer("amqp:///%2F").await?.assert_refused(400, "may not connect to vhost");
    offer("amqp://guest@/site").await?.assert_refused(400, "may not log in");
    offer("amqp://guest:wrong@/site").await?.assert_refused(400, "may not log in");
    offer("amqps://elsewhere.invalid?certfile=key.pem").await?.assert_refused(400, "only an administrator");
    assert_eq!(offer(HERE).await?.status, 201);
    await_failure(&site, "403").await?;

    // An import by an administrator does not lend the shovel that one's permissions.
    site.api.post("definitions", site.api.get("definitions").await?).await?;
    site.api.delete("shovels/vhost/site/s/restart").await?;
    await_failure(&site, "403").await?;
    assert_eq!(client.depth("in").await?, 1);
    site.api.permit(VHOST, "ops", crate::api::EVERYTHING).await?;
    assert_eq!(await_contents(&client, "out", 1).await?, "a");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_destination_gets_every_message_in_order_and_none_passes_its_delivery_limit() -> TestResult {
    let site = Site::leveret().await?;
    let client = site.client().await?;
    client.named_queue("in", merged(of_type("quorum"), json!({ "x-delivery-limit": 1 }))).await?;
    client.put("in", "abcdefgh").await?;
    let limit = json!({ "dest-queue-args": { "x-max-length": 2, "x-overflow": "reject-publish" } });
    site.set("shovel", "s", shovel(HERE, HERE, limit)).await?;
    eventually(json!("blocked"), async || Ok(status(&site).await?["state"].clone())).await?;
    let mut taken = Vec::new();
    for left in (1..=8).rev() {
        eventually(left.min(2), async || client.depth("out").await).await?;
        let message = client.get("out").await?;
        message.ack(Default::default()).await?;
        taken.push(message);
    }
    assert_eq!(letters(&taken), "abcdefgh");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_fails_the_shovel_uses_up_no_other_messages_delivery_limit() -> TestResult {
    let (site, far) = (Site::leveret().await?, Site::leveret_with(&[("max_message_size", "1500")]).await?);
    let (client, receiver) = (site.client().await?, far.client().await?);
    client.named_queue("in", merged(of_type("quorum"), json!({ "x-delivery-limit": 4 }))).await?;
    receiver.named_queue("out", NONE).await?;
    client.send("", "in", &"x".repeat(2000)).await?;
    client.fill("in", 0..50, persistent()).await?;
    site.set("shovel", "s", shovel(HERE, &far.uri(), NONE)).await?;
    assert_eq!(receiver.numbers("out", 50, NONE).await?, Vec::from_iter(0..50));

    client.put("in", "a").await?;
    eventually(json!([1000]), async || site.api.column("consumers/site", "prefetch_count").await).await
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_blocked_shovel_holds_in_this_broker_does_not_time_out() -> TestResult {
    let site = Site::leveret().await?;
    let client = site.client().await?;
    for queue in ["in", "witness"] {
        client.named_queue(queue, json!({ "x-ack-timeout": 1000 })).await?;
        client.put(queue, "abcd").await?;
    }
    let limit = json!({ "dest-queue-args": { "x-max-length": 2, "x-overflow": "reject-publish" } });
    site.set("shovel", "s", shovel(HERE, HERE, limit)).await?;
    eventually(json!("blocked"), async || Ok(status(&site).await?["state"].clone())).await?;
    client.get("witness").await?;
    eventually(4, async || client.depth("witness").await).await?;
    assert_eq!((client.depth("in").await?, &status(&site).await?["pending"]), (0, &json!(2)));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_destination_queue_that_is_deleted_is_declared_again_and_nothing_is_lost() -> TestResult {
    let site = Site::leveret().await?;
    let client = site.client().await?;
    site.set("shovel", "s", shovel(HERE, HERE, NONE)).await?;
    eventually(json!("running"), async || Ok(status(&site).await?["state"].clone())).await?;
    client.delete("out").await?;
    client.put("in", "a").await?;
    assert_eq!(await_contents(&client, "out", 1).await?, "a");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alarm_at_the_destination_holds_the_shovel_back_until_it_ends() -> TestResult {
    let (source, destination) = (Site::leveret().await?, Site::leveret().await?);
    let (from, to) = (source.client().await?, destination.client().await?);
    from.named_queue("in", NONE).await?;
    from.fill("in", 0..500, persistent()).await?;
    destination.ctl("set_vm_memory_high_watermark absolute 1").ok();
    eventually(503, async || destination.api.status("GET", "health/checks/alarms").await).await?;
    source.set("shovel", "s", shovel(HERE, &destination.uri(), json!({ "src-prefetch-count": 100 }))).await?;
    eventually(json!("blocked"), async || Ok(status(&source).await?["state"].clone())).await?;
    assert_eq!((from.depth("in").await?, to.depth("out").await?), (400, 0));
    destination.ctl("set_vm_memory_high_watermark 0.9").ok();
    assert_eq!(to.numbers("out", 500, NONE).await?, Vec::from_iter(0..500));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_restart_in_the_middle_moves_no_message_twice() -> TestResult {
    let (mut source, destination) = (Site::leveret().await?, Site::leveret().await?);
    let (from, to) = (source.client().await?, destination.client().await?);
    from.named_queue("in", NONE).await?;
    to.named_queue("out", NONE).await?;
    from.fill("in", 0..6000, persistent()).await?;
    source.set("shovel", "s", shovel(HERE, &destination.uri(), json!({ "src-prefetch-count": 20 }))).await?;
    eventually(true, async || Ok(to.depth("out").await? > 0)).await?;
    source.restart(Signal::TERM).await?;
    assert_eq!(to.numbers("out", 6000, NONE).await?, Vec::from_iter(0..6000));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shovel_whose_source_is_down_says_why_and_shows_no_password_anywhere() -> TestResult {
    let (source, site) = (Site::leveret().await?, Site::leveret().await?);
    let uri = source.uri().replace("guest@", "hunter2@") + "?password=hunter2";
    let definition = shovel(&uri, HERE, NONE).to_string();
    let announced = site.ctl(&format!("set_parameter -p site shovel s `{definition}`")).ok();
    await_failure(&site, "ACCESS_REFUSED").await?;
    let metrics = site.api.get("/metrics/per-object").await?.to_string();
    assert!(metrics.contains(r#"leveret_links_down{kind=\"shovel\",vhost=\"site\",name=\"s\""#), "{metrics}");
    assert!(site.api.get("/metrics").await?.to_string().contains("leveret_links_down 1"));
    assert_eq!(site.process().json("shovel_status")[0]["state"], "terminated");
    let shown = [
        announced,
        metrics,
        site.ctl("shovel_status").ok(),
        site.process().log(),
        site.api.get("connections").await?.to_string(),
    ];
    assert!(!shown.concat().contains("hunter2"), "{shown:?}");

    site.ctl("restart_shovel -p site s").ok();
    site.ctl("delete_shovel -p site s").ok();
    site.ctl("delete_shovel -p site s").fails(69, "was not found");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_falls_silent_is_given_up_by_its_heartbeats() -> TestResult {
    let (source, site) = (Site::leveret().await?, Site::leveret().await?);
    site.set("shovel", "s", shovel(&(source.uri() + "?heartbeat=1"), HERE, NONE)).await?;
    eventually(json!("running"), async || Ok(status(&site).await?["state"].clone())).await?;
    source.process().signal(Signal::STOP)?;
    await_failure(&site, "heartbeats").await?;
    source.process().signal(Signal::CONT)?;
    source.client().await?.put("in", "a").await?;
    assert_eq!(await_contents(&site.client().await?, "out", 1).await?, "a");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_checks_the_server_unless_told_not_to_and_can_log_in_with_a_certificate() -> TestResult {
    let (authority, files) = (Authority::new("Shop"), tempfile::tempdir()?);
    let file = |name: &str, text: String| {
        std::fs::write(files.path().join(name), text).unwrap();
        files.path().join(name).display().to_string()
    };
    let both = |name: &str| {
        let identity = authority.issue(request(name));
        file(name, identity.certificate.pem() + &identity.key.serialize_pem())
    };
    let (ca, server, guest) = (file("ca", authority.pem()), both("server"), both("guest"));
    let tls = [("tls_certificate", &*server), ("tls_key", &server), ("tls_client_ca", &ca), ("amqps_port", "0")];
    let source = Site::leveret_with(&[&tls[..], &[("tls_login_from", "common_name")]].concat()).await?;
    let address = source.process().listener("AMQPS").await?;
    let site = Site::leveret().await?;
    let (from, to) = (source.client().await?, site.client().await?);
    from.named_queue("in", NONE).await?;

    for (query, fault) in [
        ("", "UnknownIssuer"),
        ("cacertfile=/dev/zero", "no PEM file"),
        (&format!("cacertfile={ca}&server_name_indication=other"), "not valid for name"),
    ] {
        site.set("shovel", "s", shovel(&format!("amqps://{address}/site?{query}"), HERE, NONE)).await?;
        await_failure(&site, fault).await?;
    }
    let by_certificate =
        format!("nobody:wrong@{address}/site?cacertfile={ca}&certfile={guest}&auth_mechanism=external");
    for uri in [format!("{address}/site?cacertfile={ca}"), format!("{address}/site?verify=verify_none"), by_certificate]
    {
        site.set("shovel", "s", shovel(&format!("amqps://{uri}"), HERE, NONE)).await?;
        eventually(json!("running"), async || Ok(status(&site).await?["state"].clone())).await?;
        from.put_with("in", "a", BasicProperties::default()).await?;
        assert_eq!(await_contents(&to, "out", 1).await?, "a");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_sends_nonsense_fails_the_shovel_and_nothing_else() -> TestResult {
    let site = Site::leveret().await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    site.set(
        "shovel",
        "s",
        shovel(&format!("amqp://{}", listener.local_addr()?), HERE, json!({ "reconnect-delay": 0.01 })),
    )
    .await?;
    let mut random = fastrand::Rng::with_seed(17);
    for round in 0..8 {
        let (mut peer, _) = within("the shovel", listener.accept()).await??;
        let payload: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(30).collect();
        let frame = [&[round % 4, 0, round % 3, 0, 0, 0, 30][..], &payload, &[0xce]].concat();
        tokio::io::AsyncWriteExt::write_all(&mut peer, &frame).await?;
        within("the hang-up", tokio::io::copy(&mut peer, &mut tokio::io::sink())).await?.ok();
    }
    assert_eq!(status(&site).await?["state"], "terminated");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn shovels_move_messages_to_rabbitmq_and_back_in_every_ack_mode() -> TestResult {
    let (rabbit, site) = (Site::rabbitmq().await?, Site::leveret().await?);
    let client = site.client().await?;
    client.named_queue("in", NONE).await?;
    client.named_queue("out", NONE).await?;
    for mode in ["on-confirm", "on-publish", "no-ack"] {
        let far = json!({ "ack-mode": mode, "dest-queue": "far", "dest-queue-args": of_type("quorum") });
        site.set("shovel", "s", shovel(HERE, &rabbit.uri(), merged(far, json!({ "src-delete-after": "never" }))))
            .await?;
        eventually(json!("running"), async || Ok(status(&site).await?["state"].clone())).await?;
        site.set("shovel", "back", shovel(&rabbit.uri(), HERE, json!({ "ack-mode": mode, "src-queue": "far" })))
            .await?;
        client.fill("in", 0..2000, persistent()).await?;
        assert_eq!(client.numbers("out", 2000, NONE).await?, Vec::from_iter(0..2000), "{mode}");
    }
    Ok(())
}
