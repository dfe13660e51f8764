//! Which queues a message reaches.

use lapin::options::*;

use crate::support::*;

#[tokio::test]
async fn a_direct_exchange_matches_the_whole_key() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("direct", NONE).await?;
    let queue = client.bound(&exchange, "a.*").await?;
    for (key, body) in [("a.b", "x"), ("a.*", "a"), ("A.*", "y")] {
        client.send(&exchange, key, body).await?;
    }
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_fanout_delivers_once_to_each_queue_until_its_last_binding_goes() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let (twice, once) = (client.bound(&exchange, "1").await?, client.bound(&exchange, "1").await?);
    client.bind(&twice, &exchange, "2", NONE).await?;
    client.send(&exchange, "", "a").await?;
    client.unbind(&twice, &exchange, "1", NONE).await?;
    client.unbind(&once, &exchange, "1", NONE).await?;
    client.send(&exchange, "", "b").await?;
    assert_eq!([client.contents(&twice).await?, client.contents(&once).await?], ["ab", "a"]);
    Ok(())
}

#[tokio::test]
async fn a_topic_exchange_matches_words() -> TestResult {
    let (_broker, client) = start().await?;
    let cases: [(&str, &[&str], &[&str]); 5] = [
        ("#", &["", "a", "a.b"], &[]),
        ("*", &["a"], &["", "a.b"]),
        ("*.b.#", &["a.b", ".b.c.d"], &["b", "a.a.b"]),
        ("a.#.z", &["a.z", "a.z.z", "a.b.c.z"], &["a", "a.z.b"]),
        ("a*", &["a*"], &["ab"]),
    ];
    for (pattern, matching, others) in cases {
        let exchange = client.exchange("topic", NONE).await?;
        client.bound(&exchange, pattern).await?;
        for key in matching.iter().chain(others) {
            assert_eq!(client.send(&exchange, key, "m").await?, matching.contains(key), "{pattern} and {key:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_headers_exchange_matches_all_or_any() -> TestResult {
    let (_broker, client) = start().await?;
    let sent = [("a", json!({ "p": 1, "q": 2 })), ("b", json!({ "p": 1, "x-r": 3 })), ("c", json!({ "x-r": 3 }))];
    for (binding, expected) in [
        (json!({ "p": 1, "q": 2 }), "a"),
        (json!({ "x-match": "all", "p": 1, "x-r": 3 }), "ab"),
        (json!({ "x-match": "all-with-x", "p": 1, "x-r": 3 }), "b"),
        (json!({ "x-match": "any", "q": 2, "x-r": 3 }), "a"),
        (json!({ "x-match": "any-with-x", "q": 2, "x-r": 3 }), "abc"),
        (json!({ "p": "1" }), ""),
    ] {
        let (exchange, queue) = (client.exchange("headers", NONE).await?, client.queue(NONE).await?);
        client.bind(&queue, &exchange, "", binding.clone()).await?;
        for (body, fields) in &sent {
            client.publish(&exchange, "", body, with_headers(fields.clone())).await?;
        }
        assert_eq!(client.contents(&queue).await?, expected, "{binding}");
    }
    Ok(())
}

#[tokio::test]
async fn exchanges_bound_in_a_cycle_deliver_once_under_the_first_ones_name() -> TestResult {
    let (_broker, client) = start().await?;
    let (first, second) = (client.exchange("fanout", NONE).await?, client.exchange("topic", NONE).await?);
    client.bind_exchange(&second, &first, "").await?;
    client.bind_exchange(&first, &second, "#").await?;
    let queue = client.bound(&second, "k").await?;
    client.send(&first, "k", "a").await?;
    let messages = client.drain(&queue).await?;
    assert_eq!((letters(&messages).as_str(), messages[0].exchange.as_str()), ("a", first.as_str()));

    let (destination, source) = (second.as_str().into(), first.as_str().into());
    client.exchange_unbind(destination, source, "".into(), Default::default(), table(&NONE)).await?;
    assert!(!client.send(&first, "k", "b").await?);
    Ok(())
}

#[tokio::test]
async fn alternate_exchanges_take_what_is_unroutable_in_turn() -> TestResult {
    let (_broker, client) = start().await?;
    let last = client.exchange("fanout", NONE).await?;
    let middle = client.exchange("direct", json!({ "alternate-exchange": last })).await?;
    let first = client.exchange("direct", json!({ "alternate-exchange": middle })).await?;
    let queues = [client.bound(&first, "a").await?, client.bound(&middle, "b").await?, client.bound(&last, "").await?];
    for key in ["a", "b", "c"] {
        assert!(client.send(&first, key, key).await?);
    }
    for (queue, expected) in queues.iter().zip(["a", "b", "c"]) {
        assert_eq!(client.contents(queue).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn an_internal_exchange_is_reached_only_through_another() -> TestResult {
    let (_broker, client) = start().await?;
    let (outer, inner) = (client.exchange("fanout", NONE).await?, unique("inner"));
    let options = ExchangeDeclareOptions { internal: true, ..Default::default() };
    client.declare_exchange(&inner, "fanout", options, NONE).await?;
    client.bind_exchange(&inner, &outer, "").await?;
    client.bound(&inner, "").await?;
    assert!(client.send(&outer, "", "a").await?);
    assert_refused(client.send(&inner, "", "b").await, 403, "cannot publish to internal exchange");
    Ok(())
}

#[tokio::test]
async fn cc_and_bcc_add_keys_and_bcc_stays_hidden() -> TestResult {
    let (_broker, client) = start().await?;
    let queues = [client.queue(NONE).await?, client.queue(NONE).await?, client.queue(NONE).await?];
    let copies = json!({ "CC": [queues[1], queues[0]], "BCC": [queues[2]] });
    client.put_with(&queues[0], "a", with_headers(copies.clone())).await?;
    for queue in &queues {
        let seen: Vec<_> = client.drain(queue).await?.iter().map(|m| (m.routing_key.to_string(), headers(m))).collect();
        assert_eq!(seen, [(queues[0].clone(), json!({ "CC": copies["CC"] }))]);
    }
    let outcome = client.put_with(&queues[0], "b", with_headers(json!({ "CC": "text" }))).await;
    assert_refused(outcome, 406, "{unacceptable_type_in_header,\"CC\",longstr}");
    Ok(())
}

#[tokio::test]
async fn a_hashing_exchange_sends_each_value_to_one_queue() -> TestResult {
    let (_broker, client) = start().await?;
    for (kind, arguments) in [
        ("x-consistent-hash", NONE),
        ("x-consistent-hash", json!({ "hash-header": "user" })),
        ("x-consistent-hash", json!({ "hash-property": "message_id" })),
        ("x-modulus-hash", NONE),
    ] {
        let exchange = client.exchange(kind, arguments.clone()).await?;
        let queues = [client.bound(&exchange, "10").await?, client.bound(&exchange, "10").await?];
        let values: Vec<_> = ('A'..='z').map(String::from).collect();
        for (index, value) in values.iter().chain(&values).enumerate() {
            let key = if arguments.is_null() { value.clone() } else { index.to_string() };
            let properties = with_headers(json!({ "user": value })).with_message_id(value.as_str().into());
            client.publish(&exchange, &key, value, properties.with_delivery_mode(1)).await?;
        }
        let (one, two) = (client.contents(&queues[0]).await?, client.contents(&queues[1]).await?);
        assert_eq!(one.len() + two.len(), 2 * values.len());
        assert!(!one.is_empty() && !two.is_empty() && !one.contains(|letter| two.contains(letter)), "{one} {two}");
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_alternate_exchange_is_none() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("direct", json!({ "alternate-exchange": "" })).await?;
    assert!(!client.send(&exchange, &client.queue(NONE).await?, "a").await?);
    Ok(())
}

#[tokio::test]
async fn a_random_exchange_gives_each_message_to_one_queue() -> TestResult {
    let (_broker, client) = start().await?;
    let exchange = client.exchange("x-local-random", NONE).await?;
    assert!(!client.send(&exchange, "", "a").await?);
    let queues = [client.bound(&exchange, "").await?, client.bound(&exchange, "").await?];
    for _ in 0..64 {
        client.publish(&exchange, "any", "a", Default::default()).await?;
    }
    let (one, two) = (client.depth(&queues[0]).await?, client.depth(&queues[1]).await?);
    assert!(one + two == 64 && one > 0 && two > 0, "{one} {two}");
    assert_refused(client.bind(&queues[0], &exchange, "key", NONE).await, 406, "Non empty binding 'key' key");
    Ok(())
}
