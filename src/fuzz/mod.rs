//! Fuzz targets for the frame codec, the connection's state machine and the selector parser.
//!
//! Each takes any bytes, and panics if a property fails. `scripts/fuzz` feeds them from libFuzzer,
//! and the tests below from a seed. An ordinary build leaves this module out.

#[cfg(feature = "amqp10")]
mod amqp10;
#[cfg(any(feature = "amqp10", feature = "mqtt", feature = "stomp"))]
mod conversation;
mod filters;
#[cfg(feature = "mqtt")]
mod mqtt;
mod script;
#[cfg(feature = "stomp")]
mod stomp;
#[cfg(feature = "websocket")]
mod websocket;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::auth::Authenticator;
use crate::broker::{Broker, BrokerStart, Peer};
use crate::config::Config;
use crate::message::{Properties, Value};
use crate::net::Protocol;
use crate::protocol::amqp091::codec::frame::{ContentHeader, Frame, FrameKind, OVERHEAD, PROTOCOL_HEADER};
use crate::protocol::amqp091::codec::method::Method;
use crate::protocol::amqp091::connection::Connection;
use crate::selector::Filter;
use crate::store::Disk;
use crate::sys::clock::Instant;
use crate::vhost::DeleteConditions;
#[cfg(feature = "amqp10")]
pub use amqp10::{amqp10, amqp10_types};
#[cfg(any(feature = "amqp10", feature = "mqtt", feature = "stomp"))]
use conversation::front_end;
pub use filters::{erlang_term, property_filter, sql_filter};
#[cfg(feature = "mqtt")]
pub use mqtt::{mqtt, mqtt_codec};
use script::{FRAME_MAX, Script};
#[cfg(feature = "stomp")]
pub use stomp::{stomp, stomp_frames};
#[cfg(feature = "websocket")]
pub use websocket::websocket;

/// Whatever decodes is written back as something that decodes to the same.
pub fn codec(input: &[u8]) {
    for mut rest in [input, &Script::new(input).conversation()] {
        while let Ok(Some(frame)) = Frame::parse(rest, FRAME_MAX) {
            let whole = rest.split_off(..frame.size()).expect("a frame fits its input");
            let mut written = Vec::new();
            frame.write(&mut written);
            assert_eq!(written, whole);
            assert_eq!(Frame::parse(&whole[..whole.len() - 1], FRAME_MAX), Ok(None));
            if let Ok(method) = Method::parse(frame.payload) {
                method.write(frame.channel, &mut written);
                assert_eq!(Method::parse(&written[whole.len() + 7..written.len() - 1]), Ok(method));
            }
            if let Ok(properties) =
                ContentHeader::parse(frame.payload).and_then(|header| Properties::parse(header.properties))
            {
                assert_eq!(properties.with(&[]), properties.as_bytes());
                assert_eq!(properties.headers().retaining(|_| true).view(), properties.headers());
                assert!(Value::Table(properties.headers()).to_string().ends_with(']'));
            }
        }
    }
}

/// A selector is refused with a cause, or else it never holds together with its negation.
pub fn selector(input: &[u8]) {
    let mut script = Script::new(input);
    let properties = script.properties();
    let properties = Properties::parse(&properties).expect("the script's properties are well formed");
    let message = crate::message::Message::new(b"", b"", properties, b"");
    for text in [String::from_utf8_lossy(input).into_owned(), script.selector(4)] {
        match (Filter::from_selector(&text), Filter::from_selector(&format!("NOT ({text})"))) {
            (Ok(filter), Ok(negation)) => {
                assert!(!(filter.matches(&message) && negation.matches(&message)), "{text}")
            }
            (Ok(filter), Err(_)) => drop(filter.matches(&message)),
            (Err(error), _) => {
                assert!(error.to_string().contains("column") || error.to_string().contains("longer"), "{error}")
            }
        }
    }
}

fn new_broker() -> Arc<Broker> {
    let disk = Disk::temporary().expect("there is a temporary directory");
    let broker = disk.local_log().and_then(|log| {
        Broker::open(Config::in_memory().into(), disk.clone(), log, &BrokerStart::Alone, Arc::default(), None)
    });
    // The broker is never dropped, and its files stay usable without their names.
    std::fs::remove_dir_all(disk.directory()).ok();
    broker.expect("an empty broker opens")
}

static BROKER: LazyLock<Arc<Broker>> = LazyLock::new(new_broker);

/// However its input is cut, a connection answers in whole frames, keeps at most one frame of input,
/// and leaves nothing behind. Calls must not overlap.
pub fn connection(input: &[u8]) {
    let mut script = Script::new(input);
    let step = 1 << script.below(12);
    let bytes = [script.handshake(), script.conversation()].concat();
    let address = ([127, 0, 0, 1], 1).into();
    let mut now = Instant::now();
    let authenticator = Authenticator::internal(BROKER.config.clone(), BROKER.audit.clone());
    let mut connection = Connection::new(BROKER.clone(), authenticator, Peer::new(address, address), now);
    let mut unused = Vec::new();
    let mut output = Vec::new();
    for part in bytes.chunks(step) {
        now += Duration::from_millis(1);
        unused.extend_from_slice(part);
        connection.begin_round(now);
        if connection.wants_input() {
            connection.take_interruption();
            unused.drain(..connection.input(&unused, now));
            assert!(!connection.awaits_rest_of_frame() || unused.len() < FRAME_MAX + OVERHEAD);
        }
        connection.advance(now);
        output.extend(connection.outbox().take().concat());
    }
    drop(connection);
    assert_well_formed(&output);
    assert_nothing_is_held(&BROKER);
}

fn assert_well_formed(output: &[u8]) {
    let mut rest = output.strip_prefix(PROTOCOL_HEADER).unwrap_or(output);
    while !rest.is_empty() {
        let frame = Frame::parse(rest, 1 << 20).ok().flatten().expect("the broker sends whole frames");
        match frame.kind {
            FrameKind::Method => drop(Method::parse(frame.payload).expect("a method that the broker sends decodes")),
            FrameKind::Header => {
                Properties::parse(&frame.payload[12..]).expect("properties that it sends decode");
            }
            FrameKind::Body | FrameKind::Heartbeat => {}
        }
        rest = &rest[frame.size()..];
    }
}

/// Also clears the broker for the next input.
fn assert_nothing_is_held(broker: &Broker) {
    assert!(broker.clients.all().is_empty());
    let vhost = broker.vhost("/").expect("a client cannot delete a virtual host");
    for queue in vhost.queues() {
        assert!(queue.owner.is_none() && queue.inspect(|queue| queue.consumer_count()) == 0, "{} is held", queue.name);
        vhost.delete_queue(&queue, DeleteConditions::default()).expect("a queue can be deleted");
    }
    for exchange in vhost.exchanges() {
        vhost.delete_exchange(&exchange.name, false).ok();
    }
}

#[cfg(test)]
mod tests {
    fn feed(target: fn(&[u8]), cases: u64) {
        for seed in 0..cases {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut input = vec![0; random.usize(..600)];
            random.fill(&mut input);
            assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "seed {seed}");
        }
    }

    #[test]
    fn the_codec_writes_back_whatever_it_reads() {
        feed(super::codec, 2000);
    }

    #[cfg(feature = "amqp10")]
    #[test]
    fn an_amqp10_value_is_refused_or_written_back_alike() {
        feed(super::amqp10_types, 2000);
    }

    #[cfg(feature = "amqp10")]
    #[test]
    fn amqp10_survives_any_conversation_and_leaves_nothing() {
        feed(super::amqp10, 300);
    }

    #[cfg(feature = "stomp")]
    #[test]
    fn a_stomp_frame_is_complete_at_its_last_byte_and_no_sooner() {
        feed(super::stomp_frames, 500);
    }

    #[cfg(feature = "stomp")]
    #[test]
    fn stomp_survives_any_conversation_and_leaves_nothing() {
        feed(super::stomp, 200);
    }

    #[cfg(feature = "websocket")]
    #[test]
    fn a_websocket_decodes_alike_however_its_bytes_are_cut() {
        feed(super::websocket, 2000);
    }

    #[test]
    fn a_selector_is_refused_with_a_cause_or_excludes_its_negation() {
        feed(super::selector, 5000);
    }

    #[cfg(feature = "mqtt")]
    #[test]
    fn an_mqtt_packet_is_refused_or_read_and_a_publish_is_written_back_alike() {
        feed(super::mqtt_codec, 500);
    }

    #[cfg(feature = "mqtt")]
    #[test]
    fn mqtt_survives_any_conversation_and_leaves_nothing() {
        feed(super::mqtt, 300);
    }

    #[test]
    fn a_filter_of_any_other_kind_is_refused_or_evaluated() {
        for target in [super::sql_filter, super::property_filter, super::erlang_term] {
            feed(target, 1000);
        }
    }

    #[test]
    fn a_connection_survives_any_conversation_and_leaves_nothing() {
        feed(super::connection, 2000);
    }
}
