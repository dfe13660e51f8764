//! Fuzz targets for STOMP.

use super::front_end;
use super::script::Script;
use crate::protocol::stomp::{FrameProgress, StompFrame, StompFrontEnd, StompVersion, first_frame_length};

const MAX_BODY: usize = 300;

const DESTINATIONS: [&str; 8] = [
    "/queue/a",
    "/queue/b",
    "/topic/x.y",
    "/topic/x.*",
    "/exchange/amq.fanout",
    "/exchange/amq.direct/k",
    "a",
    "/topic/é",
];
const HEADERS: [&str; 20] = [
    "receipt:r",
    "receipt:\\c\\n",
    "ack:client",
    "ack:client-individual",
    "prefetch-count:1",
    "durable:true",
    "persistent:true",
    "priority:3",
    "timestamp:1",
    "expiration:60000",
    "reply-to:/temp-queue/t",
    "reply-to:b",
    "selector:n > 1",
    "n:2",
    "a\\cb:\\\\",
    "x-delay-level:1",
    "x-priority:1",
    "content-type:text/plain",
    "destination:/queue/ignored",
    "subscription:forged",
];
/// Each of these ends most conversations.
const RISKY_HEADERS: [&str; 10] = [
    "transaction:0",
    "x-queue-type:stream",
    "x-max-length:0",
    "x-overflow:reject-publish",
    "x-stream-offset:offset=0",
    "exclusive:true",
    "x-queue-name:a",
    "content-length:2",
    "selector:(",
    "id:T_0@@session@@1",
];

/// Frames that are mostly in order, since an error ends the connection.
fn conversation(input: &[u8]) -> Vec<u8> {
    let mut script = Script::new(input);
    let mut out = format!("CONNECT\naccept-version:{}\n\n\0", StompVersion::ALL[script.below(3)].name()).into_bytes();
    let (mut is_subscribed, mut has_begun) = ([false; 3], [false; 3]);
    for _ in 0..input.len() / 8 {
        let (number, destination) = (script.below(3), DESTINATIONS[script.below(DESTINATIONS.len())]);
        let flip = |states: &mut [bool; 3]| {
            states[number] ^= true;
            !states[number]
        };
        let mut frame = match script.below(64) {
            0 => ["ACK\n", "NACK\n", "DISCONNECT\n", "STOMP\n"][script.below(4)].into(),
            1..16 if flip(&mut is_subscribed) => format!("UNSUBSCRIBE\nid:{number}\n"),
            1..16 => format!("SUBSCRIBE\nid:{number}\ndestination:{destination}\n"),
            16..24 if flip(&mut has_begun) => {
                format!("{}\ntransaction:{number}\n", ["COMMIT", "ABORT"][script.below(2)])
            }
            16..24 => format!("BEGIN\ntransaction:{number}\n"),
            _ if has_begun[number] => format!("SEND\ndestination:{destination}\ntransaction:{number}\n"),
            _ => format!("SEND\ndestination:{destination}\n"),
        };
        for _ in 0..script.below(4) {
            let headers: &[&str] = if script.below(32) == 31 { &RISKY_HEADERS } else { &HEADERS };
            frame.extend([headers[script.below(headers.len())], "\n"]);
        }
        out.extend([&frame, "\n", ["", "ab", "\n\n"][script.below(3)], "\0"].concat().bytes());
    }
    out
}

/// A frame is complete at its last byte and no sooner, and what it asks for until then is within the limits.
pub fn stomp_frames(input: &[u8]) {
    let version = [None, Some(StompVersion::V10), Some(StompVersion::V12)][input.len() % 3];
    for mut rest in [input, &[b"SEND\n", input].concat(), &conversation(input)] {
        while let Ok(FrameProgress::Whole(frame, length)) = StompFrame::parse(rest, version, MAX_BODY) {
            assert!(frame.body.len() <= MAX_BODY);
            for cut in [length / 2, length - 1] {
                match StompFrame::parse(&rest[..cut], version, MAX_BODY) {
                    Ok(FrameProgress::NeedsEnd(limit)) => assert!(cut <= limit && rest[length - 1] == 0),
                    Ok(FrameProgress::NeedsLength(needed)) => assert_eq!(needed, length),
                    other => panic!("the start of a frame gives {other:?}"),
                }
            }
            rest = &rest[length..];
        }
    }
}

/// A connection answers in whole frames, sends nothing after an error, and leaves nothing behind.
pub fn stomp(input: &[u8]) {
    let output = front_end::<StompFrontEnd>(&[&conversation(input), input].concat());
    let mut rest = &output[..];
    while !rest.is_empty() {
        let frame = rest.split_off(..first_frame_length(rest)).expect("the broker sends whole frames");
        let is_known = ["CONNECTED\n", "MESSAGE\n", "RECEIPT\n"].iter().any(|name| frame.starts_with(name.as_bytes()));
        let is_last_error = frame.starts_with(b"ERROR\n") && rest.is_empty();
        assert!((is_known || is_last_error) && frame.ends_with(b"\0\n"), "{}", frame.escape_ascii());
    }
}
