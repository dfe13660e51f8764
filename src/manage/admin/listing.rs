//! Filters, sorts and pages a list of views, by the names that their fields have in JSON.

use std::cmp::Ordering;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::input::{self, Object};
use super::sort;
use crate::pattern::Pattern;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// Further columns and sort keys are passed over.
const MAX_PATHS: usize = 200;

/// What the caller wants of a list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Counted from 1.
    pub page: Option<usize>,
    pub page_size: Option<usize>,
    /// Part of a name, in any case. As in RabbitMQ, it counts only with `page`.
    pub name: String,
    #[serde(deserialize_with = "input::flag")]
    pub use_regex: bool,
    /// Paths such as `message_stats.publish`, with commas between them.
    pub sort: String,
    #[serde(deserialize_with = "input::flag")]
    pub sort_reverse: bool,
    /// Paths, likewise.
    pub columns: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("Invalid pagination parameters: pages count from 1 and hold 1 to {MAX_PAGE_SIZE} items")]
    Pagination,
    #[error("Page out of range, page: {page} page size: {size}, len: {length}")]
    OutOfRange { page: usize, size: usize, length: usize },
    #[error("name is not a regular expression: {0}")]
    Pattern(String),
}

#[derive(Debug, Serialize)]
pub struct ListingPage<T> {
    pub filtered_count: usize,
    pub item_count: usize,
    pub items: Vec<T>,
    pub page: usize,
    pub page_count: usize,
    pub page_size: usize,
    pub total_count: usize,
}

impl<T> ListingPage<T> {
    pub fn map<U>(self, change: impl FnMut(T) -> U) -> ListingPage<U> {
        let Self { filtered_count, item_count, items, page, page_count, page_size, total_count } = self;
        let items = items.into_iter().map(change).collect();
        ListingPage { filtered_count, item_count, items, page, page_count, page_size, total_count }
    }
}

/// A view that a list can be searched for.
pub trait Named: Serialize {
    fn name(&self) -> &str;
}

impl Listing {
    /// Sorts by the fields asked for. Ties keep the order that they came in.
    pub fn sorted<T: Serialize>(&self, mut items: Vec<T>) -> Vec<T> {
        if !self.sort.is_empty() {
            let order = self.order(items.len(), &|index, paths| pick(&items[index], paths));
            sort::rearrange(order, &mut |left, right| items.swap(left, right));
        }
        if self.sort_reverse {
            items.reverse();
        }
        items
    }

    /// The indexes of a list in sorted order. `fields` gives those fields of an item that some paths lead to.
    fn order(&self, length: usize, fields: &dyn Fn(usize, &[&str]) -> Json) -> Vec<usize> {
        let paths = paths(&self.sort);
        let pointers: Vec<_> = paths.iter().map(|path| format!("/{}", path.replace('.', "/"))).collect();
        let keys_of = |index| -> Vec<SortKey> {
            let mut json = fields(index, &paths);
            pointers.iter().map(|path| SortKey(json.pointer_mut(path).map(Json::take).unwrap_or_default())).collect()
        };
        let keys: Vec<_> = (0..length).map(keys_of).collect();
        sort::sorted_indexes(length, &|left, right| keys[left].cmp(&keys[right]))
    }

    pub fn paged<T: Named>(&self, mut items: Vec<T>) -> Result<ListingPage<T>, ListingError> {
        let (page, size) = (self.page.unwrap_or(1), self.page_size.unwrap_or(DEFAULT_PAGE_SIZE));
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(ListingError::Pagination);
        }
        let total_count = items.len();
        if self.use_regex {
            let pattern = Pattern::new(&format!("(?i){}", self.name)).map_err(ListingError::Pattern)?;
            items.retain(|item| pattern.is_match(item.name()));
        } else if !self.name.is_empty() {
            let part = self.name.to_lowercase();
            items.retain(|item| item.name().to_lowercase().contains(&part));
        }
        let (length, page_count) = (items.len(), items.len().div_ceil(size));
        if page > page_count.max(1) {
            return Err(ListingError::OutOfRange { page, size, length });
        }
        let items: Vec<_> = self.sorted(items).into_iter().skip((page - 1) * size).take(size).collect();
        Ok(ListingPage {
            filtered_count: length,
            item_count: items.len(),
            items,
            page,
            page_count,
            page_size: size,
            total_count,
        })
    }

    /// A view with only the columns asked for.
    pub fn select<'a, T: Serialize>(&'a self, view: T) -> Selected<'a, T> {
        Selected { view, columns: self.columns.as_deref().filter(|columns| !columns.is_empty()) }
    }
}

/// Cuts its view down as it is written, so that a long list is never held twice.
pub struct Selected<'a, T> {
    view: T,
    columns: Option<&'a str>,
}

impl<T: Serialize> Serialize for Selected<'_, T> {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.columns {
            None => self.view.serialize(out),
            Some(columns) => pick(&self.view, &paths(columns)).serialize(out),
        }
    }
}

fn keep(json: Json, paths: &[&str]) -> Json {
    let field = |(name, value): (String, Json)| {
        if paths.contains(&name.as_str()) {
            return Some((name, value));
        }
        let within: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(&name)?.strip_prefix('.')).collect();
        (!within.is_empty()).then(|| (name, keep(value, &within)))
    };
    match json {
        Json::Object(object) => object.into_iter().filter_map(field).collect::<Object>().into(),
        Json::Array(items) => items.into_iter().map(|item| keep(item, paths)).collect(),
        other => other,
    }
}

fn paths(text: &str) -> Vec<&str> {
    text.split(',').take(MAX_PATHS).collect()
}

/// The fields of a view that `paths` lead to. Writing a view and skipping through the text takes a
/// fraction of the time that building all of it as a value would.
fn pick(view: &impl Serialize, paths: &[&str]) -> Json {
    let mut text = Vec::with_capacity(2048);
    serde_json::to_writer(&mut text, view).expect("a view is plain data");
    let picked = Pick(paths).deserialize(&mut serde_json::Deserializer::from_slice(&text));
    // Arguments can be nested deeper than the parser goes.
    keep(picked.unwrap_or_else(|_| json!(view)), paths)
}

/// Reads only the outermost fields that some path begins with.
#[derive(Clone, Copy)]
struct Pick<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Pick<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Json, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Pick<'_> {
    type Value = Json;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a view or a list of views")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Json, A::Error> {
        let mut object = Object::new();
        while let Some(name) = fields.next_key::<&str>()? {
            if self.0.iter().any(|path| path.starts_with(name)) {
                object.insert(name.into(), fields.next_value()?);
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(object.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }
}

/// Orders numbers by value, before everything else by its text. A missing field counts as 0.
struct SortKey(Json);

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let number = |json: &Json| if json.is_null() { Some(0.0) } else { json.as_f64() };
        match (number(&self.0), number(&other.0)) {
            (Some(left), Some(right)) => left.total_cmp(&right),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => match (self.0.as_str(), other.0.as_str()) {
                (None, None) => self.0.to_string().cmp(&other.0.to_string()),
                (left, right) => left.cmp(&right),
            },
        }
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortKey {}
