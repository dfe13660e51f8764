//! Lists that are searched, sorted and paged on the server, as the address asks.
//!
//! [`HtmlTable`] takes functions of a row, and keeps them as functions of a row's index. So
//! [`TableLayout`], which does the work, is compiled once for all types of row.

use std::cmp::Ordering;

use maud::{Markup, html};

use super::pagination::Pagination;
use super::{format, forms};
use crate::manage::admin::sort::sort_by;
use crate::manage::console::visit::Visit;
use crate::time::{Millis, WallTime};

const PAGE_SIZE: usize = 50;
/// For a list that shares its page with others.
const SHORT_PAGE_SIZE: usize = 10;

/// Gives something of the row at an index.
type OfRow<'a, R> = Box<dyn Fn(usize) -> R + 'a>;

enum ColumnContent<'a> {
    Unsorted(OfRow<'a, Markup>),
    /// The text that it is sorted by, and the cell.
    Sorted(OfRow<'a, &'a str>, OfRow<'a, Markup>),
    Text(OfRow<'a, &'a str>),
    /// The number, and how to show it.
    Number(OfRow<'a, f64>, fn(&Visit, f64) -> Markup),
}

struct HtmlColumn<'a> {
    title: &'static str,
    class: &'static str,
    /// It is hidden on a narrow screen.
    is_minor: bool,
    content: ColumnContent<'a>,
}

impl HtmlColumn<'_> {
    fn slug(&self) -> String {
        self.title.to_lowercase().replace(' ', "_")
    }

    fn compare(&self, left: usize, right: usize) -> Ordering {
        match &self.content {
            ColumnContent::Unsorted(_) => Ordering::Equal,
            ColumnContent::Sorted(text, _) | ColumnContent::Text(text) => text(left).cmp(text(right)),
            ColumnContent::Number(number, _) => number(left).total_cmp(&number(right)),
        }
    }

    fn cell(&self, visit: &Visit, row: usize) -> Markup {
        match &self.content {
            ColumnContent::Unsorted(cell) | ColumnContent::Sorted(_, cell) => cell(row),
            ColumnContent::Text(text) => html! { span.name { (text(row)) } },
            ColumnContent::Number(number, show) => {
                html! { span.faint[number(row) == 0.0] { (show(visit, number(row))) } }
            }
        }
    }
}

fn show_count(_: &Visit, count: f64) -> Markup {
    html! { (format::count(count as u64)) }
}

fn show_rate(_: &Visit, rate: f64) -> Markup {
    html! { (format::rate(rate)) }
}

fn show_byte_rate(_: &Visit, rate: f64) -> Markup {
    html! { (format::bytes(rate as u64)) "/s" }
}

fn show_moment(visit: &Visit, time: f64) -> Markup {
    format::moment(visit, WallTime::new(time as u64))
}

pub struct HtmlTable<'a, T> {
    rows: &'a [T],
    layout: Box<TableLayout<'a>>,
}

impl<'a, T> HtmlTable<'a, T> {
    /// `identity` tells a row from every other, so that it keeps its focus when it moves.
    pub fn new(visit: &'a Visit, noun: &'static str, rows: &'a [T], identity: fn(&T) -> String) -> Self {
        let identity = Box::new(move |row: usize| identity(&rows[row]));
        let layout =
            TableLayout { visit, noun, prefix: "", total: rows.len(), identity, searched: None, columns: Vec::new() };
        Self { rows, layout: Box::new(layout) }
    }

    fn by_index<R>(&self, read: impl Fn(&'a T) -> R + 'a) -> OfRow<'a, R> {
        let rows = self.rows;
        Box::new(move |row| read(&rows[row]))
    }

    /// Makes it one of several on its page.
    pub fn part(mut self, prefix: &'static str) -> Self {
        self.layout.prefix = prefix;
        self
    }

    pub fn searched_by(mut self, text: fn(&T) -> String) -> Self {
        self.layout.searched = Some(self.by_index(text));
        self
    }

    pub fn column(mut self, title: &'static str, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.layout.add(title, "", ColumnContent::Unsorted(self.by_index(cell)));
        self
    }

    pub fn sorted(mut self, title: &'static str, text: fn(&T) -> &str, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.layout.add(title, "", ColumnContent::Sorted(self.by_index(text), self.by_index(cell)));
        self
    }

    pub fn text(mut self, title: &'static str, text: fn(&T) -> &str) -> Self {
        self.layout.add(title, "", ColumnContent::Text(self.by_index(text)));
        self
    }

    /// A column of virtual hosts, where there can be more than one.
    pub fn vhost(self, name: fn(&T) -> &str) -> Self {
        if self.layout.visit.spans_vhosts() { self.text("Virtual host", name) } else { self }
    }

    fn number(mut self, title: &'static str, number: impl Fn(&T) -> f64 + 'a, show: fn(&Visit, f64) -> Markup) -> Self {
        self.layout.add(title, "number", ColumnContent::Number(self.by_index(number), show));
        self
    }

    pub fn count(self, title: &'static str, count: fn(&T) -> u64) -> Self {
        self.number(title, move |row| count(row) as f64, show_count)
    }

    pub fn count_if_known(self, title: &'static str, count: fn(&T) -> Option<u64>) -> Self {
        let number = move |row: &T| count(row).map_or(-1.0, |count| count as f64);
        self.number(title, number, |visit, count| {
            html! { @if count < 0.0 { span.faint { "unknown" } } @else { (show_count(visit, count)) } }
        })
    }

    pub fn rate(self, title: &'static str, rate: fn(&T) -> f64) -> Self {
        self.number(title, rate, show_rate)
    }

    pub fn byte_rate(self, title: &'static str, rate: fn(&T) -> f64) -> Self {
        self.number(title, rate, show_byte_rate)
    }

    /// An age of 0 stands for none.
    pub fn age(self, title: &'static str, seconds: fn(&T) -> f64) -> Self {
        self.number(title, seconds, |_, seconds| {
            html! { @if seconds > 0.0 { (format::age(Millis::from_secs_f64(seconds))) } @else { span.faint { "–" } } }
        })
    }

    pub fn moment(self, title: &'static str, time: fn(&T) -> WallTime) -> Self {
        self.number(title, move |row| time(row).get() as f64, show_moment)
    }

    pub fn actions(mut self, cell: impl Fn(&T) -> Markup + 'a) -> Self {
        self.layout.add("Actions", "actions", ColumnContent::Unsorted(self.by_index(cell)));
        self
    }

    /// Hides the column added last on a narrow screen.
    pub fn minor(mut self) -> Self {
        if let Some(column) = self.layout.columns.last_mut() {
            column.is_minor = true;
        }
        self
    }

    /// `nothing` is shown in place of a list with no rows.
    pub fn render(&self, nothing: Markup) -> Markup {
        self.layout.render(nothing)
    }
}

struct TableLayout<'a> {
    visit: &'a Visit,
    noun: &'static str,
    /// Sets its query fields apart from those of the other lists on its page.
    prefix: &'static str,
    /// How many rows there are before any search.
    total: usize,
    identity: OfRow<'a, String>,
    searched: Option<OfRow<'a, String>>,
    columns: Vec<HtmlColumn<'a>>,
}

impl<'a> TableLayout<'a> {
    fn add(&mut self, title: &'static str, class: &'static str, content: ColumnContent<'a>) {
        self.columns.push(HtmlColumn { title, class, is_minor: false, content });
    }

    fn field(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn asked(&self, name: &str) -> &'a str {
        self.visit.query().get(&self.field(name))
    }

    /// The indexes of the rows that match `search`, in the order that the address asks for.
    fn shown_rows(&self, search: &str) -> Vec<usize> {
        let mut rows: Vec<_> = (0..self.total).collect();
        if let Some(text) = &self.searched
            && !search.is_empty()
        {
            rows.retain(|row| text(*row).to_lowercase().contains(search));
        }
        let sort = self.asked("sort");
        if let Some(column) = self.columns.iter().find(|column| column.slug() == sort.trim_start_matches('-')) {
            let is_descending = sort.starts_with('-');
            sort_by(
                &mut rows,
                |&one, &other| if is_descending { column.compare(other, one) } else { column.compare(one, other) },
            );
        }
        rows
    }

    fn render(&self, nothing: Markup) -> Markup {
        let total = self.total;
        let search = self.asked("search").trim().to_lowercase();
        let rows = self.shown_rows(&search);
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
        let field = self.field("search");
        let rest = self.visit.url.clone().without(&self.field("page"));
        html! {
            form role="search" action=(rest.path) data-auto {
                input type="search" name=(field) value=(self.asked("search")) placeholder="Search" aria-label="Search"
                    autocomplete="off";
                (forms::hidden(&rest.without(&field)))
            }
        }
    }

    fn heading(&self, column: &HtmlColumn<'_>) -> Markup {
        let up = column.slug();
        let down = format!("-{up}");
        let (state, next) = match self.asked("sort") {
            sort if sort == up => (Some("ascending"), down),
            sort if sort == down => (Some("descending"), up),
            _ => (None, if let ColumnContent::Number(..) = column.content { down } else { up }),
        };
        let url = self.visit.url.clone().without(&self.field("page")).with(&self.field("sort"), next);
        html! {
            th.(column.class).minor[column.is_minor] scope="col" aria-sort=[state] {
                @if let ColumnContent::Unsorted(_) = column.content { span { (column.title) } } @else { a href=(url) data-swap { (column.title) } }
            }
        }
    }

    fn table(&self, rows: &[usize], size: usize) -> Markup {
        html! {
            table.list {
                thead { tr { @for column in &self.columns { (self.heading(column)) } } }
                tbody {
                    @for &row in rows.iter().take(size) {
                        tr data-key=((self.identity)(row)) {
                            @for column in &self.columns {
                                td.(column.class).minor[column.is_minor] data-label=(column.title) { (column.cell(self.visit, row)) }
                            }
                        }
                    }
                }
            }
        }
    }
}
