//! The fuzz target for WebSocket.

use super::script::Script;
use crate::net::websocket::{ControlFrame, FrameDecoder, UpgradeRequest};

/// The data, the control frames, and the code of any violation.
type DecodedStream = (Vec<u8>, Vec<ControlFrame>, Option<u16>);

fn decode_in_parts(bytes: &[u8], step: usize) -> DecodedStream {
    let (mut decoder, mut data, mut controls) = (FrameDecoder::new(true), Vec::new(), Vec::new());
    for mut part in bytes.chunks(step) {
        while !part.is_empty() && !matches!(controls.last(), Some(ControlFrame::Close(_))) {
            match decoder.decode(&mut part, &mut data) {
                Ok(control) => controls.extend(control),
                // How much of a message has been passed on before its fault depends on how it arrived.
                Err(violation) => return (Vec::new(), controls, Some(violation.close_code())),
            }
        }
    }
    (data, controls, None)
}

fn put_masked(out: &mut Vec<u8>, first_byte: u8, payload: &[u8], script: &mut Script<'_>) {
    let mask = [(); 4].map(|()| script.below(256) as u8);
    match u8::try_from(payload.len()) {
        Ok(length @ ..126) => out.extend([first_byte, 0x80 | length]),
        _ => out.extend([first_byte, 0xFE].into_iter().chain((payload.len() as u16).to_be_bytes())),
    }
    out.extend(mask);
    out.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
}

/// Any bytes decode alike however they are cut, and a message comes out as it went in, whatever its fragments.
pub fn websocket(input: &[u8]) {
    let start =
        b"GET /ws HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n";
    for request in [input, &[start, input, b"\r\n\r\n"].concat()] {
        match UpgradeRequest::parse(request, 0) {
            Ok(parsed) => assert!(parsed.is_none_or(|parsed| parsed.length <= request.len())),
            Err(refusal) => assert!(refusal.response().starts_with("HTTP/1.1 4")),
        }
    }

    let mut script = Script::new(input);
    let step = 1 + script.below(40);
    let (text, is_text) = (String::from_utf8_lossy(input), script.below(2) == 0);
    let message = if is_text { text.as_bytes() } else { input };
    let (mut frames, mut pings) = (Vec::new(), Vec::new());
    let mut opcode = if is_text { 1 } else { 2 };
    for fragment in message.chunks(1 + script.below(256)) {
        put_masked(&mut frames, std::mem::take(&mut opcode), fragment, &mut script);
        if script.below(4) == 3 {
            let payload = &fragment[..fragment.len().min(125)];
            put_masked(&mut frames, 0x89, payload, &mut script);
            pings.push(ControlFrame::Ping(payload.into()));
        }
    }
    put_masked(&mut frames, 0x80 | opcode, &[], &mut script);
    assert_eq!(decode_in_parts(&frames, step), (message.into(), pings, None));

    let spoiled = script.below(256) % frames.len();
    frames[spoiled] ^= 1 << script.below(8);
    for bytes in [input, &frames] {
        assert_eq!(decode_in_parts(bytes, step), decode_in_parts(bytes, usize::MAX));
    }
}
