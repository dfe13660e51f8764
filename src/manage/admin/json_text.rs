//! Finds fields in the compact JSON that a view was written as.
//!
//! Skipping through the text takes a fraction of the time that building a value would. It also
//! works for arguments that are nested deeper than the parser goes.

use std::borrow::Cow;

use serde::de::IgnoredAny;

/// The value that `text` begins with, and what follows it.
fn split_value(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(text.split_at(values.byte_offset()))
}

/// The items of an array, or the names and values of an object in turn.
fn elements(container: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = container;
    std::iter::from_fn(move || {
        // One bracket, comma or colon comes before each, and a closing bracket after the last.
        let (element, after) = split_value(rest.get(1..).filter(|inner| inner.len() > 1)?)?;
        rest = after;
        Some(element)
    })
}

/// The fields of an object: each name in its quotes, and its value.
fn fields(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut elements = elements(object);
    std::iter::from_fn(move || Some((elements.next()?, elements.next()?)))
}

/// The content of a JSON string.
pub fn unquote(string: &[u8]) -> Cow<'_, str> {
    if string.contains(&b'\\') {
        return serde_json::from_slice::<String>(string).unwrap_or_default().into();
    }
    str::from_utf8(&string[1..string.len() - 1]).unwrap_or_default().into()
}

/// The value at a path such as `message_stats.publish`.
pub fn find<'a>(value: &'a [u8], path: &str) -> Option<&'a [u8]> {
    path.split('.').try_fold(value, |value, step| match value.first()? {
        b'{' => fields(value).find(|(name, _)| unquote(name) == step).map(|(_, value)| value),
        b'[' => elements(value).nth(step.parse().ok()?),
        _ => None,
    })
}

/// Copies `value` with only the fields that `paths` lead to. In an array, they apply to each item.
pub fn select(value: &[u8], paths: &[&str], out: &mut Vec<u8>) {
    match value.first() {
        Some(b'{') => select_fields(value, paths, out),
        Some(b'[') => {
            out.push(b'[');
            for item in elements(value) {
                separate(out);
                select(item, paths, out);
            }
            out.push(b']');
        }
        _ => out.extend_from_slice(value),
    }
}

fn select_fields(object: &[u8], paths: &[&str], out: &mut Vec<u8>) {
    out.push(b'{');
    for (quoted_name, value) in fields(object) {
        let name = &*unquote(quoted_name);
        let is_wanted_whole = paths.contains(&name);
        let within: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(name)?.strip_prefix('.')).collect();
        if !is_wanted_whole && within.is_empty() {
            continue;
        }
        separate(out);
        out.extend_from_slice(quoted_name);
        out.push(b':');
        if is_wanted_whole {
            out.extend_from_slice(value);
        } else {
            select(value, &within, out);
        }
    }
    out.push(b'}');
}

/// Writes a comma, unless an array or an object has just begun.
pub fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'[' | b'{')) {
        out.push(b',');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VIEW: &str = r#"{"a":1,"b\"":"x,}","c":{"d":[{"e":1,"f":2},7],"g":{}},"h":[]}"#;

    fn selected(text: &str, paths: &[&str]) -> String {
        let mut out = Vec::new();
        select(text.as_bytes(), paths, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_the_fields_on_a_path_are_kept() {
        assert_eq!(selected(VIEW, &["h", "c", "b\"", "a"]), VIEW);
        assert_eq!(selected(VIEW, &["c.d.f", "c.g.x", "h.x", "none"]), r#"{"c":{"d":[{"f":2},7],"g":{}},"h":[]}"#);
    }

    #[test]
    fn a_path_leads_through_objects_and_arrays() {
        assert_eq!(find(VIEW.as_bytes(), "c.d.1"), Some(&b"7"[..]));
        assert_eq!(find(VIEW.as_bytes(), "a.b"), None);
    }

    #[test]
    fn a_field_may_be_nested_deeper_than_the_parser_goes() {
        let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(500), "]".repeat(500));
        assert_eq!(selected(&deep, &["a"]), deep);
    }
}
