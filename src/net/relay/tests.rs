use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::carrier::Carrier;
use super::messages::{FromClient, FromSession, ToEntry, ToLeader};
use super::unfinished::UnfinishedInput;
use super::unread::UnreadOutput;
use crate::ids::SessionId;
use crate::net::kept::SharedRoom;
use crate::session::RecordUpdate;
use crate::store::Disk;
use crate::sys::sync::Mutex;

/// Checks the bytes of each message, which is given as JSON.
#[track_caller]
fn pin<T: Serialize + DeserializeOwned>(messages: &[(Value, &str)]) {
    let encode = |message: &Value| postcard::to_stdvec(&serde_json::from_value::<T>(message.clone()).unwrap()).unwrap();
    let hex = |message| encode(message).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let found: Vec<_> = messages.iter().map(|(message, _)| hex(message)).collect();
    assert_eq!(found, messages.iter().map(|(_, bytes)| *bytes).collect::<Vec<_>>());
}

/// If this fails, the nodes' protocol has changed.
#[test]
fn the_messages_of_a_session_link_keep_their_bytes() {
    let id = json!(vec![7; 16]);
    let principal = |grants| json!({ "name": "u", "tags": ["t"], "outside_tags": [], "grants": grants, "expires_at": 5, "authenticated_by": "OAuth" });
    let login = json!({ "principal": principal(json!("Stored")), "vhost": "v", "protocol": "p", "mechanism": "m",
        "client_id": "c", "properties": [], "channel_max": 1, "frame_max": 2, "heartbeat": 3, "connected_at": 4 });
    let scope = json!({ "permission": "Read", "vhost": ["Anything"], "name": [{ "Text": [9] }, "Vhost"], "key": null });
    let subject = json!({ "name": "n", "tags": [], "dn": "d", "bind": ["b", "p"] });
    let mode =
        json!({ "confirmed": 1, "is_transactional": false, "prefetch": 2, "shared_prefetch": 3, "last_timed_out": 4 });
    let consumer = json!({ "tag": "t", "queue": 9, "no_ack": true, "exclusive": false, "prefetch": 2, "arguments": [],
        "granted": { "limit": 7, "used": 6 }, "offset": 3 });
    let delivery =
        json!({ "kind": "NoAck", "subscription": 1, "queue": 9, "place": { "priority": 3, "seq": 4 }, "returns": 5 });
    pin::<RecordUpdate>(&[
        (json!({ "Greeted": 2 }), "0002"),
        (json!({ "Opened": login }), "010175010174000001050101760170016d0101630001020304"),
        (json!({ "Renewed": principal(json!({ "Scopes": [scope] })) }), "110175010174000101020101020001090200010501"),
        (
            json!({ "Renewed": principal(json!({ "Asked": ["Ldap", subject] })) }),
            "110175010174000303016e0001640101620170010501",
        ),
        (json!("Ended"), "02"),
        (json!({ "ChannelOpened": 1 }), "0301"),
        (json!({ "ChannelReleased": 1 }), "0401"),
        (json!({ "ChannelClosed": 1 }), "0501"),
        (json!({ "Declared": [1, "q"] }), "06010171"),
        (json!({ "Subscribed": [1, 2, consumer] }), "0701020174090100020706000103"),
        (json!({ "Unsubscribed": [1, 2] }), "080102"),
        (
            json!({ "Delivered": { "channel": 1, "first_id": 2, "count": 3, "first": delivery } }),
            "09010203020109030405",
        ),
        (json!({ "Settled": [1, { "Through": 2 }] }), "0a010102"),
        (json!({ "Reason": [1, 2, [3]] }), "0b01020103"),
        (json!({ "SettledInTransaction": [1, "All", { "Requeue": "Returned" }] }), "0c01020301"),
        (json!({ "PublishedInTransaction": [1, 2, 3] }), "0d010203"),
        (json!({ "TransactionEnded": { "channel": 2, "is_committed": true } }), "0e0201"),
        (json!({ "Granted": [1, 2, 3] }), "12010203"),
        (json!({ "ReceiptsApplied": 1 }), "0f01"),
        (
            json!({ "Progress": { "channel": 1, "position": 2, "mode": mode, "wants_receipt": true } }),
            "1001020101010002030401",
        ),
    ]);
    pin::<FromSession>(&[
        (json!({ "Output": { "consumed": 5, "updates": ["Ended"] } }), "00050102"),
        (json!({ "Blocked": "b" }), "01010162"),
        (json!({ "Refused": "ClosedOnRequest" }), "0201"),
        (json!("Finished"), "03"),
    ]);
    pin::<FromClient>(&[
        (json!({ "Receipt": { "written": 1, "receipt": { "deliveries": 2, "positions": [[3, 4]] } } }), "010102010304"),
        (json!({ "Close": "Shutdown" }), "0200"),
        (json!({ "Close": { "ByOperator": "o" } }), "0205016f"),
        (json!("HungUp"), "03"),
        (json!("Gone"), "04"),
    ]);
    let channel = json!({ "is_released": false, "mode": mode, "last_declared": "q", "consumers": { "1": consumer },
        "last_delivery": 2, "unsettled": { "2": delivery }, "reasons": { "2": [3] }, "uncommitted": [[{ "One": 2 }, "Reject"]] });
    let record = json!({ "greeted": 2, "login": login, "has_ended": false, "channels": { "1": channel },
        "received": [delivery], "receipts_applied": 6 });
    let certificate = json!({ "subject": "s", "issuer": "i", "validity": "v", "user": "u" });
    let tls = json!({ "protocol": "p", "cipher": "c", "certificate": certificate });
    let peer = json!({ "remote": "127.0.0.1:1", "local": "127.0.0.2:2", "tls": tls, "is_origin_unknown": true });
    let repeated = json!({ "channel": 1, "start": 2, "accepted": 3, "end": 4 });
    let attachment = [
        "0007070707070707070707070707070707",
        "007f00000101007f0000020201017001630101730169017601017501",
        "0102010175010174000001050101760170016d0101630001020304000101",
        "000101000203040101710101017409010002070600010302010202010903040501020103010002020102010903040506",
        "010102030405",
    ];
    pin::<ToLeader>(&[
        (
            json!({ "Attach": { "id": id, "peer": peer, "input": "Requests", "record": record, "repeated": [repeated], "unread": 5 } }),
            &attachment.concat(),
        ),
        (json!({ "AllAttached": { "has_had_a_leader": true } }), "0101"),
        (json!({ "Session": [id, "Gone"] }), "020707070707070707070707070707070704"),
    ]);
    pin::<ToEntry>(&[(json!([id, "Finished"]), "0707070707070707070707070707070703")]);
}

#[tokio::test]
async fn a_link_delivers_each_message_once_and_in_order_however_often_its_stream_breaks() {
    const COUNT: usize = 2000;
    const SILENCE: Duration = Duration::from_secs(60);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut entry, to_leader) = Carrier::<ToLeader>::new();
    let (mut leader, _to_entry) = Carrier::<ToEntry>::new();
    let sent: Vec<_> = (0..COUNT).map(|number| Bytes::from(vec![number as u8; random.usize(..9000)])).collect();
    for bytes in &sent {
        to_leader(ToLeader::Session(SessionId::random(), FromClient::Input(bytes.clone())));
    }
    let received = Mutex::new(Vec::new());
    let receive = |message| match message {
        ToLeader::Session(_, FromClient::Input(bytes)) => received.lock().push(bytes),
        other => panic!("{other:?}"),
    };
    let mut streams = 0;
    while received.lock().len() < COUNT {
        streams += 1;
        let (near, far) = tokio::io::duplex(random.usize(100..20_000));
        let (at_entry, at_leader) = (entry.received(), leader.received());
        let break_at = COUNT.min(at_leader as usize + random.usize(1..100));
        let breaking = async {
            while received.lock().len() < break_at {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            error = entry.run::<ToEntry>(near, at_leader, SILENCE, &drop) => panic!("{error}"),
            error = leader.run(far, at_entry, SILENCE, &receive) => panic!("{error}"),
            () = breaking => {}
        }
    }
    assert!(streams > 10 && *received.lock() == sent);
}

fn resent(input: &mut UnfinishedInput) -> (Vec<(u16, [u64; 3])>, Vec<u8>) {
    let mut positions: Vec<_> = input.rewind().iter().map(|it| (it.channel, [it.start, it.accepted, it.end])).collect();
    positions.sort_unstable();
    (positions, std::iter::from_fn(|| input.next_unsent().unwrap()).flatten().collect())
}

fn unfinished_input() -> UnfinishedInput {
    UnfinishedInput::new(SharedRoom::new(Disk::temporary().unwrap(), 64 << 20))
}

#[test]
fn input_is_sent_again_from_each_channels_position_with_open_transactions_first() {
    let mut input = unfinished_input();
    for (channel, bytes) in [(1, "abc"), (2, "UVW"), (1, "def"), (2, "XYZ")] {
        input.add(channel, bytes.into(), true);
    }
    input.finish(1, 2);
    input.keep_for_transaction(2, 1, 4).unwrap();
    input.finish(2, 5);
    assert_eq!(resent(&mut input), (vec![(1, [2, 2, 6]), (2, [2, 5, 6])], b"VWXcdefZ".into()));

    input.keep_for_transaction(2, 2, 5).unwrap();
    input.end_transaction(2);
    input.finish(1, 6);
    assert_eq!(resent(&mut input), (vec![(1, [6, 6, 6]), (2, [5, 5, 6])], b"Z".into()));
}

#[test]
fn input_that_does_not_fit_in_memory_is_read_back_from_the_disk() {
    let mut input = unfinished_input();
    let runs: Vec<_> = (0..70).map(|number| Bytes::from(vec![number; 1 << 20])).collect();
    for run in &runs {
        input.add(1, run.clone(), false);
    }
    assert_eq!(runs.iter().filter(|run| run.is_unique()).count(), 6);
    input.finish(1, (66 << 20) + 5);
    input.rewind();
    let rest: Vec<_> = std::iter::from_fn(|| input.next_unsent().unwrap()).collect();
    assert!(rest[0] == runs[66].slice(5..) && rest[1..] == runs[67..]);
}

#[test]
fn output_that_clients_do_not_read_takes_bounded_memory_and_comes_out_whole() {
    let shared = SharedRoom::new(Disk::temporary().unwrap(), 64 << 20);
    let mut clients: Vec<_> = (0..20).map(|_| UnreadOutput::new(shared.clone())).collect();
    let bodies: Vec<Bytes> = (0..20)
        .map(|client| {
            (0..=client).collect::<Vec<u8>>().repeat((8 << 20) / (usize::from(client) + 1) + 1)[..8 << 20]
                .to_vec()
                .into()
        })
        .collect();
    for (output, body) in clients.iter_mut().zip(&bodies) {
        for part in ["head".into(), body.clone(), "end".into()] {
            output.push(part);
        }
    }
    assert_eq!(bodies.iter().filter(|body| !body.is_unique()).count(), 8);
    for (output, body) in clients.iter_mut().zip(&bodies) {
        let mut read = Vec::new();
        while output.len() > 0 {
            output.fill_outbox().unwrap();
            read.extend(output.outbox.take());
        }
        assert!(read.concat() == [&b"head"[..], body, b"end"].concat());
    }
}
