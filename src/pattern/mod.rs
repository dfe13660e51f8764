//! The regular expressions of permissions and policies.
//!
//! They read as RabbitMQ's PCRE patterns do: unanchored, over bytes, with look-around and
//! back-references. A match that would take too long counts as no match.

mod pcre;

use std::fmt;
use std::sync::Arc;

use fancy_regex::{Assertion, BytesMode, CompileError, Error, Expr, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 32 * 1024;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Only look-around and back-references backtrack. Names have at most 255 bytes, so this allows
/// for patterns that are quadratic in the name.
const MAX_BACKTRACKS: usize = 100_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    source: Arc<str>,
    /// `None` for the patterns that match everything, which most users have.
    regex: Option<Arc<Regex>>,
}

impl Pattern {
    /// Compiles `source`, or says what is wrong with it.
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("the pattern is longer than {MAX_LENGTH} bytes"));
        }
        let regex = match source {
            "" | ".*" | "^.*" => None,
            _ => Some(Arc::new(compile(source).map_err(explain)?)),
        };
        Ok(Self { source: source.into(), regex })
    }

    #[inline]
    pub fn is_match(&self, text: &str) -> bool {
        self.is_match_bytes(text.as_bytes())
    }

    #[inline]
    pub fn is_match_bytes(&self, text: &[u8]) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(text).unwrap_or(false))
    }

    /// Bytes that every match begins with, at the start of the text. There may be none.
    pub fn prefix(&self) -> Vec<u8> {
        let Ok(Expr::Concat(parts)) = Expr::parse_tree(&pcre::translate(&self.source)).map(|tree| tree.expr) else {
            return Vec::new();
        };
        let [Expr::Assertion(Assertion::StartText), rest @ ..] = &parts[..] else { return Vec::new() };
        let literals = rest.iter().map_while(|part| match part {
            Expr::Literal { val, casei: false } if val.is_ascii() => Some(val.bytes()),
            _ => None,
        });
        literals.flatten().collect()
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }
}

fn compile(source: &str) -> fancy_regex::Result<Regex> {
    // A class such as `[äö]` has no meaning over single bytes.
    let mode = if source.is_ascii() && !source.contains("\\p") { BytesMode::Ascii } else { BytesMode::UnicodeBytes };
    RegexBuilder::new(&pcre::translate(source))
        .bytes_mode(mode)
        .backtrack_limit(MAX_BACKTRACKS)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .build()
}

/// The error's own text leaves out the cause when the fault is in a class or a repetition.
fn explain(error: Error) -> String {
    if let Error::CompileError(fault) = &error
        && let CompileError::InnerError(inner) = &**fault
        && let Some(syntax) = inner.syntax_error()
    {
        let text = syntax.to_string();
        return format!("Parsing {}", text.lines().last().unwrap_or_default());
    }
    error.to_string()
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::new(&source)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().to_owned()
    }
}
