use anyhow::Result;
use rustix::process::Signal;

use crate::rig::*;
use crate::support::*;

/// Each site federates `news` from the one before it, and has a queue `inbox` that gets all of it.
async fn ring(sites: &[Site]) -> TestResult {
    let mut clients = Vec::new();
    for (index, site) in sites.iter().enumerate() {
        let client = site.client().await?;
        client.named_exchange("news", "topic").await?;
        client.subscribe("inbox", "news", "#").await?;
        site.federate("news", &sites[(index + sites.len() - 1) % sites.len()], json!({ "max-hops": 10 })).await?;
        clients.push(client);
    }
    for site in sites {
        // Its own binding, and one from each other site.
        site.await_keys("news", &vec!["#"; sites.len()]).await?;
    }
    let mut seen = vec![String::new(); sites.len()];
    let letters = &"abcdef"[..2 * sites.len()];
    for (letter, publisher) in letters.chars().zip(clients.iter().cycle()) {
        publisher.send("news", "key", &letter.to_string()).await?;
        for (client, seen) in clients.iter().zip(&mut seen) {
            while !seen.ends_with(letter) {
                let message = client.get("inbox").await?;
                message.ack(Default::default()).await?;
                seen.push_str(std::str::from_utf8(&message.data)?);
            }
        }
    }
    assert_eq!(seen, vec![letters; sites.len()]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_ring_of_brokers_with_one_name_each_gets_each_message_once() -> TestResult {
    ring(&[Site::leveret().await?, Site::leveret().await?, Site::leveret().await?]).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn in_a_ring_with_rabbitmq_each_gets_each_message_once() -> TestResult {
    let named = async |name| Site::leveret_with(&[("cluster_name", name)]).await;
    ring(&[named("one").await?, Site::rabbitmq().await?, named("two").await?]).await?;
    ring(&[Site::leveret().await?, Site::rabbitmq().await?]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_goes_no_further_than_max_hops() -> TestResult {
    let sites = [Site::leveret().await?, Site::leveret().await?, Site::leveret().await?];
    let mut clients = Vec::new();
    for site in &sites {
        clients.push(site.client().await?);
        clients.last().unwrap().named_exchange("news", "topic").await?;
        clients.last().unwrap().subscribe("inbox", "news", "#").await?;
    }
    for pair in sites.windows(2) {
        pair[1].federate("news", &pair[0], NONE).await?;
    }
    for site in &sites[..2] {
        site.await_keys("news", &["#", "#"]).await?;
    }
    clients[0].send("news", "key", "a").await?;
    assert_eq!(await_contents(&clients[1], "inbox", 1).await?, "a");
    clients[1].send("news", "key", "b").await?;
    assert_eq!(clients[2].get("inbox").await?.data, b"b");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn two_brokers_with_one_name_each_get_all_that_their_upstream_has() -> TestResult {
    let upstream = Site::leveret().await?;
    let sites = [Site::leveret().await?, Site::leveret().await?];
    for site in &sites {
        let client = site.client().await?;
        client.named_exchange("news", "fanout").await?;
        client.subscribe("inbox", "news", "k").await?;
        site.federate("news", &upstream, NONE).await?;
    }
    upstream.await_keys("news", &["k", "k"]).await?;
    let publisher = upstream.client().await?;
    for body in ["a", "b"] {
        publisher.send("news", "", body).await?;
    }
    for site in &sites {
        assert_eq!(await_contents(&site.client().await?, "inbox", 2).await?, "ab");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_wait_upstream_through_a_restart_and_a_change_and_stale_bindings_go() -> TestResult {
    let (upstream, mut site) = (Site::leveret().await?, Site::leveret().await?);
    let (publisher, client) = (upstream.client().await?, site.client().await?);
    client.named_exchange("news", "topic").await?;
    client.subscribe("inbox", "news", "kept").await?;
    client.bind("inbox", "news", "stale", NONE).await?;
    site.federate("news", &upstream, NONE).await?;
    upstream.await_keys("news", &["kept", "stale"]).await?;

    upstream.cut();
    eventually(vec!["error".to_owned()], async || site.listed("federation-links", "status").await).await?;
    publisher.send("news", "kept", "a").await?;
    client.unbind("inbox", "news", "stale", NONE).await?;
    site.federate("news", &upstream, json!({ "message-ttl": 3_600_000 })).await?;
    site.restart(Signal::TERM).await?;
    upstream.mend()?;
    assert_eq!(await_contents(&site.client().await?, "inbox", 1).await?, "a");
    upstream.await_keys("news", &["kept"]).await
}

/// Many bindings make the moment long in which the new queue has not got them all.
async fn replaced_queue(upstream: &Site, site: &Site) -> TestResult {
    let (publisher, client) = (upstream.client().await?, site.client().await?);
    let await_status = async |status: &str| {
        eventually(vec![status.to_owned()], async || site.listed("federation-links", "status").await).await
    };
    client.named_exchange("news", "topic").await?;
    client.named_queue("inbox", NONE).await?;
    for key in 700..1000 {
        client.bind("inbox", "news", &key.to_string(), NONE).await?;
    }
    site.federate("news", upstream, NONE).await?;
    await_status("running").await?;
    let queues = upstream.listed("queues", "name").await?;

    site.federate("news", upstream, json!({ "message-ttl": 3_600_000 })).await?;
    eventually(json!(3_600_000), async || {
        let all = upstream.api.get("queues/site?disable_stats=true").await?;
        let queue = all.as_array().into_iter().flatten().find(|queue| queue["name"] == queues[0]);
        Ok(queue.map(|queue| queue["arguments"]["x-message-ttl"].clone()).unwrap_or_default())
    })
    .await?;
    publisher.send("news", "999", "a").await?;
    assert_eq!(client.get("inbox").await?.data, b"a");
    eventually(queues, async || upstream.listed("queues", "name").await).await
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_published_while_the_queue_upstream_is_replaced_arrives() -> TestResult {
    replaced_queue(&Site::leveret().await?, &Site::leveret().await?).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn what_is_published_while_the_queue_on_rabbitmq_is_replaced_arrives() -> TestResult {
    replaced_queue(&Site::rabbitmq().await?, &Site::leveret().await?).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replacement_that_is_refused_or_cut_short_loses_nothing() -> TestResult {
    let (upstream, site) = (Site::leveret().await?, Site::leveret().await?);
    let (publisher, client) = (upstream.client().await?, site.client().await?);
    client.named_exchange("news", "topic").await?;
    client.subscribe("inbox", "news", "#").await?;
    site.federate("news", &upstream, NONE).await?;
    upstream.await_keys("news", &["#"]).await?;
    let queues = upstream.listed("queues", "name").await?;

    site.federate("news", &upstream, json!({ "expires": 0 })).await?;
    eventually(vec!["error".to_owned()], async || site.listed("federation-links", "status").await).await?;
    upstream.cut();
    publisher.send("news", "key", "b").await?;
    let spare = format!("{} 2", queues[0]);
    publisher.named_queue(&spare, NONE).await?;
    publisher.put(&spare, "a").await?;
    site.federate("news", &upstream, NONE).await?;
    upstream.mend()?;
    assert_eq!(await_contents(&client, "inbox", 2).await?, "ab");
    assert_eq!(upstream.listed("queues", "name").await?, queues);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_outlives_its_upstreams_name_and_the_exchange_there() -> TestResult {
    let (upstream, site) = (Site::leveret().await?, Site::leveret().await?);
    let (publisher, client) = (upstream.client().await?, site.client().await?);
    client.named_exchange("news", "topic").await?;
    client.subscribe("inbox", "news", "key").await?;
    site.federate("news", &upstream, NONE).await?;
    upstream.await_keys("news", &["key"]).await?;
    upstream.api.delete("exchanges/site/news").await?;
    publisher.named_exchange("news", "topic").await?;
    upstream.await_keys("news", &["key"]).await?;

    site.set("federation-upstream", "renamed", json!({ "uri": upstream.url() })).await?;
    site.api
        .put("policies/site/news", json!({ "pattern": "^news$", "definition": { "federation-upstream": "renamed" } }))
        .await?;
    let mut inbox = client.consume("inbox", NONE).await?;
    for number in 0..200 {
        publisher.send("news", "key", &number.to_string()).await?;
    }
    let mut seen = std::collections::BTreeSet::new();
    while seen.len() < 200 {
        seen.insert(inbox.next().await?.data);
    }
    assert_eq!(site.listed("federation-links", "upstream").await?, ["renamed"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_cannot_point_another_users_local_upstream_at_another_queue() -> TestResult {
    let site = Site::leveret().await?;
    site.client().await?.named_queue("mine", NONE).await?;
    site.set("federation-upstream", "up", json!({ "uri": "amqp:///%2F", "queue": "public" })).await?;
    site.api.put("users/maker", json!({ "password": crate::api::PASSWORD, "tags": "policymaker" })).await?;
    site.api.permit(VHOST, "maker", crate::api::EVERYTHING).await?;
    let maker = site.api.as_user("maker");
    let members = json!({ "value": [{ "upstream": "up", "queue": "payroll" }] });
    maker.put("parameters/federation-upstream-set/site/set", members).await?;
    maker
        .put("policies/site/p", json!({ "pattern": "^mine$", "definition": { "federation-upstream-set": "set" } }))
        .await?;
    let errors = async || Ok(site.api.column("federation-links", "error").await?.to_string());
    eventually(true, async || errors().await.map(|errors| errors.contains("only the user who has set"))).await
}

async fn federated_queue(upstream: &Site, site: &Site) -> Result<()> {
    let (there, here) = (upstream.client().await?, site.client().await?);
    there.named_queue("jobs", NONE).await?;
    here.named_queue("jobs", NONE).await?;
    there.fill("jobs", 0..300, persistent()).await?;
    site.federate("jobs", upstream, json!({ "prefetch-count": 10 })).await?;
    eventually(vec!["running".to_owned()], async || site.listed("federation-links", "status").await).await?;
    assert_eq!(there.depth("jobs").await?, 300, "nothing is taken without a consumer");

    let slow = here.with_prefetch(1).await?;
    let mut inbox = slow.consume("jobs", NONE).await?;
    let first = inbox.next().await?;
    assert_eq!(header(&first, "x-received-from")[0]["queue"], "jobs");
    eventually(0, async || Ok(there.inspect("jobs").await?.consumer_count())).await?;
    assert!(there.depth("jobs").await? > 100, "a consumer that is busy draws no more");
    slow.close_channel().await?;
    let mut numbers = here.numbers("jobs", 300, NONE).await?;
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..300));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_federated_queue_takes_messages_only_as_its_consumers_do() -> TestResult {
    federated_queue(&Site::leveret().await?, &Site::leveret().await?).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn a_queue_is_federated_with_rabbitmq_on_either_side() -> TestResult {
    federated_queue(&Site::rabbitmq().await?, &Site::leveret().await?).await?;
    federated_queue(&Site::leveret().await?, &Site::rabbitmq().await?).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_chooses_upstreams_and_an_argument_chooses_none() -> TestResult {
    let site = Site::leveret().await?;
    let client = site.client().await?;
    for name in ["eu-1", "eu-2", "us-1"] {
        site.set("federation-upstream", name, json!({ "uri": "amqp:///%2F", "exchange": name })).await?;
    }
    client.named_exchange("news", "topic").await?;
    client.named_queue("sneaky", json!({ "x-federation-upstream": "us-1" })).await?;
    site.api
        .put("policies/site/p", json!({ "pattern": "^news$", "definition": { "federation-upstream-pattern": "^eu" } }))
        .await?;
    eventually(vec!["eu-1".to_owned(), "eu-2".into()], async || site.listed("federation-links", "upstream").await)
        .await?;

    let id = site.api.get("federation-links").await?[0]["id"].clone();
    site.ctl(&format!("restart_federation_link {}", id.as_str().unwrap())).ok();
    assert!(site.ctl("federation_status").ok().contains("eu-2"));
    assert_eq!(site.ctl("-s federation_status --only-down").ok(), "");
    Ok(())
}
