//! Writing frames. Each has `content-length` as its last header if it has a body, and a line feed after its NUL.

pub const FRAME_END: &[u8] = b"\0\n";
pub const HEARTBEAT: &[u8] = b"\n";
const LENGTH_HEADER: &[u8] = b"content-length:";

/// A client of STOMP 1.0 may know no escapes, so it gets the colons of a value as they are.
#[inline]
pub fn put_escaped(out: &mut Vec<u8>, mut text: &[u8], escapes_colon: bool) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\n' | b'\r') || *byte == b':' && escapes_colon;
    while let Some(position) = text.iter().position(is_special) {
        let code = match text[position] {
            b'\n' => b'n',
            b'\r' => b'r',
            b':' => b'c',
            _ => b'\\',
        };
        out.extend_from_slice(&text[..position]);
        out.extend_from_slice(&[b'\\', code]);
        text = &text[position + 1..];
    }
    out.extend_from_slice(text);
}

pub fn put_header(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.extend_from_slice(name.as_bytes());
    out.push(b':');
    put_escaped(out, value, true);
    out.push(b'\n');
}

#[inline]
pub fn put_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The body and [`FRAME_END`] come next.
#[inline]
pub fn end_headers(out: &mut Vec<u8>, body_length: usize) {
    if body_length > 0 {
        out.extend_from_slice(LENGTH_HEADER);
        put_number(out, body_length);
        out.push(b'\n');
    }
    out.push(b'\n');
}

pub fn end_frame(out: &mut Vec<u8>, body: &[u8]) {
    end_headers(out, body.len());
    out.extend_from_slice(body);
    out.extend_from_slice(FRAME_END);
}

#[inline]
pub fn put_receipt(out: &mut Vec<u8>, id: &[u8], escapes_colon: bool) {
    out.extend_from_slice(b"RECEIPT\nreceipt-id:");
    put_escaped(out, id, escapes_colon);
    out.extend_from_slice(b"\n\n\0\n");
}

/// The length of the frame or heart-beat that the broker's `output` begins with. It needs only the frame's headers.
#[cfg(any(test, fuzzing, feature = "websocket"))]
pub fn first_frame_length(output: &[u8]) -> usize {
    if output.starts_with(HEARTBEAT) {
        return HEARTBEAT.len();
    }
    let mut line_start = 0;
    let mut body_length = 0;
    for line_end in memchr::memchr_iter(b'\n', output) {
        let line = &output[line_start..line_end];
        line_start = line_end + 1;
        if line.is_empty() {
            break;
        }
        body_length = line.strip_prefix(LENGTH_HEADER).and_then(super::frame::parse_number).unwrap_or(0);
    }
    line_start + body_length + FRAME_END.len()
}
