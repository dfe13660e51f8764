//! Hands libFuzzer's inputs to the target that `LEVERET_FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("LEVERET_FUZZ_TARGET").as_deref() {
    Ok("amqp10") => leveret::fuzz::amqp10,
    Ok("amqp10_types") => leveret::fuzz::amqp10_types,
    Ok("codec") => leveret::fuzz::codec,
    Ok("connection") => leveret::fuzz::connection,
    Ok("mqtt") => leveret::fuzz::mqtt,
    Ok("mqtt_codec") => leveret::fuzz::mqtt_codec,
    Ok("selector") => leveret::fuzz::selector,
    Ok("sql_filter") => leveret::fuzz::sql_filter,
    Ok("property_filter") => leveret::fuzz::property_filter,
    Ok("erlang_term") => leveret::fuzz::erlang_term,
    Ok("stomp") => leveret::fuzz::stomp,
    Ok("stomp_frames") => leveret::fuzz::stomp_frames,
    Ok("websocket") => leveret::fuzz::websocket,
    _ => panic!("LEVERET_FUZZ_TARGET must be a target that scripts/fuzz lists"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
