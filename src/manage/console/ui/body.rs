//! A message's body: JSON laid out, other text as it is, and binary as a hex dump.

use std::fmt::Write as _;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use maud::{Markup, html};
use serde::de::IgnoredAny;

use super::format;
use crate::manage::admin::{Encoding, MessageView};

const MAX_DUMP: usize = 4096;
/// A line of this many bytes fits a phone's screen.
const DUMP_WIDTH: usize = 8;
const PREVIEW: usize = 200;
/// Deeper JSON is shown as it came, since its indentation would dwarf it.
const MAX_DEPTH: usize = 16;

pub enum MessageBody<'a> {
    Text(&'a str),
    Binary(Vec<u8>),
}

impl<'a> MessageBody<'a> {
    pub fn of(message: &'a MessageView) -> Self {
        let is_control = |letter: char| letter.is_control() && !matches!(letter, '\t' | '\n' | '\r');
        match message.payload_encoding {
            Encoding::String if message.payload.contains(is_control) => Self::Binary(message.payload.clone().into()),
            Encoding::String => Self::Text(&message.payload),
            Encoding::Base64 => Self::Binary(BASE64_STANDARD.decode(&message.payload).unwrap_or_default()),
        }
    }

    pub fn preview(&self) -> String {
        match self {
            Self::Text("") => "(empty)".into(),
            Self::Text(text) => text.chars().take(PREVIEW).collect(),
            Self::Binary(bytes) => hex(&bytes[..bytes.len().min(PREVIEW / 3)]),
        }
    }

    /// `size` is that of the whole body, of which this may be the start.
    pub fn render(&self, size: usize) -> Markup {
        let (kind, shown, content) = match self {
            Self::Text(text) => match json(text) {
                Some(content) => ("JSON", text.len(), content),
                None => ("text", text.len(), html! { (text) }),
            },
            Self::Binary(bytes) => ("binary", bytes.len().min(MAX_DUMP), html! { (dump(bytes)) }),
        };
        html! {
            h3 {
                "Body " span.faint {
                    (kind) ", " @if shown < size { "the first " (format::bytes(shown as u64)) " of " } (format::bytes(size as u64))
                }
            }
            pre.body.dump[kind == "binary"] tabindex="0" { code { (content) } }
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

fn dump(bytes: &[u8]) -> String {
    let mut lines = String::new();
    for (index, row) in bytes[..bytes.len().min(MAX_DUMP)].chunks(DUMP_WIDTH).enumerate() {
        let text: String =
            row.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte.into() } else { '.' }).collect();
        _ = writeln!(lines, "{:04x}  {:<23}  {text}", index * DUMP_WIDTH, hex(row));
    }
    lines
}

/// The length of the JSON string that `text` begins with, including its quotes.
fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (index, b'"') => return Some(index + 1),
            (_, b'\\') => {
                bytes.next();
            }
            _ => {}
        }
    }
}

/// Cuts valid JSON into strings, punctuation and other values.
fn tokens(mut text: &str) -> Vec<&str> {
    let is_mark = |letter: char| "{}[],:".contains(letter) || letter.is_whitespace();
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let length = match first {
            '"' => string_length(text),
            _ if is_mark(first) => Some(1),
            _ => text.find(is_mark),
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        tokens.push(token);
        text = rest.trim_start();
    }
    tokens
}

/// Changes only the white space. Parsing and writing it again would round long numbers and drop repeated keys.
fn json(text: &str) -> Option<Markup> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if !text.starts_with(['{', '[']) || serde_json::from_str::<IgnoredAny>(text).is_err() {
        return None;
    }
    let tokens = tokens(text);
    let mut depth = 0;
    let mut laid_out = String::new();
    for (index, &token) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1).copied().unwrap_or_default();
        let opens = matches!(token, "{" | "[");
        let closes = matches!(next, "}" | "]");
        depth = depth + usize::from(opens) - usize::from(closes);
        if depth > MAX_DEPTH {
            return None;
        }
        let part = html! {
            @match token {
                "{" | "}" | "[" | "]" | "," => (token),
                ":" => ": ",
                _ if next == ":" => b { (token) },
                _ => i.text[token.starts_with('"')] { (token) },
            }
            @if opens != closes || token == "," { "\n" ("  ".repeat(depth)) }
        };
        laid_out.push_str(&part.0);
    }
    Some(maud::PreEscaped(laid_out))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_cut_where_its_strings_end() {
        let wanted = ["{", r#""a\"""#, ":", "[", r#""\\""#, ",", "1e400", ",", r#""""#, "]", "}"];
        assert_eq!(tokens(r#"{"a\"" : ["\\", 1e400 ,""]}"#), wanted);
    }

    #[test]
    fn json_that_is_broken_or_very_deep_stays_text() {
        assert!(json("{\"a\": 1").is_none());
        assert!(json(&["[".repeat(5000), "]".repeat(5000)].concat()).is_none());
        assert_eq!(json("[[],{}]").unwrap().0, "[\n  [],\n  {}\n]");
    }
}
