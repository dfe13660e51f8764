//! Which filters match which topics.

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

/// MQTT's rule, as plainly as it can be said.
fn matches(filter: &[&str], topic: &[&str]) -> bool {
    match (filter, topic) {
        (["#"], _) | ([], []) => true,
        ([wanted, filter @ ..], [level, topic @ ..]) => (*wanted == "+" || wanted == level) && matches(filter, topic),
        _ => false,
    }
}

#[tokio::test]
async fn live_and_retained_messages_reach_exactly_the_filters_that_match_them() -> TestResult {
    let rig = Rig::start()?;
    let long = "é".repeat(210);
    let words = ["a", "a", "b", "a.b", ".", "", "*", "*.a", "$a", &long];
    let mut random = fastrand::Rng::with_seed(1);
    let mut levels = |words: &[&str]| -> Vec<String> {
        let levels: Vec<_> = (0..random.usize(1..4)).map(|_| words[random.usize(..words.len())].to_string()).collect();
        if levels == [""] { vec!["a".into()] } else { levels }
    };
    let mut topics: Vec<_> = (0..150).map(|_| levels(&words).join("/")).collect();
    topics.sort();
    topics.dedup();
    let wildcards = [&words[..], &["+"; 8]].concat();
    let mut filters: Vec<_> = (0..40).map(|index| levels(&wildcards).join("/") + ["", "", "/#"][index % 3]).collect();
    filters.extend(["#".into(), "$share/g/+/a.b".into()]);

    let mut early = Vec::new();
    for filter in &filters {
        early.push(subscriber(&rig, filter, 0).await?);
    }
    let mut publisher = client(&rig).await?;
    for topic in &topics {
        publisher.retain(topic, "m").await?;
    }
    for (filter, mut early) in filters.iter().zip(early) {
        let unshared = filter.trim_start_matches("$share/g/");
        let is_match = |topic: &&String| {
            let is_hidden = topic.starts_with('$') && unshared.starts_with(['+', '#']);
            !is_hidden && matches(&Vec::from_iter(unshared.split('/')), &Vec::from_iter(topic.split('/')))
        };
        let expected: Vec<_> = topics.iter().filter(is_match).cloned().collect();
        let mut late = subscriber(&rig, unshared, 0).await?;
        for client in [&mut early, &mut late] {
            let mut got = Vec::new();
            for _ in &expected {
                got.push(client.next().await?.topic);
            }
            got.sort();
            assert_eq!(got, expected, "{filter}");
            client.round_trip().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_invalid_filter_is_refused_and_the_connection_goes_on() -> TestResult {
    let rig = Rig::start()?;
    let mut client = client(&rig).await?;
    for filter in ["", "a/#/b", "a+", "a.#", "$share/g", "$share//a", "$share/+/a", &"/".repeat(300)] {
        assert_eq!(client.subscribe(filter, 1).await?, 0x8F, "{filter}");
    }
    assert_eq!(Connect { level: 4, ..Connect::new("") }.open(&rig).await?.subscribe("a+", 1).await?, 0x80);
    Ok(())
}

#[tokio::test]
async fn filters_with_the_same_binding_key_stay_apart_in_a_stored_session() -> TestResult {
    let rig = Rig::start()?;
    let connect = Connect { level: 4, ..Connect::lasting("a") };
    let mut first = connect.subscribed(&rig, "a.b", 1).await?;
    first.subscribe("a/b", 1).await?;
    first.close().await?;
    let mut second = connect.open(&rig).await?;
    second.unsubscribe("a/b").await?;

    let mut publisher = client(&rig).await?;
    publisher.publish("a/b", "a").await?;
    publisher.publish("a.b", "b").await?;
    assert_eq!(second.take(1).await?, "b");
    Ok(())
}

#[tokio::test]
async fn one_packet_can_make_thousands_of_subscriptions_and_each_message_finds_its_own() -> TestResult {
    let rig = Rig::start()?;
    let mut subscriber = client(&rig).await?;
    let filters: Vec<_> = (0..3000).flat_map(|number| [text(format!("v1.0/{number}/+")), vec![0]].concat()).collect();
    subscriber.socket.write(&packet(0x82, &[&[0, 1, 0], &filters])).await?;
    assert_eq!(subscriber.expect(0x90).await?[3..], [0; 3000]);
    let mut publisher = client(&rig).await?;
    publisher.publish("v1/0/2999/a", "a").await?;
    publisher.publish("v1.0/2999/10.0.0.1", "b").await?;
    assert_eq!(subscriber.take(1).await?, "b");
    Ok(())
}
