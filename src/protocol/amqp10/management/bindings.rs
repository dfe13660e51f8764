//! How a request names a binding. Its location has its ends, its key, and a digest of its arguments.

use xxhash_rust::xxh3::xxh3_128;

use super::request::{Result, bad_request, check_length, checked_name};
use crate::message::FieldTable;
use crate::message::amqp10::quote;
use crate::protocol::amqp10::address::unquote;
use crate::vhost::{Binding, Endpoint, name_from};

pub(super) struct BindingQuery {
    /// It has no arguments.
    pub binding: Binding,
    pub digest: String,
}

fn digest_of(arguments: &FieldTable) -> String {
    let sorted = arguments.view().sorted();
    let bytes = sorted.view().as_bytes();
    if bytes.is_empty() { String::new() } else { name_from("", xxh3_128(bytes).to_be_bytes()) }
}

pub(super) fn location_of(binding: &Binding) -> String {
    let Binding { source, destination, key, arguments } = binding;
    let kind = if matches!(destination, Endpoint::Queue(_)) { 'q' } else { 'e' };
    let [source, destination, key] = [source.as_bytes(), destination.name().as_bytes(), key].map(quote);
    format!("/bindings/src={source};dst{kind}={destination};key={key};args={}", digest_of(arguments))
}

impl BindingQuery {
    pub fn of_query(query: &str) -> Result<Self> {
        let missing = || bad_request(format!("missing 'src', 'key', or 'dste' or 'dstq' in query: {query}"));
        Self::of_fields(form_urlencoded::parse(query.as_bytes()))?.ok_or_else(missing)
    }

    /// From the last segment of a location.
    pub fn of_segment(segment: &str) -> Result<Self> {
        let refusal = || bad_request(format!("bad binding path segment '{segment}'"));
        let field = |field| str::split_once(field, '=').and_then(|(name, value)| Some((name, unquote(value)?)));
        let fields: Vec<_> = segment.split(';').map(field).collect::<Option<_>>().ok_or_else(refusal)?;
        Self::of_fields(fields.into_iter())?.ok_or_else(refusal)
    }

    fn of_fields(fields: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Option<Self>> {
        let (mut source, mut destination, mut key, mut digest) = (None, None, None, String::new());
        for (name, value) in fields {
            let value = value.as_ref();
            match name.as_ref() {
                "src" => source = Some(checked_name(value)?),
                "dstq" => destination = Some(Endpoint::Queue(checked_name(value)?)),
                "dste" => destination = Some(Endpoint::Exchange(checked_name(value)?)),
                "key" => key = Some(check_length(value)?.as_bytes().into()),
                "args" => digest = value.into(),
                _ => {}
            }
        }
        let (Some(source), Some(destination), Some(key)) = (source, destination, key) else { return Ok(None) };
        Ok(Some(Self { binding: Binding { source, destination, key, arguments: FieldTable::new() }, digest }))
    }

    /// Whether a binding to the same destination has this source and this key.
    pub fn has_ends_of(&self, other: &Binding) -> bool {
        self.binding.source == other.source && self.binding.key == other.key
    }

    /// The one of the destination's `bindings` that it names.
    pub fn find_in(&self, bindings: Vec<Binding>) -> Option<Binding> {
        bindings.into_iter().find(|other| self.has_ends_of(other) && digest_of(&other.arguments) == self.digest)
    }
}
