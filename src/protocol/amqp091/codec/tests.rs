//! Seeded property tests of the codec, with amq-protocol as the oracle.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{self, AMQPClass, BasicProperties};
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::{self, AMQPValue, DecimalValue, LongString, ShortString};
use fastrand::Rng;

use super::ReplyCode;
use super::frame::{self, ContentHeader, Frame, FrameKind};
use super::method::{self, Method};
use crate::message::{FieldArray, FieldTable, Properties, Property, Table, Value};
use crate::wire::MAX_NESTING;
use crate::wire::Malformed;

const FRAME_MAX: usize = 1 << 20;

/// Runs `property` on `count` seeds, and names the one that fails.
fn for_seeds(count: u64, property: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..count {
        let outcome = std::panic::catch_unwind(|| property(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "seed {seed} fails");
    }
}

fn bytes(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(..40)).map(|_| rng.u8(..)).collect()
}

fn short(rng: &mut Rng) -> ShortString {
    let length = [0, 255, rng.usize(..20), rng.usize(..20)][rng.usize(..4)];
    (0..length).map(|_| rng.alphanumeric()).collect::<String>().into()
}

/// A random value in the oracle's form, after handing the same value in ours to `ours`.
fn value(rng: &mut Rng, depth: u8, ours: &mut dyn FnMut(Value<'_>)) -> AMQPValue {
    let (n, data) = (rng.u64(..), bytes(rng));
    let (array, nested);
    let (our, their) = match rng.u8(..if depth == 0 { 15 } else { 17 }) {
        0 => (Value::Bool(n % 2 == 0), AMQPValue::Boolean(n % 2 == 0)),
        1 => (Value::I8(n as i8), AMQPValue::ShortShortInt(n as i8)),
        2 => (Value::U8(n as u8), AMQPValue::ShortShortUInt(n as u8)),
        3 => (Value::I16(n as i16), AMQPValue::ShortInt(n as i16)),
        4 => (Value::U16(n as u16), AMQPValue::ShortUInt(n as u16)),
        5 => (Value::I32(n as i32), AMQPValue::LongInt(n as i32)),
        6 => (Value::U32(n as u32), AMQPValue::LongUInt(n as u32)),
        7 => (Value::I64(n as i64), AMQPValue::LongLongInt(n as i64)),
        8 => (Value::F32(n as f32), AMQPValue::Float(n as f32)),
        9 => (Value::F64(n as f64), AMQPValue::Double(n as f64)),
        10 => {
            let (scale, digits) = (rng.u8(..), n as u32);
            (Value::Decimal { scale, digits }, AMQPValue::DecimalValue(DecimalValue { scale, value: digits }))
        }
        11 => (Value::Timestamp(n), AMQPValue::Timestamp(n)),
        12 => (Value::Text(&data), AMQPValue::LongString(data.clone().into())),
        13 => (Value::Bytes(&data), AMQPValue::ByteArray(data.clone().into())),
        14 => (Value::Void, AMQPValue::Void),
        15 => {
            let mut items = FieldArray::default();
            let theirs: Vec<_> = (0..n % 4).map(|_| value(rng, depth - 1, &mut |item| items.push(item))).collect();
            array = items;
            (Value::Array(array.view()), AMQPValue::FieldArray(theirs.into()))
        }
        _ => {
            let theirs;
            (nested, theirs) = table(rng, depth - 1);
            (Value::Table(nested.view()), AMQPValue::FieldTable(theirs))
        }
    };
    ours(our);
    their
}

/// The same random table in both forms. Its names ascend, because the oracle sorts them.
fn table(rng: &mut Rng, depth: u8) -> (FieldTable, types::FieldTable) {
    let (mut ours, mut theirs) = (FieldTable::new(), types::FieldTable::default());
    for index in 0..rng.u8(..6) {
        let name = format!("{index}{}", rng.alphabetic());
        theirs.insert(name.as_str().into(), value(rng, depth, &mut |value| ours.push(&name, value)));
    }
    (ours, theirs)
}

fn oracle_bytes(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

fn whole_frame(bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::parse(bytes, FRAME_MAX).unwrap().unwrap();
    assert_eq!(frame.size(), bytes.len());
    frame
}

/// Gives one field the same random value in our method and in the oracle's.
macro_rules! fill {
    ($rng:ident, $ours:ident, $theirs:ident, $field:ident, $kind:ident) => {
        fill!($rng, $ours, $theirs, $field, $kind, $field)
    };
    ($rng:ident, $ours:ident, $theirs:ident, $field:ident, short, $their:ident) => {
        let text = short($rng);
        ($ours.$field, $theirs.$their) = (text.as_str().as_bytes(), text.clone());
    };
    ($rng:ident, $ours:ident, $theirs:ident, $field:ident, long, $their:ident) => {
        let data = bytes($rng);
        ($ours.$field, $theirs.$their) = (&data, LongString::from(data.clone()));
    };
    ($rng:ident, $ours:ident, $theirs:ident, $field:ident, table, $their:ident) => {
        let (our, their) = table($rng, 2);
        ($ours.$field, $theirs.$their) = (our.view(), their);
    };
    ($rng:ident, $ours:ident, $theirs:ident, $field:ident, bit, $their:ident) => {
        $ours.$field = $rng.bool();
        $theirs.$their = $ours.$field;
    };
    ($rng:ident, $ours:ident, $theirs:ident, $field:ident, $integer:ident, $their:ident) => {
        $ours.$field = $rng.$integer(..);
        $theirs.$their = $ours.$field;
    };
}

/// Pairs each of our methods with the oracle's. `a = b` is a field that the oracle calls `b`.
macro_rules! method_pairs {
    ($($class:ident $module:ident { $($our:ident $their:ident { $($field:ident $(= $alias:ident)?: $kind:ident),* })* })*) => {
        #[allow(unused_mut, clippy::field_reassign_with_default, reason = "the fields are filled one by one, if any")]
        fn each_method(rng: &mut Rng, check: &mut dyn FnMut(Method<'_>, AMQPClass)) {
            $($({
                let (mut ours, mut theirs) = (method::$our::default(), protocol::$module::$their::default());
                $(fill!(rng, ours, theirs, $field, $kind $(, $alias)?);)*
                check(Method::$our(ours), AMQPClass::$class(protocol::$module::AMQPMethod::$their(theirs)));
            })*)*
        }
    };
}

method_pairs! {
    Connection connection {
        ConnectionStart Start {
            version_major: u8, version_minor: u8, properties = server_properties: table, mechanisms: long, locales: long
        }
        ConnectionStartOk StartOk { properties = client_properties: table, mechanism: short, response: long, locale: short }
        ConnectionSecure Secure { challenge: long }
        ConnectionSecureOk SecureOk { response: long }
        ConnectionTune Tune { channel_max: u16, frame_max: u32, heartbeat: u16 }
        ConnectionTuneOk TuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
        ConnectionOpen Open { vhost = virtual_host: short }
        ConnectionOpenOk OpenOk {}
        ConnectionClose Close { code = reply_code: u16, text = reply_text: short, class = class_id: u16, method = method_id: u16 }
        ConnectionCloseOk CloseOk {}
        ConnectionBlocked Blocked { reason: short }
        ConnectionUnblocked Unblocked {}
        ConnectionUpdateSecret UpdateSecret { secret = new_secret: long, reason: short }
        ConnectionUpdateSecretOk UpdateSecretOk {}
    }
    Channel channel {
        ChannelOpen Open {}
        ChannelOpenOk OpenOk {}
        ChannelFlow Flow { active: bit }
        ChannelFlowOk FlowOk { active: bit }
        ChannelClose Close { code = reply_code: u16, text = reply_text: short, class = class_id: u16, method = method_id: u16 }
        ChannelCloseOk CloseOk {}
    }
    Access access {
        AccessRequest Request { realm: short }
        AccessRequestOk RequestOk {}
    }
    Exchange exchange {
        ExchangeDeclare Declare {
            exchange: short, kind: short, passive: bit, durable: bit, auto_delete: bit, internal: bit,
            no_wait = nowait: bit, arguments: table
        }
        ExchangeDeclareOk DeclareOk {}
        ExchangeDelete Delete { exchange: short, if_unused: bit, no_wait = nowait: bit }
        ExchangeDeleteOk DeleteOk {}
        ExchangeBind Bind { destination: short, source: short, routing_key: short, no_wait = nowait: bit, arguments: table }
        ExchangeBindOk BindOk {}
        ExchangeUnbind Unbind { destination: short, source: short, routing_key: short, no_wait = nowait: bit, arguments: table }
        ExchangeUnbindOk UnbindOk {}
    }
    Queue queue {
        QueueDeclare Declare {
            queue: short, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, no_wait = nowait: bit, arguments: table
        }
        QueueDeclareOk DeclareOk { queue: short, message_count: u32, consumer_count: u32 }
        QueueBind Bind { queue: short, exchange: short, routing_key: short, no_wait = nowait: bit, arguments: table }
        QueueBindOk BindOk {}
        QueuePurge Purge { queue: short, no_wait = nowait: bit }
        QueuePurgeOk PurgeOk { message_count: u32 }
        QueueDelete Delete { queue: short, if_unused: bit, if_empty: bit, no_wait = nowait: bit }
        QueueDeleteOk DeleteOk { message_count: u32 }
        QueueUnbind Unbind { queue: short, exchange: short, routing_key: short, arguments: table }
        QueueUnbindOk UnbindOk {}
    }
    Basic basic {
        BasicQos Qos { prefetch_count: u16, global: bit }
        BasicQosOk QosOk {}
        BasicConsume Consume {
            queue: short, consumer_tag: short, no_local: bit, no_ack: bit, exclusive: bit, no_wait = nowait: bit,
            arguments: table
        }
        BasicConsumeOk ConsumeOk { consumer_tag: short }
        BasicCancel Cancel { consumer_tag: short, no_wait = nowait: bit }
        BasicCancelOk CancelOk { consumer_tag: short }
        BasicPublish Publish { exchange: short, routing_key: short, mandatory: bit, immediate: bit }
        BasicReturn Return { code = reply_code: u16, text = reply_text: short, exchange: short, routing_key: short }
        BasicDeliver Deliver { consumer_tag: short, delivery_tag: u64, redelivered: bit, exchange: short, routing_key: short }
        BasicGet Get { queue: short, no_ack: bit }
        BasicGetOk GetOk { delivery_tag: u64, redelivered: bit, exchange: short, routing_key: short, message_count: u32 }
        BasicGetEmpty GetEmpty {}
        BasicAck Ack { delivery_tag: u64, multiple: bit }
        BasicReject Reject { delivery_tag: u64, requeue: bit }
        BasicRecoverAsync RecoverAsync { requeue: bit }
        BasicRecover Recover { requeue: bit }
        BasicRecoverOk RecoverOk {}
        BasicNack Nack { delivery_tag: u64, multiple: bit, requeue: bit }
    }
    Confirm confirm {
        ConfirmSelect Select { no_wait = nowait: bit }
        ConfirmSelectOk SelectOk {}
    }
    Tx tx {
        TxSelect Select {}
        TxSelectOk SelectOk {}
        TxCommit Commit {}
        TxCommitOk CommitOk {}
        TxRollback Rollback {}
        TxRollbackOk RollbackOk {}
    }
}

/// Random properties in the oracle's form, and the raw value of each one present.
fn properties(rng: &mut Rng) -> (BasicProperties, Vec<(Property, Vec<u8>)>) {
    let (mut theirs, mut raw) = (BasicProperties::default(), Vec::new());
    for (property, _) in Property::ALL {
        if rng.bool() {
            continue;
        }
        let (text, number, (our_headers, headers)) = (short(rng), rng.u64(..), table(rng, 2));
        let value = match property {
            Property::Headers => our_headers.view().as_bytes().to_vec(),
            Property::DeliveryMode | Property::Priority => vec![number as u8],
            Property::Timestamp => number.to_be_bytes().to_vec(),
            _ => text.as_str().into(),
        };
        raw.push((property, value));
        theirs = match property {
            Property::ContentType => theirs.with_content_type(text),
            Property::ContentEncoding => theirs.with_content_encoding(text),
            Property::Headers => theirs.with_headers(headers),
            Property::DeliveryMode => theirs.with_delivery_mode(number as u8),
            Property::Priority => theirs.with_priority(number as u8),
            Property::CorrelationId => theirs.with_correlation_id(text),
            Property::ReplyTo => theirs.with_reply_to(text),
            Property::Expiration => theirs.with_expiration(text),
            Property::MessageId => theirs.with_message_id(text),
            Property::Timestamp => theirs.with_timestamp(number),
            Property::Type => theirs.with_type(text),
            Property::UserId => theirs.with_user_id(text),
            Property::AppId => theirs.with_app_id(text),
            Property::ClusterId => theirs.with_cluster_id(text),
        };
    }
    (theirs, raw)
}

fn header_frame(properties: BasicProperties, body_size: u64) -> AMQPFrame {
    AMQPFrame::Header(7, AMQPContentHeader { class_id: frame::BASIC_CLASS, body_size, properties })
}

#[test]
fn every_method_is_written_and_read_as_the_oracle_does() {
    for_seeds(100, |rng| {
        let any_channel = rng.u16(1..);
        each_method(rng, &mut |mut ours, theirs| {
            if let Method::AccessRequestOk(reply) = &mut ours {
                // The oracle has no field for the ticket, and always writes this one.
                reply.ticket = 1;
            }
            let channel = if matches!(theirs, AMQPClass::Connection(_)) { 0 } else { any_channel };
            let (theirs, mut written) = (AMQPFrame::Method(channel, theirs), Vec::new());
            ours.write(channel, &mut written);
            assert_eq!(parse_frame(written.as_slice()).unwrap(), (&[][..], theirs.clone()));

            let sent = oracle_bytes(&theirs);
            let frame = whole_frame(&sent);
            assert_eq!((frame.kind, frame.channel), (FrameKind::Method, channel));
            assert_eq!(Method::parse(frame.payload), Ok(ours));
        });
    });
}

#[test]
fn a_method_cut_short_or_followed_by_bytes_is_refused() {
    for_seeds(5, |rng| {
        each_method(rng, &mut |ours, _| {
            let mut written = Vec::new();
            ours.write(1, &mut written);
            let payload = whole_frame(&written).payload;
            for length in 0..payload.len() {
                assert_eq!(Method::parse(&payload[..length]), Err(Malformed::Truncated), "{ours:?}");
            }
            assert_eq!(Method::parse(&[payload, &[0]].concat()), Err(Malformed::Trailing));
        });
    });
}

#[test]
fn tables_are_written_as_the_oracle_does_and_read_back_whole() {
    for_seeds(1000, |rng| {
        let (ours, theirs) = table(rng, 3);
        let sent = gen_field_table(&theirs)(WriteContext::from(Vec::new())).unwrap().write;
        assert_eq!(ours.view().as_bytes(), &sent[4..]);
        assert_eq!(Table::parse(&sent[4..]).unwrap().iter().collect::<FieldTable>(), ours);
    });
}

#[test]
fn removing_a_field_leaves_the_others_byte_for_byte() {
    let table = Table::parse(b"\x01zU\x00\x01\x01mV\x01aL\0\0\0\0\0\0\0\x02").unwrap();
    assert_eq!(table.without("m").view().as_bytes(), b"\x01zU\x00\x01\x01aL\0\0\0\0\0\0\0\x02");
}

#[test]
fn tables_nest_up_to_the_limit_and_no_further() {
    let wrap = |inner: FieldTable, _| FieldTable::new().with("t", Value::Table(inner.view()));
    let deepest = (1..MAX_NESTING).fold(FieldTable::new(), wrap);
    assert!(Table::parse(deepest.view().as_bytes()).is_ok());
    assert_eq!(Table::parse(wrap(deepest, 0).view().as_bytes()), Err(Malformed::TooDeep));
}

#[test]
fn properties_are_read_and_rebuilt_as_the_oracle_writes_them() {
    for_seeds(500, |rng| {
        let ((theirs, raw), body_size) = (properties(rng), rng.u64(..));
        let sent = oracle_bytes(&header_frame(theirs.clone(), body_size));
        let header = ContentHeader::parse(whole_frame(&sent).payload).unwrap();
        assert_eq!((header.class, header.body_size), (frame::BASIC_CLASS, body_size));

        let ours = Properties::parse(header.properties).unwrap();
        let found = Property::ALL.iter().filter_map(|&(property, _)| Some((property, ours.get(property)?.to_vec())));
        assert_eq!(found.collect::<Vec<_>>(), raw);
        assert_eq!((ours.priority(), ours.timestamp()), (*theirs.priority(), *theirs.timestamp()));

        let set: Vec<_> = raw.iter().map(|(property, value)| (*property, Some(value.as_slice()))).collect();
        assert_eq!(Properties::default().with(&set), header.properties);
        let removed: Vec<_> = raw.iter().map(|(property, _)| (*property, None)).collect();
        assert_eq!(ours.with(&removed), Properties::default().as_bytes());
    });
}

#[test]
fn a_delivery_written_at_once_equals_its_frames_written_one_by_one() {
    for_seeds(300, |rng| {
        let [tag, exchange, key, properties, body] =
            [0, 0, 0, 2, 1].map(|least| (0..rng.usize(least..300)).map(|_| rng.u8(..)).collect::<Vec<_>>());
        let method = super::method::BasicDeliver {
            consumer_tag: &tag,
            delivery_tag: rng.u64(..),
            redelivered: rng.bool(),
            exchange: &exchange,
            routing_key: &key,
        };
        let (channel, mut at_once, mut one_by_one) = (rng.u16(..), vec![1], vec![1]);
        frame::write_delivery(&mut at_once, channel, method, &properties, &body);
        method.write(channel, &mut one_by_one);
        frame::write_content(&mut one_by_one, channel, &properties, &body, 4096);
        assert_eq!(at_once, one_by_one);
    });
}

#[test]
fn content_is_split_into_frames_that_the_oracle_joins_again() {
    for_seeds(300, |rng| {
        let (theirs, frame_max) = (properties(rng).0, rng.usize(9..64));
        let body: Vec<u8> = (0..rng.usize(..200)).map(|_| rng.u8(..)).collect();
        let header = header_frame(theirs, body.len() as u64);
        let (sent, mut written) = (oracle_bytes(&header), Vec::new());
        let raw = ContentHeader::parse(whole_frame(&sent).payload).unwrap().properties;
        frame::write_content(&mut written, 7, raw, &body, frame_max);

        let (mut rest, first) = parse_frame(written.as_slice()).unwrap();
        assert_eq!(first, header);
        for expected in body.chunks(frame_max - frame::OVERHEAD) {
            let next;
            (rest, next) = parse_frame(rest).unwrap();
            assert_eq!(next, AMQPFrame::Body(7, expected.to_vec()));
        }
        assert!(rest.is_empty());
    });
}

#[test]
fn a_frame_is_awaited_until_its_last_byte() {
    for_seeds(50, |rng| {
        let sent = oracle_bytes(&AMQPFrame::Body(rng.u16(1..), bytes(rng)));
        assert!((0..sent.len()).all(|length| Frame::parse(&sent[..length], FRAME_MAX) == Ok(None)));
        assert_eq!(whole_frame(&sent).kind, FrameKind::Body);
    });
    assert_eq!(oracle_bytes(&AMQPFrame::Heartbeat), frame::HEARTBEAT);
}

#[test]
fn an_oversized_frame_is_refused_from_its_first_seven_bytes() {
    assert_eq!(Frame::parse(b"\x03\0\x01\xff\xff\xff\xff", FRAME_MAX).unwrap_err().code, ReplyCode::FrameError);
}

/// Decodes `bytes` as everything that they could be, and shows whatever decodes, which reads all of it.
fn decode_every_way(bytes: &[u8]) -> usize {
    let decoded = [
        Frame::parse(bytes, FRAME_MAX).ok().map(|frame| format!("{frame:?}")),
        Method::parse(bytes).ok().map(|method| format!("{method:?}")),
        Table::parse(bytes).ok().map(|table| Value::Table(table).to_string()),
        Properties::parse(bytes).ok().map(|properties| {
            assert_eq!(properties.with(&[]), bytes);
            Value::Table(properties.headers()).to_string()
        }),
    ];
    decoded.iter().flatten().count()
}

#[test]
fn damaged_input_never_panics() {
    for_seeds(40, |rng| {
        let mut samples = vec![table(rng, 3).0.view().as_bytes().to_vec()];
        let header = oracle_bytes(&header_frame(properties(rng).0, 0));
        samples.push(ContentHeader::parse(whole_frame(&header).payload).unwrap().properties.to_vec());
        each_method(rng, &mut |ours, _| {
            let mut written = Vec::new();
            ours.write(1, &mut written);
            samples.extend([whole_frame(&written).payload.to_vec(), written]);
        });
        for mut sample in samples.into_iter().filter(|sample| !sample.is_empty()) {
            assert_ne!(decode_every_way(&sample), 0);
            for _ in 0..5 {
                let at = rng.usize(..sample.len());
                sample[at] = rng.u8(..);
                decode_every_way(&sample);
            }
            decode_every_way(&bytes(rng));
        }
    });
}
