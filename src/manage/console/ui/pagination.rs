//! The links from one page of a list to the others.

use maud::{Markup, html};

use super::format;
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;

/// The page of a list that the address asks for, or the last if there are fewer.
pub struct Pagination {
    url: Url,
    field: String,
    size: usize,
    total: usize,
    page: usize,
}

impl Pagination {
    pub fn new(visit: &Visit, field: String, size: usize, total: usize) -> Self {
        let page = visit.query().get(&field).parse().unwrap_or(1).clamp(1, total.div_ceil(size).max(1));
        Self { url: visit.url.clone(), field, size, total, page }
    }

    pub fn offset(&self) -> usize {
        (self.page - 1) * self.size
    }

    pub fn render(&self) -> Markup {
        let page = self.page;
        let last = self.total.div_ceil(self.size);
        let steps = [("First", 1), ("Previous", page.max(2) - 1), ("Next", last.min(page + 1)), ("Last", last)];
        let [from, to, total] = [self.offset() + 1, self.total.min(page * self.size), self.total]
            .map(|number| format::count(number as u64));
        html! {
            @if last > 1 {
                nav.pager data-key="pager" aria-label="Pages" {
                    span { (from) "–" (to) " of " (total) }
                    @for (label, target) in steps {
                        a.button href=(self.url.clone().with(&self.field, target)) data-swap
                            aria-disabled=[(target == page).then_some("true")] { (label) }
                    }
                }
            }
        }
    }
}
