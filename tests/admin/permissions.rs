//! No AMQP method lets a user past their permissions, and changes reach the connections that are open.

use anyhow::Result;
use lapin::BasicProperties;
use lapin::options::*;

use crate::api::*;
use crate::support::*;

/// Each action, and the permissions that it takes: `c`, `w` or `r`, and a name.
const ACTIONS: [(&str, &[&str]); 17] = [
    ("declare queue", &["c new"]),
    ("declare queue with a dead-letter exchange", &["c new", "r new", "w x"]),
    ("declare exchange", &["c new"]),
    ("declare exchange with an alternate", &["c new", "r new", "w x"]),
    ("declare exchange with a check queue", &["c new", "r new", "w amq.default"]),
    ("delete queue", &["c q"]),
    ("delete exchange", &["c x"]),
    ("bind queue", &["w q", "r x"]),
    ("unbind queue", &["w q", "r x"]),
    ("bind exchange", &["w y", "r x"]),
    ("unbind exchange", &["w y", "r x"]),
    ("publish", &["w x"]),
    ("publish to the default exchange", &["w amq.default"]),
    ("publish in a transaction", &["w x"]),
    ("consume", &["r q"]),
    ("get", &["r q"]),
    ("purge", &["r q"]),
];

async fn perform(client: Client, action: &str) -> TestResult {
    let queue = async |arguments| client.declare("new", Default::default(), arguments).await.map(drop);
    let exchange = async |arguments| client.declare_exchange("new", "direct", Default::default(), arguments).await;
    match action {
        "declare queue" => queue(NONE).await?,
        "declare queue with a dead-letter exchange" => queue(json!({ "x-dead-letter-exchange": "x" })).await?,
        "declare exchange" => exchange(NONE).await?,
        "declare exchange with an alternate" => exchange(json!({ "alternate-exchange": "x" })).await?,
        "declare exchange with a check queue" => exchange(json!({ "x-transaction-check-queue": "q" })).await?,
        "delete queue" => drop(client.delete("q").await?),
        "delete exchange" => client.exchange_delete("x".into(), Default::default()).await?,
        "bind queue" => client.bind("q", "x", "k", NONE).await?,
        "unbind queue" => client.unbind("q", "x", "k", NONE).await?,
        "bind exchange" => client.bind_exchange("y", "x", "k").await?,
        "unbind exchange" => {
            client.exchange_unbind("y".into(), "x".into(), "k".into(), Default::default(), table(&NONE)).await?;
        }
        "publish" => drop(client.send("x", "k", "a").await?),
        "publish to the default exchange" => drop(client.send("", "q", "a").await?),
        "publish in a transaction" => {
            let channel = client.plain_channel().await?;
            channel.tx_select().await?;
            channel.basic_publish("x".into(), "k".into(), Default::default(), b"a", persistent()).await?;
            // The refusal may come before the commit is sent, and then lapin tells only that the channel is closed.
            if channel.tx_commit().await.is_err() {
                client.send("x", "k", "a").await?;
                anyhow::bail!("only the transaction was refused");
            }
        }
        "consume" => drop(client.consume("q", NONE).await?),
        "get" => drop(client.basic_get("q".into(), Default::default()).await?),
        "purge" => drop(client.purge("q").await?),
        _ => unreachable!("{action}"),
    }
    Ok(())
}

/// The three patterns, each made by `pattern` from the names that `rights` has for it.
fn patterns(rights: &[&str], pattern: impl Fn(String) -> String) -> [String; 3] {
    ["c ", "w ", "r "]
        .map(|kind| pattern(rights.iter().filter_map(|right| right.strip_prefix(kind)).collect::<Vec<_>>().join("|")))
}

#[tokio::test]
async fn each_method_takes_exactly_the_permissions_that_rabbitmq_asks_for() -> TestResult {
    let (_broker, api) = managed(&[("memory", "true")]).await?;
    let user = api.add_user("u", "administrator", [""; 3]).await?;
    for (action, needed) in ACTIONS {
        api.put("queues/%2F/q", NONE).await?;
        for name in ["x", "y"] {
            api.put(&format!("exchanges/%2F/{name}"), NONE).await?;
        }
        for lacking in needed {
            let all_but = patterns(&[lacking], |names| format!("^(?!({names})$)"));
            api.permit("%2F", "u", all_but.each_ref().map(String::as_str)).await?;
            assert_refused(perform(user.connect().await?, action).await, 403, &format!("'{}' in vhost", &lacking[2..]));
        }
        let only = patterns(needed, |names| format!("^({names})$"));
        api.permit("%2F", "u", only.each_ref().map(String::as_str)).await?;
        perform(user.connect().await?, action).await.map_err(|error| error.context(action))?;
        for path in ["queues/%2F/new", "exchanges/%2F/new"] {
            api.status("DELETE", path).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn topic_permissions_hold_for_keys_copies_and_bindings() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let user = api.add_user("a.b", "management", EVERYTHING).await?;
    let patterns = json!({ "exchange": "amq.topic", "write": "^{username}-", "read": "^{vhost}-" });
    api.put("topic-permissions/%2F/a.b", patterns).await?;
    let client = user.connect().await?;
    let queue = client.bound("amq.topic", "/-1").await?;
    client.send("amq.topic", "a.b-1", "a").await?;
    client.send("amq.direct", "anything", "a").await?;

    assert_refused(client.channel().await?.send("amq.topic", "axb-1", "a").await, 403, "topic 'axb-1'");
    assert_refused(client.channel().await?.bind(&queue, "amq.topic", "#", NONE).await, 403, "topic '#'");
    for header in ["CC", "BCC"] {
        let copied = with_headers(json!({ header: ["other"] }));
        assert_refused(client.channel().await?.publish("amq.topic", "a.b-1", "a", copied).await, 403, "topic 'other'");
    }
    for message in [
        json!({ "routing_key": "other" }),
        json!({ "routing_key": "a.b-1", "properties": { "headers": { "CC": ["other"] } } }),
    ] {
        let answer =
            user.call("POST", "exchanges/%2F/amq.topic/publish", merged(message, json!({ "payload": "" }))).await?;
        answer.assert_refused(400, "topic 'other'");
    }
    let answer =
        user.call("POST", &format!("bindings/%2F/e/amq.topic/q/{queue}"), json!({ "routing_key": "#" })).await?;
    answer.assert_refused(401, "topic '#'");
    Ok(())
}

#[tokio::test]
async fn only_an_impersonator_may_publish_under_another_name() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let as_guest = async |tags| -> Result<_> {
        let client = api.add_user("u", tags, EVERYTHING).await?.connect().await?;
        client.publish("", "k", "a", BasicProperties::default().with_user_id("guest".into())).await
    };
    assert_refused(as_guest("administrator").await, 406, "authenticated user was 'u'");
    as_guest("impersonator").await.map(drop)
}

#[tokio::test]
async fn a_virtual_host_is_closed_to_a_user_without_permissions_in_it() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("vhosts/other", NONE).await?;
    let user = api.add_user("u", "administrator", EVERYTHING).await?;
    assert_refused(Client::connect(&user.amqp_url("other")).await, 530, "refused for user 'u'");
    Ok(())
}

#[tokio::test]
async fn a_change_of_permissions_reaches_an_open_channel() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.add_user("u", "", EVERYTHING).await?.connect().await?;
    let (second, third) = (client.channel().await?, client.channel().await?);
    client.send("amq.topic", "k", "a").await?;
    second.send("amq.direct", "k", "a").await?;
    api.put("topic-permissions/%2F/u", json!({ "exchange": "amq.topic", "write": "^other", "read": "" })).await?;
    assert_refused(client.send("amq.topic", "k", "a").await, 403, "topic 'k'");
    api.permit("%2F", "u", [".*", "", ".*"]).await?;
    assert_refused(second.send("amq.direct", "k", "a").await, 403, "write access");
    api.delete("permissions/%2F/u").await?;
    assert_refused(third.declare("q", QueueDeclareOptions::default(), NONE).await, 403, "configure access");
    Ok(())
}

#[tokio::test]
async fn a_channel_that_may_publish_to_one_exchange_is_checked_again_for_the_next() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.add_user("u", "", ["", "^amq.direct$", ""]).await?.connect().await?;
    client.send("amq.direct", "k", "a").await?;
    assert_refused(client.send("", "k", "a").await, 403, "'amq.default'");
    Ok(())
}

#[tokio::test]
async fn deleting_a_user_or_a_virtual_host_closes_its_connections_and_no_others() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("vhosts/other", NONE).await?;
    let user = api.add_user("u", "management", EVERYTHING).await?;
    let (mut of_user, mut in_vhost) =
        (Wire::open(&user.amqp_url("%2f")).await?, Wire::open(&api.amqp_url("other")).await?);
    let bystander = api.connect().await?;
    api.delete("users/u").await?;
    of_user.closed(320, "user 'u' is deleted").await?;
    api.delete("vhosts/other").await?;
    in_vhost.closed(320, "vhost 'other' is deleted").await?;
    assert_eq!(user.status("GET", "whoami").await?, 401);
    assert_eq!(api.column("permissions", "user").await?, json!(["guest"]));
    bystander.round_trip().await
}

#[tokio::test]
async fn a_pattern_that_would_take_too_long_matches_nothing() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.add_user("u", "", ["^(a*)*(?=b)\\1$", "", ""]).await?.connect().await?;
    assert_refused(client.declare(&"a".repeat(100), Default::default(), NONE).await, 403, "configure access");
    Ok(())
}
