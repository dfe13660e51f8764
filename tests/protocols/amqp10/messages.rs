//! What arrives of a message, and which messages are refused.

use super::client::*;
use crate::support::{dead_letter_to, with_headers};

#[tokio::test]
async fn the_bare_message_and_the_footer_arrive_byte_for_byte_after_a_crash() -> TestResult {
    let rig = Rig::start()?;
    rig.client().await?.declare("q", lapin::options::QueueDeclareOptions::durable(), json!({})).await?;
    let decimal = Item::Encoded(vec![0x74, 1, 2, 3, 4]);
    let start = [
        sparse(PROPERTIES, [(0, Item::Ulong(7)), (3, "subject".into())]),
        described(APPLICATION_PROPERTIES, Item::Map(items!["price", decimal, "x-own", 1])),
    ];
    let footer = described(0x78, Item::Map(items![symbol("x-sum"), 7]));
    let bodies = [
        vec![data("one")],
        vec![data(""), data(&"two".repeat(500)), data("three"), footer.clone()],
        vec![described(VALUE, "text".into()), footer],
        vec![composite(0x76, items![1]), composite(0x76, items![Null])],
    ];
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.sender("q").await?;
    for body in &bodies {
        client.publish(link, &[&[composite(HEADER, items![true])][..], &start, body].concat()).await?;
    }
    rig.broker.crash().await?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.receiver("q", 4).await?;
    for body in &bodies {
        let received = client.receive(link).await?;
        assert!(received.payload.ends_with(&encode_all(&[&start[..], body].concat())));
        assert_eq!(*received.section(ANNOTATIONS).get("x-own"), Null);
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_keeps_its_annotations_exactly_and_gains_its_deaths() -> TestResult {
    let rig = Rig::start()?;
    let other = rig.client().await?;
    let dead = other.queue(json!({})).await?;
    let queue = other.queue(dead_letter_to(&dead)).await?;
    let mut client = Amqp10::connect(&rig).await?;
    let (sender, receiver) = (client.sender(&*queue).await?, client.receiver(&queue, 1).await?);
    let many = (0..20).flat_map(|number| [symbol(&format!("x-{number}")), Item::Ulong(number)]).collect();
    client.publish(sender, &[described(ANNOTATIONS, Item::Map(many)), data("a")]).await?;
    let received = client.receive(receiver).await?;
    client.settle(&received, composite(REJECTED, items![composite(0x1d, items![symbol("no"), "unwanted"])])).await?;
    let link = client.receiver(&dead, 1).await?;
    let annotations = client.receive(link).await?.section(ANNOTATIONS);
    assert_eq!(*annotations.get("x-19"), Item::Ulong(19));
    let texts = ["x-first-death-reason", "x-reject-reason", "x-routing-key"].map(|name| annotations.get(name).text());
    assert_eq!(texts, ["rejected", "unwanted", &dead]);
    assert!(*annotations.get("x-opt-deaths") != Null && *annotations.get("x-death") == Null);
    Ok(())
}

#[tokio::test]
async fn a_message_is_converted_to_and_from_amqp_091() -> TestResult {
    let rig = Rig::start()?;
    let (mut client, other) = (Amqp10::connect(&rig).await?, rig.client().await?);
    let link = client.sender("q").await?;
    let value = described(VALUE, "text".into());
    let sections = [
        described(ANNOTATIONS, Item::Map(items![symbol("x-trace"), "t"])),
        sparse(PROPERTIES, [(0, Item::Ulong(17)), (4, "/queues/a%20b".into()), (10, "shop".into())]),
        described(APPLICATION_PROPERTIES, Item::Map(items!["colour", "red"])),
        value.clone(),
    ];
    client.publish(link, &sections).await?;
    let got = other.get("q").await?;
    let expected = with_headers(json!({ "x-trace": "t", "colour": "red" }));
    assert_eq!(got.properties.headers(), expected.headers());
    let texts =
        [got.properties.message_id(), got.properties.reply_to(), got.properties.app_id(), got.properties.kind()];
    assert_eq!(texts.map(|text| text.as_ref().unwrap().as_str()), ["17", "a b", "shop", "amqp-1.0"]);

    other.publish("", "q", &got.data, got.properties.clone()).await?;
    let link = client.receiver("q", 1).await?;
    let back = client.receive(link).await?;
    assert_eq!((back.section(VALUE), back.section(APPLICATION_PROPERTIES)), (value, sections[2].clone()));
    assert_eq!(back.section(PROPERTIES).at(4).text(), "/queues/a%20b");
    assert_eq!(back.section(ANNOTATIONS).get("x-trace").text(), "t");
    Ok(())
}

#[tokio::test]
async fn a_message_comes_in_several_transfers_and_an_aborted_one_is_dropped() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.sender("q").await?;
    for (id, body, is_aborted) in [(0, "lost", true), (1, "kept", false)] {
        let payload = data(body).encode();
        let first = sparse(TRANSFER, [(0, link.into()), (1, Item::Uint(id)), (5, true.into())]);
        client.write_frame(0, &[&first.encode(), &payload[..5]].concat()).await?;
        let last = sparse(TRANSFER, [(0, link.into()), (9, is_aborted.into())]);
        client.write_frame(0, &[&last.encode(), &payload[5..]].concat()).await?;
    }
    assert_eq!(*client.expect(DISPOSITION).await?.at(1), 1.into());
    assert_eq!(rig.client().await?.contents("q").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn a_bad_message_ends_its_link_with_the_cause() -> TestResult {
    let rig = Rig::start_with(&[("max_message_size", "2000")])?;
    let mut client = Amqp10::connect(&rig).await?;
    let annotated = |value| vec![described(ANNOTATIONS, Item::Map(items![symbol("x-cc"), value])), data("a")];
    let deep = (0..100).fold(Null, |inner, _| Item::List(vec![inner]));
    let endless_nulls = Item::Encoded(vec![0xf0, 0, 0, 0, 5, 0xff, 0xff, 0xff, 0xff, 0x40]);
    for (sections, condition) in [
        (vec![composite(HEADER, vec![])], "amqp:decode-error"),
        (vec![data("a"), composite(HEADER, vec![])], "amqp:decode-error"),
        (annotated(deep), "amqp:decode-error"),
        (annotated(endless_nulls), "amqp:decode-error"),
        (annotated("no list".into()), "amqp:invalid-field"),
        (vec![data(&"a".repeat(2000))], "amqp:link:message-size-exceeded"),
        (vec![sparse(PROPERTIES, [(1, Item::Binary("admin".into()))]), data("a")], "amqp:unauthorized-access"),
    ] {
        let link = client.sender("q").await?;
        client.start(link, Null, &sections).await?;
        assert_eq!(client.error(DETACH).await?, condition);
    }
    assert_eq!(rig.client().await?.depth("q").await?, 0);
    Ok(())
}

#[tokio::test]
async fn the_group_id_makes_a_message_group() -> TestResult {
    let rig = Rig::start()?;
    let queue = rig.client().await?.queue(json!({ "x-message-groups": true })).await?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.sender(&*queue).await?;
    for (group, body) in [("1", "a"), ("1", "b"), ("2", "c")] {
        client.publish(link, &[sparse(PROPERTIES, [(10, group.into())]), data(body)]).await?;
    }
    let link = client.receiver(&queue, 0).await?;
    assert_eq!(client.rest_of(link).await?, "ac");
    Ok(())
}
