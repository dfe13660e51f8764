//! QoS 2 in a stored session, with the connection lost or the broker crashed at each step.

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

async fn interrupt(rig: &Rig, client: MqttClient, connect: &Connect, crashes: bool) -> anyhow::Result<MqttClient> {
    if crashes {
        rig.broker.crash().await?;
    }
    drop(client);
    let again = connect.open(rig).await?;
    assert!(again.is_session_present);
    Ok(again)
}

#[tokio::test]
async fn a_publish_that_is_repeated_before_its_pubrel_is_passed_on_once() -> TestResult {
    for (level, crashes) in [(4, true), (5, false)] {
        let rig = Rig::start()?;
        let amqp = rig.client().await?;
        let queue = amqp.bound("amq.topic", "a").await?;
        let connect = Connect { level, ..Connect::lasting("p") };
        let mut publisher = connect.open(&rig).await?;
        for payload in ["a", "b"] {
            publisher.send(QOS_2, 7, "a", &[], payload).await?;
            publisher.send(QOS_2 | DUP, 7, "a", &[], payload).await?;
            publisher.answer(PUBREC, 7).await?;
            publisher.answer(PUBREC, 7).await?;
            publisher = interrupt(&rig, publisher, &connect, crashes).await?;
            publisher.send(QOS_2 | DUP, 7, "a", &[], payload).await?;
            publisher.answer(PUBREC, 7).await?;
            publisher.acknowledge(PUBREL, 7).await?;
            assert_eq!(publisher.answer(PUBCOMP, 7).await?, 0);
            publisher = interrupt(&rig, publisher, &connect, crashes).await?;
        }
        assert_eq!(rig.client().await?.contents(&queue).await?, "ab");
    }
    Ok(())
}

#[tokio::test]
async fn a_subscriber_gets_each_unfinished_packet_again_with_its_id() -> TestResult {
    for (filter, crashes) in [("a", true), ("a", false), ("$share/g/a", true)] {
        let rig = Rig::start()?;
        let connect = Connect::lasting("s");
        let mut subscriber = connect.subscribed(&rig, filter, 2).await?;
        let mut publisher = client(&rig).await?;
        for payload in ["a", "b", "c"] {
            publisher.publish_once("a", payload).await?;
        }
        let [a, b, c] = [subscriber.next().await?, subscriber.next().await?, subscriber.next().await?];
        subscriber.acknowledge(PUBREC, a.id).await?;
        subscriber.answer(PUBREL, a.id).await?;

        subscriber = interrupt(&rig, subscriber, &connect.clone().with(&[0x21, 0, 2]), crashes).await?;
        subscriber.answer(PUBREL, a.id).await?;
        assert_eq!(subscriber.next().await?, Received { flags: QOS_2 | DUP, ..b });
        subscriber.round_trip().await?;
        subscriber.acknowledge(PUBCOMP, a.id).await?;
        assert_eq!(subscriber.next().await?, Received { flags: QOS_2 | DUP, ..c });
        for id in [b.id, c.id] {
            subscriber.acknowledge(PUBREC, id).await?;
            subscriber.answer(PUBREL, id).await?;
            subscriber.acknowledge(PUBCOMP, id).await?;
        }
        subscriber.round_trip().await?;

        subscriber = interrupt(&rig, subscriber, &connect, crashes).await?;
        client(&rig).await?.publish("a", "d").await?;
        assert_eq!(subscriber.take(1).await?, "d");
    }
    Ok(())
}

#[tokio::test]
async fn packet_ids_go_with_their_session() -> TestResult {
    let rig = Rig::start()?;
    let mut subscriber = subscriber(&rig, "a", 0).await?;
    for payload in ["a", "b"] {
        let mut publisher = Connect { clean: true, ..Connect::lasting("p") }.open(&rig).await?;
        publisher.send(QOS_2, 7, "a", &[], payload).await?;
        publisher.answer(PUBREC, 7).await?;
        publisher.acknowledge(PUBREL, 8).await?;
        assert_eq!(publisher.answer(PUBCOMP, 8).await?, 0x92);
    }
    assert_eq!(subscriber.take(2).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn a_backlog_larger_than_a_session_stores_at_once_arrives_in_order() -> TestResult {
    let rig = Rig::start()?;
    Connect::lasting("s").subscribed(&rig, "a", 2).await?.close().await?;
    let mut publisher = client(&rig).await?;
    let payloads = ["a", "b", "c", "d"].map(|letter| letter.repeat(3 << 20));
    for payload in &payloads {
        publisher.publish_once("a", payload).await?;
    }
    let mut subscriber = Connect::lasting("s").open(&rig).await?;
    for pair in payloads.chunks(2) {
        let got = [subscriber.next().await?, subscriber.next().await?];
        subscriber.round_trip().await?;
        assert!(got[0].payload == pair[0] && got[1].payload == pair[1]);
        subscriber.socket.write(&got.each_ref().map(|each| packet(PUBREC, &[&each.id.to_be_bytes()])).concat()).await?;
        for each in got {
            subscriber.answer(PUBREL, each.id).await?;
        }
    }
    Ok(())
}
