//! What a receiver's outcomes do, and the outcomes that a sender gets.

use super::client::*;

#[tokio::test]
async fn the_delivery_count_has_the_failures_and_not_the_releases() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    let failed = composite(MODIFIED, items![true, false, Item::Map(items![symbol("x-why"), "busy"])]);
    for kind in ["classic", "quorum"] {
        let queue = rig.client().await?.queue(json!({ "x-queue-type": kind })).await?;
        client.put(&queue, "a").await?;
        let link = client.receiver(&queue, 10).await?;
        let steps =
            [(true, 0, outcome(RELEASED)), (false, 0, failed.clone()), (false, 1, Null), (false, 1, failed.clone())];
        for (is_first, count, state) in steps {
            let received = client.receive(link).await?;
            assert_eq!(received.history(), items![is_first, Item::Uint(count)], "{kind}");
            client.settle(&received, state).await?;
        }
        client.receive(link).await?;
        client.detach(link, true).await?;
        let link = client.receiver(&queue, 1).await?;
        let received = client.receive(link).await?;
        assert_eq!(received.history(), items![false, 2]);
        assert_eq!(received.section(ANNOTATIONS).get("x-why").text(), "busy");
    }
    Ok(())
}

#[tokio::test]
async fn a_disposition_settles_the_deliveries_within_its_range_however_wide() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put("q", "abcde").await?;
    let link = client.receiver("q", 0).await?;
    client.drain(link, 5).await?;
    client.send(DISPOSITION, items![true, u32::MAX - 1_000_000_000, 0, true, outcome(ACCEPTED)]).await?;
    client.send(DISPOSITION, items![true, 3, 2_000_000_000, false, outcome(ACCEPTED)]).await?;
    assert_eq!(*client.expect(DISPOSITION).await?.at(3), true.into());
    client.detach(link, true).await?;
    assert_eq!(rig.client().await?.contents("q").await?, "bc");
    Ok(())
}

#[tokio::test]
async fn a_sender_learns_whether_a_message_was_taken_refused_or_went_nowhere() -> TestResult {
    let rig = Rig::start()?;
    let queue = rig.client().await?.queue(json!({ "x-max-length": 1, "x-overflow": "reject-publish" })).await?;
    let mut client = Amqp10::connect(&rig).await?;
    let (full, unbound) = (client.put(&queue, "a").await?, client.sender("/exchanges/amq.direct/k").await?);
    assert_eq!(client.publish(full, &[data("b")]).await?, REJECTED);
    assert_eq!(client.publish(unbound, &[data("c")]).await?, RELEASED);
    Ok(())
}

#[tokio::test]
async fn a_stream_is_read_by_its_filters_and_the_answer_has_only_the_valid_ones() -> TestResult {
    let rig = Rig::start()?;
    let stream = rig.client().await?.queue(json!({ "x-queue-type": "stream" })).await?;
    let mut client = Amqp10::connect(&rig).await?;
    let link = client.sender(&*stream).await?;
    for (subject, body) in [("new", "a"), ("old", "b"), ("new", "c")] {
        client.publish(link, &[sparse(PROPERTIES, [(3, subject.into())]), data(body)]).await?;
    }
    let valid = items![
        symbol("rabbitmq:stream-offset-spec"),
        Item::Ulong(1),
        symbol("subjects"),
        described(0x173, Item::Map(items![symbol("subject"), "&p:n"])),
    ];
    let filters = [valid.clone(), items![symbol("sql-filter"), described(0x120, "= =".into())]].concat();
    let (link, source) = client.attach("r", sparse(SOURCE, [(0, (*stream).into()), (7, Item::Map(filters))])).await?;
    assert_eq!(*source.at(7), Item::Map(valid));
    assert_eq!(client.rest_of(link).await?, "c");
    Ok(())
}

#[tokio::test]
async fn a_delivery_that_a_close_has_kept_from_being_sent_has_not_failed() -> TestResult {
    let rig = Rig::start()?;
    let queue = rig.client().await?.queue(json!({ "x-queue-type": "quorum" })).await?;
    let mut client = Amqp10::connect(&rig).await?;
    client.put(&queue, "a").await?;
    let link = client.receiver(&queue, 2).await?;
    let frame = |body: Item| {
        let body = body.encode();
        [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 0], &body].concat()
    };
    let received = client.receive(link).await?;
    let release = composite(DISPOSITION, items![true, received.id, Null, true, outcome(RELEASED)]);
    client.socket.write(&[frame(release), frame(outcome(CLOSE))].concat()).await?;
    client.expect(CLOSE).await?;

    let mut client = Amqp10::connect(&rig).await?;
    let link = client.receiver(&queue, 1).await?;
    assert_eq!(client.receive(link).await?.history(), items![false, 0]);
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_keeps_its_annotations_as_they_were_given_and_its_releases_are_no_failures() -> TestResult {
    let rig = Rig::start()?;
    let arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    let queue = rig.client().await?.queue(arguments).await?;
    let mut client = Amqp10::connect(&rig).await?;
    let (sender, dead) = (client.sender(&*queue).await?, client.receiver("dead", 2).await?);
    let (digest, trace) = (Item::Binary("abc".into()), Item::Text("t".repeat(5000)));
    client.publish(sender, &[sparse(PROPERTIES, [(5, digest.clone())]), data("a")]).await?;
    let link = client.receiver(&queue, 2).await?;
    let added = Item::Map(items![symbol("x-digest"), digest.clone(), symbol("x-trace"), trace.clone()]);
    let failed = composite(MODIFIED, items![true, false, added]);
    for (link, state) in [(link, failed), (link, outcome(REJECTED)), (dead, outcome(RELEASED))] {
        let received = client.receive(link).await?;
        client.settle(&received, state).await?;
    }
    let letter = client.receive(dead).await?;
    assert_eq!(letter.history(), items![false, 0]);
    let annotations = letter.section(ANNOTATIONS);
    assert_eq!(["x-digest", "x-trace", "x-correlation-id"].map(|name| annotations.get(name)), [&digest, &trace, &Null]);
    Ok(())
}
