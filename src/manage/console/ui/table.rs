//! Lists that are searched, sorted and paged on the server, by the address.

use std::cmp::Ordering;

use maud::{Markup, html};

use super::{format, forms};
use crate::manage::admin::sort::sort_by;
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;
use crate::time::WallTime;

const PAGE_SIZE: usize = 50;
/// For a list that shares its page with others.
const SHORT_PAGE_SIZE: usize = 10;

type Of<'a, T, R> = Box<dyn Fn(&T) -> R + 'a>;

enum Order<'a, T> {
    None,
    Text(fn(&T) -> &str),
    Number(Of<'a, T, f64>),
}

struct HtmlColumn<'a, T> {
    title: &'static str,
    class: &'static str,
    /// It gives way on a narrow screen.
    is_minor: bool,
    order: Order<'a, T>,
    cell: Of<'a, T, Markup>,
}

impl<T> HtmlColumn<'_, T> {
    fn slug(&self) -> String {
        self.title.to_lowercase().replace(' ', "_")
    }

    fn compare(&self, left: &T, right: &T) -> Ordering {
        match &self.order {
            Order::None => Ordering::Equal,
            Order::Text(text) => text(left).cmp(text(right)),
            Order::Number(number) => number(left).total_cmp(&number(right)),
        }
    }
}

pub struct HtmlTable<'a, T> {
    visit: &'a Visit,
    noun: &'static str,
    /// Sets its query fields apart from those of the other lists on its page.
    prefix: &'static str,
    identity: fn(&T) -> String,
    searched: Option<fn(&T) -> String>,
    columns: Vec<HtmlColumn<'a, T>>,
}

impl<'a, T: 'a> HtmlTable<'a, T> {
    /// `identity` tells a row from every other, so that it keeps its focus when it moves.
    pub fn new(visit: &'a Visit, noun: &'static str, identity: fn(&T) -> String) -> Self {
        Self { visit, noun, prefix: "", identity, searched: None, columns: Vec::new() }
    }

    /// Makes it one of several on its page.
    pub fn part(self, prefix: &'static str) -> Self {
        Self { prefix, ..self }
    }

    pub fn searched_by(self, text: fn(&T) -> String) -> Self {
        Self { searched: Some(text), ..self }
    }

    fn add(mut self, title: &'static str, class: &'static str, order: Order<'a, T>, cell: Of<'a, T, Markup>) -> Self {
        self.columns.push(HtmlColumn { title, class, is_minor: false, order, cell });
        self
    }

    pub fn column(self, title: &'static str, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.add(title, "", Order::None, Box::new(cell))
    }

    pub fn sorted(self, title: &'static str, text: fn(&T) -> &str, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.add(title, "", Order::Text(text), Box::new(cell))
    }

    pub fn text(self, title: &'static str, text: fn(&T) -> &str) -> Self {
        self.sorted(title, text, move |row| html! { span.name { (text(row)) } })
    }

    /// A column of virtual hosts, where there can be more than one.
    pub fn vhost(self, name: fn(&T) -> &str) -> Self {
        if self.visit.spans_vhosts() { self.text("Virtual host", name) } else { self }
    }

    fn number(self, title: &'static str, number: impl Fn(&T) -> f64 + Copy + 'a, show: fn(f64) -> Markup) -> Self {
        let cell = move |row: &T| html! { span.faint[number(row) == 0.0] { (show(number(row))) } };
        self.add(title, "number", Order::Number(Box::new(number)), Box::new(cell))
    }

    pub fn count(self, title: &'static str, count: fn(&T) -> u64) -> Self {
        self.number(title, move |row| count(row) as f64, |count| html! { (format::count(count as u64)) })
    }

    pub fn rate(self, title: &'static str, rate: fn(&T) -> f64) -> Self {
        self.number(title, rate, |rate| html! { (format::rate(rate)) })
    }

    pub fn byte_rate(self, title: &'static str, rate: fn(&T) -> f64) -> Self {
        self.number(title, rate, |rate| html! { (format::bytes(rate as u64)) "/s" })
    }

    pub fn moment(self, title: &'static str, time: fn(&T) -> WallTime) -> Self {
        self.number(title, move |row| time(row).get() as f64, |time| format::moment(WallTime::new(time as u64)))
    }

    pub fn actions(self, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.add("Actions", "actions", Order::None, Box::new(cell))
    }

    /// Lets the column added last give way on a narrow screen.
    pub fn minor(mut self) -> Self {
        self.columns.last_mut().into_iter().for_each(|column| column.is_minor = true);
        self
    }

    fn field(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn asked(&self, name: &str) -> &'a str {
        self.visit.query().get(&self.field(name))
    }

    /// `nothing` stands in for a list with no rows.
    pub fn render(&self, mut rows: Vec<T>, nothing: Markup) -> Markup {
        let (total, search) = (rows.len(), self.asked("search").trim().to_lowercase());
        if let Some(text) = self.searched.filter(|_| !search.is_empty()) {
            rows.retain(|row| text(row).to_lowercase().contains(&search));
        }
        let sort = self.asked("sort");
        if let Some(column) = self.columns.iter().find(|column| column.slug() == sort.trim_start_matches('-')) {
            let is_descending = sort.starts_with('-');
            sort_by(
                &mut rows,
                |one, other| if is_descending { column.compare(other, one) } else { column.compare(one, other) },
            );
        }
        let size = if self.prefix.is_empty() { PAGE_SIZE } else { SHORT_PAGE_SIZE };
        let pager = Pagination::new(self.visit, self.field("page"), size, rows.len());
        let has_toolbar = !search.is_empty() || total > if self.prefix.is_empty() { 0 } else { size };
        html! {
            @if has_toolbar {
                div.toolbar data-key="toolbar" {
                    @if self.searched.is_some() { (self.search_form()) }
                    p.tally {
                        @if rows.len() < total { (format::count(rows.len() as u64)) " of " }
                        (format::counted(total as u64, self.noun))
                    }
                }
            }
            @if total == 0 {
                (nothing)
            } @else if rows.is_empty() {
                (super::empty("Nothing matches", "Search for any part of a name, in any case."))
            } @else {
                div.scroll data-key="rows" { (self.table(&rows[pager.offset()..], size)) }
                (pager.render())
            }
        }
    }

    fn search_form(&self) -> Markup {
        let (field, rest) = (self.field("search"), self.visit.url.clone().without(&self.field("page")));
        html! {
            form role="search" action=(rest.path) data-auto {
                input type="search" name=(field) value=(self.asked("search")) placeholder="Search" aria-label="Search"
                    autocomplete="off";
                (forms::hidden(&rest.without(&field)))
            }
        }
    }

    fn heading(&self, column: &HtmlColumn<'_, T>) -> Markup {
        let (up, down) = (column.slug(), format!("-{}", column.slug()));
        let (state, next) = match self.asked("sort") {
            sort if sort == up => (Some("ascending"), down),
            sort if sort == down => (Some("descending"), up),
            _ => (None, if let Order::Number(_) = column.order { down } else { up }),
        };
        let url = self.visit.url.clone().without(&self.field("page")).with(&self.field("sort"), next);
        html! {
            th.(column.class).minor[column.is_minor] scope="col" aria-sort=[state] {
                @if let Order::None = column.order { span { (column.title) } } @else { a href=(url) data-swap { (column.title) } }
            }
        }
    }

    fn table(&self, rows: &[T], size: usize) -> Markup {
        html! {
            table.list {
                thead { tr { @for column in &self.columns { (self.heading(column)) } } }
                tbody {
                    @for row in rows.iter().take(size) {
                        tr data-key=((self.identity)(row)) {
                            @for column in &self.columns {
                                td.(column.class).minor[column.is_minor] data-label=(column.title) { ((column.cell)(row)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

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
        let (page, last) = (self.page, self.total.div_ceil(self.size));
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
