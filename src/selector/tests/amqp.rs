//! AMQP 1.0's filters, and what JMS's selectors see of a message of that protocol.

use super::*;
use crate::message::amqp10::{AmqpValue as Amqp, AmqpWriter, Descriptor};
use crate::message::{NativeFormat, Parts};

const UUID: [u8; 16] = *b"\xf8\x1d\x4f\xae\x7d\xec\x11\xd0\xa7\x65\x00\xa0\xc9\x1e\x6b\xf6";
const URN: &[u8] = b"urn:uuid:f81d4fae-7dec-11d0-a765-00a0c91e6bf6";

type Pairs<'a> = &'a [(&'a str, Amqp<'a>)];

fn write_map<'a>(writer: &mut AmqpWriter<'_>, key: fn(&'a [u8]) -> Amqp<'a>, pairs: Pairs<'a>) {
    writer.map(|map| {
        for (name, value) in pairs {
            map.value(key(name.as_bytes())).value(*value);
        }
    });
}

/// One from AMQP 1.0, with every property set.
fn native_message() -> Message {
    let mut section = Vec::new();
    let mut writer = AmqpWriter::new(&mut section);
    writer.composite(Descriptor::Properties, |fields| {
        fields.value(Amqp::Uuid(UUID)).binary(b"guest").string("/queues/jobs").string("order.new").string("/queues/r");
        fields.ulong(u64::MAX).symbol("text/plain").symbol("gzip").value(Amqp::Timestamp(i64::MAX));
        fields.value(Amqp::Timestamp(5001)).string("g").uint(u32::MAX).string("&replies");
    });
    let own = [
        ("n", Amqp::Int(7)),
        ("digits", Amqp::String(b"7")),
        ("flag", Amqp::Bool(true)),
        ("x-odd [name]", Amqp::Binary(b"\xca\xfe")),
        ("price", Amqp::Double(1.5)),
        ("void", Amqp::Null),
    ];
    write_map(writer.described(Descriptor::ApplicationProperties), Amqp::String, &own);
    let properties = Properties::trusted(&with_headers(&[("n", Value::I32(7))])).with(&[
        (Property::CorrelationId, Some(b"18446744073709551615")),
        (Property::MessageId, Some(URN)),
        (Property::Timestamp, Some(&5u64.to_be_bytes())),
        (Property::Type, Some(b"amqp-1.0")),
        (Property::UserId, Some(b"guest")),
    ]);
    let parts = Parts { properties: Properties::trusted(&properties), ..Parts::default() };
    Message::with_native(parts, NativeFormat::Amqp10, &[&section])
}

fn amqp091_message() -> Message {
    let headers = [("n", Value::U8(7)), ("x-n", Value::U8(7)), ("list", Value::Array(Default::default()))];
    let properties = Properties::trusted(&with_headers(&headers)).with(&[
        (Property::Priority, Some(&[9])),
        (Property::CorrelationId, Some(b"c-1")),
        (Property::ReplyTo, Some(b"my queue")),
        (Property::MessageId, Some(URN)),
        (Property::Timestamp, Some(&5u64.to_be_bytes())),
        (Property::Type, Some(b"order")),
        (Property::AppId, Some(b"shop")),
    ]);
    Message::new(b"", b"", Properties::trusted(&properties), b"")
}

fn compile(name: &str, value: Value<'_>) -> Result<Filter, FilterError> {
    Filter::from_arguments(FieldTable::new().with(name, value).view()).map(Option::unwrap)
}

fn sql_truth(text: &str, message: &Message) -> Option<bool> {
    let holds = |text: &str| accepts(&compile("x-filter-sql", Value::text(text)).expect(text), message);
    if holds(text) { Some(true) } else { holds(&format!("NOT ({text})")).then_some(false) }
}

fn property_filter(name: &str, pairs: Pairs<'_>) -> Result<Filter, FilterError> {
    let mut encoded = Vec::new();
    let key = if name == PROPERTIES_FILTER { Amqp::Symbol } else { Amqp::String };
    write_map(&mut AmqpWriter::new(&mut encoded), key, pairs);
    compile(name, Value::Bytes(&encoded))
}

#[test]
fn sql_filters_mean_what_they_do_in_rabbitmq() {
    let cases: [(Option<bool>, &[&str]); 3] = [
        (
            Some(true),
            &[
                "n = 7 AND a.n = 7.0 AND application_properties.n <> '7' AND [n] != 8 AND flag AND digits = \"7\"",
                "n / 2 = 3.5 AND n % 4 = 3 AND -n % 4 = -3 AND 1 + n * 2 = 1.5E1 AND price < +2 AND 010 = 10",
                "[x-odd [[name]]] = 0xCAFE AND void IS NULL AND missing IS NULL AND n IS NOT NULL AND between IS NULL",
                "n IN (missing, 3 + 4) AND n NOT IN (missing, '7') AND '10' < '9'",
                "p.subject LIKE 'order._e%' AND properties.to NOT LIKE '%!_' ESCAPE '!' AND p.reply_to = '/queues/r'",
                "p.message_id = 0xF81D4FAE7DEC11D0A76500A0C91E6BF6 AND p.user_id = 'guest' AND h.priority = 4",
                "p.correlation_id = 18446744073709551615 AND p.correlation_id > 18446744073709551614",
                "p.correlation_id % 10 = 5 AND p.group_sequence = 4294967295 AND p.group_id = 'g'",
                "p.content_type = 'text/plain' AND p.content_encoding = 'gzip' AND p.reply_to_group_id = '&replies'",
                "p.creation_time = 5001 AND p.creation_time < UTC() AND p.absolute_expiry_time > UTC()",
                "NOT n = 8 AND TRUE OR FALSE AND FALSE",
            ],
        ),
        (Some(false), &["digits = 7", "digits > 1", "digits < 9", "flag = 'true'", "flag > FALSE", "5 AND FALSE"]),
        (None, &["missing <> 1", "digits + 1 = 8", "n / 0 = 1", "price % 2 = 1", "n LIKE '7'", "missing IN (1)", "n"]),
    ];
    for (expected, texts) in cases {
        texts.iter().for_each(|text| assert_eq!(sql_truth(text, &native_message()), expected, "{text}"));
    }
}

#[test]
fn what_rabbitmq_does_not_take_for_sql_is_refused_with_its_column() {
    let refused = [
        "",
        "@#$%^&",
        "FALSE FALSE",
        "a and b",
        "a = true",
        "a = NULL",
        "a BETWEEN 1 AND 2",
        "a CONTAINS 'b'",
        "date = 1",
        "p.colour = 1",
        "header.ttl = 1",
        "f.a = 1",
        "_a = 1",
        "a = .5",
        "a = 1e3",
        "a = 0xABC",
        "a = 0xab",
        "1 IS NULL",
        "a IN ()",
        "[a",
        "[a\n] = 1",
        "a LIKE '\n'",
        "a LIKE '!' ESCAPE '!'",
        "UTC",
        "a = 1.0E999",
    ];
    for text in refused {
        assert!(compile("x-filter-sql", Value::text(text)).expect_err(text).to_string().contains("column"), "{text}");
    }
    let nested = format!("{}1{}", "a IN ((".repeat(65), "))".repeat(65));
    assert!(compile("x-filter-sql", Value::text(&nested)).unwrap_err().to_string().contains("at most 64 levels"));
}

#[test]
fn a_message_of_another_protocol_is_filtered_as_it_would_be_delivered() {
    for text in [
        "n = 7 AND [x-n] IS NULL AND list IS NULL AND h.priority = 9 AND p.subject IS NULL",
        "p.message_id = 0xF81D4FAE7DEC11D0A76500A0C91E6BF6 AND p.correlation_id = 'c-1'",
        "p.reply_to = '/queues/my%20queue' AND p.group_id = 'shop' AND p.creation_time = 5000",
    ] {
        assert_eq!(sql_truth(text, &amqp091_message()), Some(true), "{text}");
    }
}

#[test]
fn a_message_of_mqtt_has_its_response_topic_and_correlation_data() {
    let properties =
        with_headers(&[("x-reply-to-topic", Value::text("a.b")), ("x-correlation-id", Value::Text(b"\0"))]);
    let parts = Parts { exchange: b"amq.topic", properties: Properties::trusted(&properties), ..Parts::default() };
    let text = "p.reply_to = '/exchanges/amq.topic/a.b' AND p.correlation_id = 0x00";
    assert_eq!(sql_truth(text, &Message::with_native(parts, NativeFormat::Mqtt, &[])), Some(true));
    assert_eq!(sql_truth(text, &Message::new(b"amq.topic", b"", parts.properties, b"")), None);
}

#[test]
fn a_property_filter_needs_every_field_to_match() {
    let passes = |name, pairs: Pairs<'_>| accepts(&property_filter(name, pairs).unwrap(), &native_message());
    let properties = [
        ("message-id", Amqp::Uuid(UUID)),
        ("correlation-id", Amqp::Ulong(u64::MAX)),
        ("subject", Amqp::String(b"&p:order.")),
        ("to", Amqp::String(b"&s:/jobs")),
        ("reply-to-group-id", Amqp::String(b"&&replies")),
        ("content-type", Amqp::Symbol(b"text/plain")),
        ("creation-time", Amqp::Timestamp(5001)),
    ];
    assert!(passes(PROPERTIES_FILTER, &properties));
    assert!(!passes(PROPERTIES_FILTER, &[properties[0], ("subject", Amqp::String(b"&p:order%"))]));
    assert!(!passes(PROPERTIES_FILTER, &[("correlation-id", Amqp::Ulong(u64::MAX - 1))]));
    let own = [("n", Amqp::Float(7.0)), ("flag", Amqp::Bool(true)), ("price", Amqp::Null), ("void", Amqp::Null)];
    assert!(passes(APPLICATION_PROPERTIES_FILTER, &own));
    for other in [("missing", Amqp::Null), ("digits", Amqp::Int(7)), ("n", Amqp::String(b"&p:"))] {
        assert!(!passes(APPLICATION_PROPERTIES_FILTER, &[own[0], other]), "{other:?}");
    }
}

#[test]
fn a_property_filter_that_rabbitmq_would_ignore_is_refused() {
    let wrong =
        [("colour", Amqp::String(b"a")), ("subject", Amqp::Int(1)), ("to", Amqp::String(b"&x:")), ("to", Amqp::Null)];
    for pair in wrong {
        assert!(property_filter(PROPERTIES_FILTER, &[pair]).is_err(), "{pair:?}");
    }
    for (count, is_valid) in [(0, false), (16, true), (17, false)] {
        assert_eq!(property_filter(APPLICATION_PROPERTIES_FILTER, &vec![("n", Amqp::Int(1)); count]).is_ok(), is_valid);
    }
}

#[test]
fn a_selector_sees_a_message_of_amqp_1_0_as_a_jms_client_does() {
    for selector in [
        "JMSType = 'order.new' AND JMSTimestamp = 5001 AND JMSPriority = 4 AND n = 7",
        "JMSXGroupID = 'g' AND JMSXGroupSeq = -1 AND JMSXUserID = 'guest'",
        "JMSMessageID = 'ID:AMQP_UUID:f81d4fae-7dec-11d0-a765-00a0c91e6bf6' AND 'ID:AMQP_ULONG:1' <> JMSCorrelationID",
        "JMSCorrelationID IN ('ID:AMQP_BINARY:00', 'ID:AMQP_ULONG:18446744073709551615')",
    ] {
        assert!(accepts(&Filter::from_selector(selector).unwrap(), &native_message()), "{selector}");
    }
    let selector = Filter::from_selector("JMSType = 'order' AND JMSCorrelationID = 'ID:AMQP_NO_PREFIX:c-1'").unwrap();
    assert!(accepts(&selector, &amqp091_message()));
}

#[test]
fn a_group_id_may_be_a_header() {
    assert_eq!(truth("JMSXGroupID LIKE 'g_'", &with_headers(&[("JMSXGroupID", Value::text("g1"))])), Some(true));
}
