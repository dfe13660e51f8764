//! Lists: their columns, and the formats that they are printed in.

use serde_json::Value as Json;

use super::api::Api;
use super::cell::{self, Cell, printable};
use super::failure::{CtlExit, Result};
use super::options::{CtlOptions, Format};

/// Makes a cell from a field, with the whole row at hand.
pub type Shape = fn(field: &Json, row: &Json) -> Cell;

#[derive(Clone, Copy)]
pub struct ListColumn {
    name: &'static str,
    /// The path of a field in the API's view, such as `queue.name`.
    field: &'static str,
    shape: Shape,
}

/// Each entry is a name, then `= "field"` if the API has another for it, then `=> shape` unless it is plain.
macro_rules! columns {
    ($($name:literal $(= $field:literal)? $(=> $shape:expr)?),* $(,)?) => {
        &[$($crate::manage::ctl::table::ListColumn::new($name)$(.field($field))?$(.shape($shape))?),*]
    };
}
pub(super) use columns;

impl ListColumn {
    pub const fn new(name: &'static str) -> Self {
        Self { name, field: name, shape: cell::plain }
    }

    pub const fn field(self, field: &'static str) -> Self {
        Self { field, ..self }
    }

    pub const fn shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    fn cell(&self, row: &Json) -> Cell {
        (self.shape)(self.field.split('.').fold(row, |json, name| &json[name]), row)
    }
}

/// The columns that a list can have.
pub struct Catalogue {
    pub usual: &'static str,
    pub all: &'static [ListColumn],
}

impl Catalogue {
    pub fn help(&self) -> String {
        let names: Vec<_> = self.all.iter().map(|column| column.name).collect();
        format!("Any of {} [default: {}]", names.join(", "), self.usual.replace(',', " "))
    }

    /// The columns named, with spaces or commas between them.
    pub fn choose(&self, arguments: &[String]) -> Result<Vec<ListColumn>> {
        let names = if arguments.is_empty() { self.usual.into() } else { arguments.join(",") };
        let mut chosen: Vec<ListColumn> = Vec::new();
        for name in names.split([',', ' ']).filter(|name| !name.is_empty()) {
            let unknown = || CtlExit::Usage.because(format!("Info key(s) {name} are not supported\n{}", self.help()));
            let column = self.all.iter().find(|column| column.name == name).ok_or_else(unknown)?;
            if chosen.iter().all(|earlier| earlier.name != name) {
                chosen.push(*column);
            }
        }
        Ok(chosen)
    }
}

pub struct TextTable {
    columns: Vec<ListColumn>,
    rows: Vec<Json>,
    headed: bool,
}

impl TextTable {
    pub fn new(columns: &[ListColumn], rows: Vec<Json>) -> Self {
        Self { columns: columns.into(), rows, headed: true }
    }

    /// Asks for no more of each row than the columns need.
    pub fn fetch(api: &Api, path: &str, columns: &[ListColumn]) -> Result<Self> {
        let fields: Vec<_> = columns.iter().map(|column| column.field).chain(cell::CONTEXT).collect();
        Ok(Self::new(columns, api.list(&format!("{path}?columns={}", fields.join(",")))?))
    }

    pub fn without_headers(self) -> Self {
        Self { headed: false, ..self }
    }

    pub fn render(&self, options: &CtlOptions) -> String {
        // As in rabbitmqctl, a list without rows has no header either.
        let is_headed = self.headed && options.shows_headers() && !self.rows.is_empty();
        let header = is_headed.then(|| self.columns.iter().map(|column| column.name.to_owned()).collect::<Vec<_>>());
        let body = self.rows.iter().map(|row| self.columns.iter().map(|column| column.cell(row).text).collect());
        let lines = header.into_iter().chain(body);
        let joined = |line: Vec<String>, show: fn(&str) -> String, between| {
            line.iter().map(|text| show(text)).collect::<Vec<_>>().join(between) + "\n"
        };
        match options.formatter {
            Format::Table => lines.map(|line| joined(line, printable, "\t")).collect(),
            Format::Csv => {
                lines.map(|line| joined(line, |text| format!("\"{}\"", text.replace('"', "\"\"")), ",")).collect()
            }
            Format::PrettyTable => boxed(lines.collect(), is_headed),
            Format::Json => self.json(),
        }
    }

    /// One row a line.
    fn json(&self) -> String {
        let object = |row| self.columns.iter().map(|column| (column.name.into(), column.cell(row).json)).collect();
        let rows: Vec<_> = self.rows.iter().map(|row| Json::Object(object(row)).to_string()).collect();
        if rows.is_empty() { "[]\n".into() } else { format!("[\n{}\n]\n", rows.join("\n,")) }
    }
}

fn boxed(mut lines: Vec<Vec<String>>, is_headed: bool) -> String {
    lines.iter_mut().flatten().for_each(|text| *text = printable(text));
    let Some(count) = lines.first().map(Vec::len) else { return String::new() };
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..count).map(width).collect();
    let rule = |left, middle, right| {
        format!("{left}{}{right}\n", widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join(middle))
    };
    let mut output = rule('┌', "┬", '┐');
    for (index, line) in lines.iter().enumerate() {
        let padded =
            |(text, width): (&String, &usize)| format!("│ {text}{} ", " ".repeat(width - text.chars().count()));
        output.extend(line.iter().zip(&widths).map(padded));
        output += "│\n";
        if index == 0 && is_headed {
            output += &rule('├', "┼", '┤');
        }
    }
    output + &rule('└', "┴", '┘')
}
