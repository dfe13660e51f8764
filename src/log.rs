//! The log: changing its level, listening to it, and shortening the text that clients send before it goes in.

use std::borrow::Cow;
use std::sync::OnceLock;

use arc_swap::ArcSwapOption;

/// Takes a value of the setting `log_level`.
type LevelSetter = Box<dyn Fn(&str) + Send + Sync>;

/// The `leveret` program sets this. A program that embeds the broker keeps control of its own log.
pub static LEVEL_SETTER: OnceLock<LevelSetter> = OnceLock::new();

/// Takes a line, and RabbitMQ's name for its level.
type LineListener = Box<dyn Fn(&str, &[u8]) + Send + Sync>;

/// The `leveret` program gives it each line that it logs.
pub static LISTENER: ArcSwapOption<LineListener> = ArcSwapOption::const_empty();

/// The most bytes that one piece of a client's text takes in a line.
const LONGEST: usize = 512;
/// The log writes a character that is not plain ASCII in at most this many bytes.
const ESCAPED: usize = 10;

/// `text`, cut so that a client cannot choose how long a line is.
pub fn clip(text: &str) -> Cow<'_, str> {
    let mut length = 0;
    for (position, character) in text.char_indices() {
        length += match character {
            '"' | '\\' => 2,
            ' '..='~' => 1,
            _ => ESCAPED,
        };
        if length > LONGEST {
            return format!("{}...", &text[..position]).into();
        }
    }
    text.into()
}
