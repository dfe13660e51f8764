use super::*;

const REQUEST: &str = "GET /ws/?token=1 HTTP/1.1\r\nHost: mq\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n\
                       Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Protocol: chat, mqtt\r\n\r\n";

#[test]
fn the_key_of_rfc_6455_gets_its_answer_however_the_request_arrives() {
    for length in 1..REQUEST.len() {
        assert!(UpgradeRequest::parse(&REQUEST.as_bytes()[..length], length - 1).unwrap().is_none());
    }
    let request = UpgradeRequest::parse(REQUEST.as_bytes(), REQUEST.len() - 1).unwrap().unwrap();
    assert_eq!((&*request.path, &request.subprotocols[..]), ("/ws", &["chat", "mqtt"].map(String::from)[..]));
    assert!(request.accept(None).contains("\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"));
}

#[test]
fn a_request_that_is_no_upgrade_gets_the_status_that_says_why() {
    let long_cookie = format!("Cookie: {}\r\nHost", "a".repeat(40_000));
    for (part, replacement, status) in [
        ("GET", "POST", "405"),
        ("GET /", "\x10\x0c\0\x04MQTT", "400"),
        ("Version: 13", "Version: 8", "426"),
        ("Upgrade: WebSocket", "Upgrade: h2c", "426"),
        ("dGhl", "", "400"),
        ("Host", "Origin: a\r\nOrigin: b\r\nHost", "400"),
        ("Host", &long_cookie, "431"),
    ] {
        let refusal = UpgradeRequest::parse(REQUEST.replace(part, replacement).as_bytes(), 0).unwrap_err();
        assert!(refusal.response().starts_with(&format!("HTTP/1.1 {status} ")), "{part}: {refusal}");
    }
}

#[test]
fn only_pages_of_this_machine_and_listed_ones_are_trusted() {
    let is_trusted = |origin| is_trusted_origin(origin, &["https://shop.example".into()]);
    for origin in ["http://localhost:3000", "https://127.0.0.1", "http://[::1]", "http://[::1]:80", "file://"] {
        assert!(is_trusted(origin) && is_trusted("https://shop.example"), "{origin}");
    }
    for origin in ["null", "", "http://localhost.example", "http://127.0.0.1.example:80", "https://shop.example:444"] {
        assert!(!is_trusted(origin), "{origin}");
    }
}

#[test]
fn each_broken_rule_has_its_close_code() {
    let cases: [(&[u8], u16); 12] = [
        (b"\x81\x01a", 1002),
        (b"\xC1\x80\0\0\0\0", 1002),
        (b"\x83\x80\0\0\0\0", 1002),
        (b"\x80\x80\0\0\0\0", 1002),
        (b"\x01\x80\0\0\0\0\x81\x80\0\0\0\0", 1002),
        (b"\x09\x80\0\0\0\0", 1002),
        (b"\x89\xFE\0\x7E\0\0\0\0", 1002),
        (b"\x82\xFE\0\x01\0\0\0\0", 1002),
        (b"\x82\xFF\x80\0\0\0\0\0\0\0\0\0\0\0", 1002),
        (b"\x88\x82\0\0\0\0\x03\xED", 1002),
        (b"\x81\x81\0\0\0\0\xC3", 1007),
        (b"\x01\x81\0\0\0\0\xC3\x00\x81\0\0\0\0a", 1007),
    ];
    for (mut bytes, code) in cases {
        let case = bytes.escape_ascii().to_string();
        let violation = FrameDecoder::new(true).decode(&mut bytes, &mut Vec::new()).expect_err(&case);
        assert_eq!(violation.close_code(), code, "{case}");
    }
}
