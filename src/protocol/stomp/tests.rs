use std::sync::Arc;

use super::destination::durable_queue_name;
use super::frame::MAX_HEAD_BYTES;
use super::*;
use crate::broker::Peer;
use crate::config::Config;
use crate::net::SharedRoom;
use crate::protocol::front_end::{
    CallReply, ClientOrigin, FrontEnd, FrontEndContext, FrontEndEvent, InputUse, PublishVerdict, SessionCall,
    SessionRequest,
};
use crate::store::Disk;
use crate::sys::clock::Instant;

/// A front end whose session the test plays.
struct Scripted {
    front_end: StompFrontEnd,
    context: FrontEndContext,
}

impl Scripted {
    fn connected() -> Self {
        let address = ([127, 0, 0, 1], 1).into();
        let (config, peer) = (Arc::new(Config::in_memory()), Peer::new(address, address));
        let front_end = StompFrontEnd::new(&ClientOrigin { config: &config, peer: &peer, is_websocket: false });
        let context = FrontEndContext::new(SharedRoom::new(Disk::temporary().unwrap(), 1 << 20), Instant::now());
        let mut scripted = Self { front_end, context };
        scripted.send("CONNECT\naccept-version:1.2\n\n\0");
        scripted.reply(CallReply::LoggedIn { user: "guest".into() });
        scripted.reply(CallReply::Opened { vhost: "/".into(), cluster_name: String::new() });
        scripted.context.take_requests();
        scripted
    }

    fn send(&mut self, frame: &str) -> String {
        assert_eq!(self.front_end.input(frame.as_bytes(), &mut self.context), InputUse::Used(frame.len()));
        self.output()
    }

    fn event(&mut self, event: FrontEndEvent<'_>) -> String {
        self.front_end.event(event, &mut self.context);
        self.output()
    }

    fn reply(&mut self, reply: CallReply) -> String {
        self.event(FrontEndEvent::Replied(Ok(reply)))
    }

    fn output(&mut self) -> String {
        String::from_utf8(self.context.outbox.take().concat()).unwrap()
    }
}

fn receipts(ids: &[&str]) -> String {
    ids.iter().map(|id| format!("RECEIPT\nreceipt-id:{id}\n\n\0\n")).collect()
}

#[test]
fn a_receipt_waits_for_its_own_frame_and_for_all_before_it() {
    let mut client = Scripted::connected();
    for frame in [
        "SEND\ndestination:/topic/a\n\n\0",
        "SEND\ndestination:/topic/a\nreceipt:send\n\n\0",
        "BEGIN\ntransaction:t\nreceipt:begin\n\n\0",
        "SEND\ndestination:/topic/a\ntransaction:t\nreceipt:held\n\n\0",
        "COMMIT\ntransaction:t\nreceipt:commit\n\n\0",
        "DISCONNECT\nreceipt:end\n\n\0",
    ] {
        assert_eq!(client.send(frame), "");
    }
    let accepted = || FrontEndEvent::Published { count: 1, verdict: PublishVerdict::Accepted };
    assert_eq!(client.event(accepted()), "");
    assert_eq!(client.event(accepted()), receipts(&["send", "begin"]));
    assert_eq!(client.reply(CallReply::Done), receipts(&["commit", "held"]));
    assert_eq!(client.reply(CallReply::Done), "");
    assert_eq!(client.event(FrontEndEvent::Closed), receipts(&["end"]));
}

#[test]
fn no_receipt_follows_a_refusal() {
    let mut client = Scripted::connected();
    client.send("SEND\ndestination:/topic/a\nreceipt:1\n\n\0");
    client.send("SEND\ndestination:/topic/a\nreceipt:2\n\n\0");
    client.send("DISCONNECT\nreceipt:3\n\n\0");
    assert_eq!(client.event(FrontEndEvent::Published { count: 1, verdict: PublishVerdict::Refused }), "");
    assert_eq!(client.event(FrontEndEvent::Published { count: 1, verdict: PublishVerdict::Accepted }), "");
    assert_eq!(client.reply(CallReply::Done), "");
    let last = client.event(FrontEndEvent::Closed);
    assert!(last.starts_with("ERROR\n") && last.contains("\nreceipt-id:1\n") && !last.contains("RECEIPT"), "{last}");
}

#[test]
fn a_subscription_that_is_cut_short_leaves_no_queue() {
    let mut client = Scripted::connected();
    client.send("SUBSCRIBE\ndestination:/topic/a\nid:1\n\n\0");
    client.front_end.lose_client(crate::protocol::front_end::ClientLoss::HungUp, &mut client.context);
    let requests = client.context.take_requests();
    let [_, SessionRequest::Call(call), SessionRequest::Close] = &requests[..] else { panic!("{}", requests.len()) };
    assert!(matches!(**call, SessionCall::DeleteQueue { if_unused: true, .. }));
}

#[test]
fn a_durable_subscriptions_queue_has_the_name_that_rabbitmq_gives_it() {
    assert_eq!(durable_queue_name("a.b", "sub-1"), "stomp-subscription-e6Xjufs-rtPy9mbcqlG1tg");
}

#[test]
fn a_frame_is_refused_before_more_than_its_limits_are_held() {
    let endless_header = format!("SEND\nname:{}", "a".repeat(MAX_HEAD_BYTES));
    let many_headers = format!("SEND\n{}", "a:b\n".repeat(1025));
    for frame in [&endless_header, &many_headers, "SEND\ncontent-length:11\n\n", "SEND\n\n12345678901"] {
        assert_eq!(StompFrame::parse(frame.as_bytes(), None, 10).unwrap_err().summary, "Frame too large");
    }
}

#[test]
fn the_first_of_a_repeated_header_counts_among_few_and_among_many() {
    for others in [0, 100] {
        let padding: String = (0..others).map(|number| format!("h{number}:\r\n")).collect();
        let bytes = format!("ACK\r\nid:first\r\n{padding}id:second\r\n\r\n\0");
        let Ok(FrameProgress::Whole(frame, _)) = StompFrame::parse(bytes.as_bytes(), None, 0) else { panic!() };
        assert_eq!((frame.header("id"), frame.headers().count()), (Some(&b"first"[..]), others + 1));
    }
}

#[test]
fn a_stray_backslash_is_text_in_a_login_and_in_version_1_0() {
    let header = |version| match StompFrame::parse(b"SEND\npath: C:\\data\n\n\0", version, 0) {
        Ok(FrameProgress::Whole(frame, _)) => frame.text("path").unwrap().map(String::from),
        _ => None,
    };
    assert_eq!(header(None).unwrap(), " C:\\data");
    assert_eq!(header(Some(StompVersion::V10)).unwrap(), "C:\\data");
    assert_eq!(header(Some(StompVersion::V11)), None);
}
