//! Filters, sorts and pages a list of views, by the names that their fields have in JSON, and writes it.
//!
//! It works on indexes and on JSON text, so it is compiled once for all types of view.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::sort::sort_by;
use super::{input, json_text};
use crate::pattern::Pattern;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// Further columns and sort keys are ignored.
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
    /// The fields to show, as paths with commas between them.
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

/// A view of any type.
pub trait JsonView {
    fn write_json(&self, out: &mut Vec<u8>);
}

impl<T: Serialize> JsonView for T {
    fn write_json(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, self).expect("a view is plain data");
    }
}

/// A view that a list can be searched for.
pub trait Named: JsonView {
    fn name(&self) -> &str;
}

impl Listing {
    /// One view as JSON, with only the columns asked for.
    pub fn write_one(&self, view: &dyn JsonView) -> Vec<u8> {
        let mut out = Vec::new();
        ColumnWriter::new(self).write(view, &mut out);
        out
    }

    /// A list as JSON: an array or, if a page is asked for, an object with the counts and that page's items.
    pub fn write_list(&self, mut views: Vec<&dyn Named>) -> Result<Vec<u8>, ListingError> {
        let mut out = Vec::new();
        let Some(page) = self.page else {
            self.write_array(&self.sorted(views), &mut out);
            return Ok(out);
        };
        let size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&size) {
            return Err(ListingError::Pagination);
        }
        let total = views.len();
        self.filter(&mut views)?;
        let length = views.len();
        let page_count = length.div_ceil(size);
        if page > page_count.max(1) {
            return Err(ListingError::OutOfRange { page, size, length });
        }
        let items = &self.sorted(views)[(page - 1) * size..length.min(page * size)];
        out.extend(format!(r#"{{"filtered_count":{length},"item_count":{},"items":"#, items.len()).as_bytes());
        self.write_array(items, &mut out);
        let end = format!(r#","page":{page},"page_count":{page_count},"page_size":{size},"total_count":{total}}}"#);
        out.extend(end.as_bytes());
        Ok(out)
    }

    fn filter(&self, views: &mut Vec<&dyn Named>) -> Result<(), ListingError> {
        if self.use_regex {
            let pattern = Pattern::new(&format!("(?i){}", self.name)).map_err(ListingError::Pattern)?;
            views.retain(|view| pattern.is_match(view.name()));
        } else if !self.name.is_empty() {
            let part = self.name.to_lowercase();
            views.retain(|view| view.name().to_lowercase().contains(&part));
        }
        Ok(())
    }

    /// Sorts by the fields asked for. Ties keep the order that they came in.
    fn sorted<'a>(&self, mut views: Vec<&'a dyn Named>) -> Vec<&'a dyn Named> {
        if !self.sort.is_empty() {
            let paths = paths(&self.sort);
            let mut text = Vec::new();
            let mut keyed = Vec::with_capacity(views.len());
            for view in views {
                text.clear();
                view.write_json(&mut text);
                let keys: Vec<_> = paths.iter().map(|path| SortKey::new(json_text::find(&text, path))).collect();
                keyed.push((keys, view));
            }
            sort_by(&mut keyed, |(left, _), (right, _)| left.partial_cmp(right).unwrap_or(Ordering::Equal));
            views = keyed.into_iter().map(|(_, view)| view).collect();
        }
        if self.sort_reverse {
            views.reverse();
        }
        views
    }

    fn write_array(&self, views: &[&dyn Named], out: &mut Vec<u8>) {
        let mut writer = ColumnWriter::new(self);
        out.push(b'[');
        for view in views {
            json_text::separate(out);
            writer.write(*view, out);
        }
        out.push(b']');
    }
}

fn paths(text: &str) -> Vec<&str> {
    text.split(',').take(MAX_PATHS).collect()
}

/// Cuts each view down to its columns as it is written, so that a long list is never held twice.
struct ColumnWriter<'a> {
    /// `None` for all.
    columns: Option<Vec<&'a str>>,
    whole_view: Vec<u8>,
}

impl<'a> ColumnWriter<'a> {
    fn new(listing: &'a Listing) -> Self {
        let columns = listing.columns.as_deref().filter(|columns| !columns.is_empty());
        Self { columns: columns.map(paths), whole_view: Vec::new() }
    }

    fn write(&mut self, view: &dyn JsonView, out: &mut Vec<u8>) {
        let Some(columns) = &self.columns else { return view.write_json(out) };
        self.whole_view.clear();
        view.write_json(&mut self.whole_view);
        json_text::select(&self.whole_view, columns, out);
    }
}

/// Numbers come first, by value, and strings last. JSON has no NaN, so any two keys can be compared.
#[derive(PartialEq, PartialOrd)]
enum SortKey {
    Number(f64),
    /// A boolean, an array or an object, as its JSON.
    Other(Vec<u8>),
    Text(String),
}

impl SortKey {
    /// A field that is missing or null counts as 0.
    fn new(json: Option<&[u8]>) -> Self {
        match json {
            None | Some(b"null") => Self::Number(0.0),
            Some(string @ [b'"', ..]) => Self::Text(json_text::unquote(string).into()),
            Some(other) => match str::from_utf8(other).unwrap_or_default().parse() {
                Ok(number) => Self::Number(number),
                Err(_) => Self::Other(other.into()),
            },
        }
    }
}
