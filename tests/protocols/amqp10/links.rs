//! Addresses, dynamic nodes and management.

use anyhow::Result;

use super::client::*;

#[tokio::test]
async fn a_link_to_a_bad_or_missing_address_is_refused_and_its_session_goes_on() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    for address in ["/queues/missing", "/amq/queue/missing", "/exchange/missing/k"] {
        assert_condition(client.sender(address).await, "amqp:not-found");
        assert_condition(client.receiver(address, 1).await, "amqp:not-found");
    }
    for address in [
        "/queues/%zz",
        "/queues/a/b",
        "/queues/é",
        "/exchanges/amq.default/q",
        "/exchanges/a/b/c",
        "a/b",
        &"q".repeat(256),
    ] {
        assert_condition(client.sender(address).await, "amqp:invalid-field");
    }
    assert_eq!(rig.api("GET", "queues", json!(null)).await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn both_versions_of_an_address_name_the_same_queue() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    for (address, letter) in [("/queue/a%2Fb c", "a"), ("/amq/queue/a%2Fb c", "b"), ("/queues/a%2fb%20c", "c")] {
        client.put(address, letter).await?;
    }
    assert_eq!(rig.client().await?.contents("a/b c").await?, "abc");
    Ok(())
}

#[tokio::test]
async fn an_anonymous_link_rejects_a_bad_address_and_goes_on() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.sender("q").await?;
    let link = client.sender(Null).await?;
    for (to, code) in
        [("q", REJECTED), ("/exchanges/missing", REJECTED), ("/queues/none", RELEASED), ("/queues/q", ACCEPTED)]
    {
        assert_eq!(client.publish(link, &[sparse(PROPERTIES, [(2, to.into())]), data("a")]).await?, code, "{to}");
    }
    Ok(())
}

#[tokio::test]
async fn a_dynamic_node_lives_as_long_as_its_link() -> TestResult {
    let rig = Rig::start()?;
    let (mut owner, mut other) = (Amqp10::connect(&rig).await?, Amqp10::connect(&rig).await?);
    for capability in [Null, symbol("rabbitmq:volatile-queue")] {
        let (link, source) = owner.attach("replies", sparse(SOURCE, [(4, true.into()), (10, capability)])).await?;
        other.put(source.at(0).text(), "a").await?;
        assert_eq!(owner.rest_of(link).await?, "a");
        owner.detach(link, true).await?;
        assert_condition(other.sender(source.at(0).text()).await, "amqp:not-found");
    }
    Ok(())
}

#[tokio::test]
async fn deleting_a_queue_detaches_its_receivers_and_its_senders() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put("q", "a").await?;
    client.receiver("q", 0).await?;
    rig.client().await?.delete("q").await?;
    for _ in 0..2 {
        assert_eq!(client.error(DETACH).await?, "amqp:resource-deleted");
    }
    Ok(())
}

/// Returns the status and the body. The links have the handles 1 and 2.
async fn manage(client: &mut Amqp10, method: &str, path: &str, body: Item) -> Result<(String, Item)> {
    client.publish(1, &[composite(PROPERTIES, items!["id", Null, path, method]), described(VALUE, body)]).await?;
    let response = client.receive(2).await?;
    assert_eq!(response.section(PROPERTIES).at(5).text(), "id");
    Ok((response.section(PROPERTIES).at(3).text().into(), response.section(VALUE)))
}

#[tokio::test]
async fn management_declares_binds_and_deletes_with_the_statuses_of_rabbitmq() -> TestResult {
    let rig = Rig::start()?;
    let client = &mut Amqp10::connect(&rig).await?;
    client.attach("pair", composite(TARGET, items!["/management"])).await?;
    client.attach("pair", composite(SOURCE, items!["/management"])).await?;
    client.grant(2, 100).await?;
    let arguments = Item::Map(items!["colour", "red"]);
    let binding = items!["source", "e", "destination_queue", "q", "binding_key", "a b", "arguments", arguments];
    for (method, path, body, status) in [
        ("PUT", "/queues/q", vec![], "201"),
        ("PUT", "/queues/q", vec![], "200"),
        ("PUT", "/queues/q", items!["durable", false], "409"),
        ("PUT", "/queues/amq.q", vec![], "403"),
        ("GET", "/queues/missing", vec![], "404"),
        ("PUT", "/exchanges/e", items!["type", "unknown"], "400"),
        ("PUT", "/exchanges/e", items!["type", "headers"], "204"),
        ("POST", "/bindings", binding, "204"),
        ("PATCH", "/queues/q", vec![], "400"),
    ] {
        assert_eq!(manage(client, method, path, Item::Map(body)).await?.0, status, "{method} {path}");
    }
    let query = "/bindings?src=e&dstq=q&key=a+b";
    let (_, found) = manage(client, "GET", query, Null).await?;
    assert_eq!(manage(client, "DELETE", found.at(0).get("location").text(), Null).await?.0, "204");
    assert_eq!(*manage(client, "GET", query, Null).await?.1.at(0), Null);
    client.put("q", "ab").await?;
    assert_eq!(*manage(client, "DELETE", "/queues/q", Null).await?.1.get("message_count"), Item::Ulong(2));
    Ok(())
}
