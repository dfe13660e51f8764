//! No text of a client's makes a line of the log as long as the client likes.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use lapin::options::QueueDeclareOptions;

use crate::api::*;
use crate::method;
use crate::support::*;

/// Room for a few pieces of 512 bytes.
const LONGEST_LINE: usize = 2048;
/// An audit record has a piece for each field of its request, and a log in JSON escapes them a second time.
const LONGEST_AUDIT_LINE: usize = 8192;

/// Each kind of character takes another number of bytes in the log.
fn long_texts(length: usize) -> [String; 4] {
    ["x", "\"", "\u{1}", "\u{200b}"].map(|letter| letter.repeat(length / letter.len()))
}

/// Waits until all that was done is in the log, and checks the length of each line and that `expected` are there.
async fn assert_bounded(broker: &Process, api: &Api, expected: &[&str]) -> TestResult {
    api.put("vhosts/the-last-line", NONE).await?;
    for text in expected.iter().chain(&["the-last-line"]) {
        broker.logged(text).await?;
    }
    let log = broker.log();
    for line in log.lines() {
        let limit = if line.contains("audit") { LONGEST_AUDIT_LINE } else { LONGEST_LINE };
        assert!(line.len() <= limit, "{} bytes: {line:.400}", line.len());
    }
    Ok(())
}

#[tokio::test]
async fn nothing_sent_over_amqp_makes_a_long_line() -> TestResult {
    for format in ["text", "json"] {
        let (broker, api) = managed(&[("log_level", "trace"), ("log_format", format)]).await?;
        let (url, client) = (broker.url(), api.connect().await?);
        // A frame of the handshake has at most 8 KiB, and a short string 255 bytes.
        for (text, short) in long_texts(7000).into_iter().zip(long_texts(255)) {
            for (mechanism, user) in [("PLAIN", &*text), (&*short, "guest")] {
                let mut wire = Wire::connect(&url).await?;
                wire.log_in(mechanism, format!("\0{user}\0wrong").as_bytes()).await?;
                wire.read().await?;
            }
            let mut wire = Wire::connect(&url).await?;
            wire.tune(wire::usual_tuning()).await?;
            wire.write(&method!(0, Connection connection::Open { virtual_host: short.as_str().into() })).await?;
            wire.closed(530, "vhost").await?;

            let named = async || Wire::open_as(&url, json!({ "connection_name": text })).await;
            drop(named().await?);
            for close in [
                method!(1, Channel channel::Close { reply_code: 500, reply_text: short.as_str().into() }),
                method!(0, Connection connection::Close { reply_code: 500, reply_text: short.as_str().into() }),
                wire::frame(wire::BODY, 1, text.as_bytes()),
            ] {
                let mut wire = named().await?;
                wire.write(&close).await?;
                wire.method().await?;
            }

            let existing = client.queue(dead_letter_to("dead")).await?;
            for (queue, arguments) in [
                (&short, json!({ "x-queue-type": text })),
                (&short, json!({ "x-queue-mode": text })),
                (&existing, dead_letter_to(&text)),
            ] {
                assert_refused(
                    client.channel().await?.declare(queue, QueueDeclareOptions::durable(), arguments).await,
                    406,
                    "",
                );
            }
            let selector = json!({ "x-filter-jms-selector": format!("a = = '{text:.1000}'") });
            assert_refused(client.channel().await?.consume(&existing, selector).await, 406, "");

            // The header is wrong for the exchange that the dead letter goes to, where no publisher can be told.
            let delaying = client.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
            let wrong = with_headers(json!({ "x-deliver-at": text }));
            let dying = client.queue(json!({ "x-message-ttl": 0, "x-dead-letter-exchange": delaying })).await?;
            client.put_with(&dying, "a", wrong.clone()).await?;
            assert_refused(client.channel().await?.publish(&delaying, "", "a", wrong).await, 406, "x-deliver-at");
        }
        let expected =
            ["login refused", "hanging up on a connection", "closing a connection", "closing a channel", "went away"];
        assert_bounded(&broker, &api, &expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn nothing_sent_over_http_makes_a_long_line() -> TestResult {
    for format in ["text", "json"] {
        let (broker, api) = managed(&[("log_level", "trace"), ("log_format", format)]).await?;
        let client = api.connect().await?;
        let holding = client.exchange("fanout", json!({ "x-transaction-check-queue": "checks" })).await?;
        let existing = client.queue(dead_letter_to("dead")).await?;
        for text in long_texts(LONGEST_LINE + 1).into_iter().step_by(2) {
            let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{text}:wrong")));
            Answer::to(api.anonymous().request("GET", "whoami").header("authorization", login)).await?;
            api.post("node/authenticate", json!({ "username": text, "password": "wrong" })).await?;
            api.post("users/bulk-delete", json!({ "users": [text] })).await?;

            let half = json!({ "x-transaction": "prepare", "x-transaction-id": text });
            client.publish(&holding, "", "a", with_headers(half)).await?;
            let twin = |target: &str| json!({ "vhost": "/", "name": existing, "arguments": dead_letter_to(target) });
            for file in [
                json!({ "queues": [twin(&text)] }),
                json!({ "queues": [{ "vhost": "/", "name": text }, { "vhost": "/", "name": text, "durable": false }] }),
                json!({ "vhosts": [{ "name": text }] }),
                json!({ "users": [{ "name": text, "password": "p", "tags": "" }] }),
            ] {
                api.call("POST", "definitions", file).await?;
            }

            let body = json!({
                "value": text, "name": text, "description": text, "tags": text, "password": "p", "type": "direct",
                "pattern": "", "definition": { "dead-letter-exchange": text }, "decision": "rollback",
                "configure": "", "write": "", "read": "", "exchange": text,
            });
            let (in_path, transaction) = (escaped(&json!(text)), format!("exchanges/%2F/{holding}/transactions/*"));
            for route in [
                "*",
                "/*",
                "overview?*",
                "vhosts/*",
                "users/*",
                "queues/%2F/*",
                "queues/%2F/*/contents",
                "exchanges/%2F/*",
                "policies/%2F/*",
                "policies/%2F/p",
                "operator-policies/%2F/*",
                "permissions/%2F/*",
                "permissions/*/guest",
                "topic-permissions/%2F/guest/*",
                "vhost-limits/%2F/*",
                "global-parameters/*",
                "parameters/policy/%2F/*",
                "cluster-name",
                "connections/*",
                "node/alarms/*",
                "node/settings/*",
                "node/settings/loopback_users",
                "node/trace/*",
                "node/*",
                &transaction,
            ] {
                for method in ["PUT", "POST", "DELETE"] {
                    api.call(method, &route.replace('*', &in_path), body.clone()).await?;
                }
            }
        }
        let doomed = api.add_user("u", "", EVERYTHING).await?.connect().await?;
        Answer::to(api.request("DELETE", "connections/username/u").header("x-reason", "r".repeat(9000))).await?;
        drop(doomed);
        let expected = ["HTTP login refused", "policy changed", "setting changed", "closing a connection"];
        assert_bounded(&broker, &api, &expected).await?;
    }
    Ok(())
}
