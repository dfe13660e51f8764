//! Lists: their columns, and the formats that they are printed in.

use serde_json::Value as Json;

use super::api::Api;
use super::cell::{self, Cell, printable};
use super::error::{CtlExit, Result};
use super::options::{CtlOptions, Format};

/// Makes a cell from a field. A few formats also read other fields of the row.
pub type CellFormat = fn(field: &Json, row: &Json) -> Cell;

#[derive(Clone, Copy)]
pub struct ListColumn {
    name: &'static str,
    /// The path of a field in the API's view, such as `queue.name`.
    field: &'static str,
    format: CellFormat,
}

/// Each entry is a name, then `= "field"` if the API has another for it, then `=> format` unless it is plain.
macro_rules! columns {
    ($($name:literal $(= $field:literal)? $(=> $format:expr)?),* $(,)?) => {
        &[$($crate::manage::ctl::table::ListColumn::new($name)$(.field($field))?$(.format($format))?),*]
    };
}
pub(super) use columns;

impl ListColumn {
    pub const fn new(name: &'static str) -> Self {
        Self { name, field: name, format: cell::plain }
    }

    pub const fn field(self, field: &'static str) -> Self {
        Self { field, ..self }
    }

    pub const fn format(self, format: CellFormat) -> Self {
        Self { format, ..self }
    }

    fn cell(&self, row: &Json) -> Cell {
        let field = self.field.split('.').fold(row, |json, name| &json[name]);
        (self.format)(field, row)
    }
}

/// The columns that a list can have.
pub struct ColumnSet {
    /// The columns shown when the user names none, with commas between them.
    pub default: &'static str,
    pub all: &'static [ListColumn],
}

impl ColumnSet {
    pub fn help(&self) -> String {
        let names: Vec<_> = self.all.iter().map(|column| column.name).collect();
        format!("Any of {} [default: {}]", names.join(", "), self.default.replace(',', " "))
    }

    /// The columns named, with spaces or commas between them.
    pub fn choose(&self, arguments: &[String]) -> Result<Vec<ListColumn>> {
        let names = if arguments.is_empty() { self.default.into() } else { arguments.join(",") };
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
    has_header: bool,
}

impl TextTable {
    pub fn new(columns: &[ListColumn], rows: Vec<Json>) -> Self {
        Self { columns: columns.into(), rows, has_header: true }
    }

    /// Asks for no more of each row than the columns need.
    pub fn fetch(api: &Api, path: &str, columns: &[ListColumn]) -> Result<Self> {
        let fields: Vec<_> = columns.iter().map(|column| column.field).chain(cell::CONTEXT).collect();
        Ok(Self::new(columns, api.rows(&format!("{path}?columns={}", fields.join(",")))?))
    }

    pub fn without_headers(self) -> Self {
        Self { has_header: false, ..self }
    }

    pub fn render(&self, options: &CtlOptions) -> String {
        // As in rabbitmqctl, a list without rows has no header either.
        let has_header = self.has_header && options.shows_headers() && !self.rows.is_empty();
        match options.formatter {
            Format::Table => self.lines(has_header, printable).map(|line| line.join("\t") + "\n").collect(),
            Format::Csv => self.lines(has_header, csv_field).map(|line| line.join(",") + "\n").collect(),
            Format::PrettyTable => draw_box(&Vec::from_iter(self.lines(has_header, printable)), has_header),
            Format::Json => self.json(),
        }
    }

    /// The escaped texts of each line's cells.
    fn lines(&self, has_header: bool, escape: fn(&str) -> String) -> impl Iterator<Item = Vec<String>> {
        let header = has_header.then(|| self.columns.iter().map(|column| escape(column.name)).collect());
        let line = move |row| self.columns.iter().map(|column| escape(&column.cell(row).text)).collect();
        header.into_iter().chain(self.rows.iter().map(line))
    }

    /// A JSON array with each row on a line of its own, as rabbitmqctl prints it.
    fn json(&self) -> String {
        let object = |row| self.columns.iter().map(|column| (column.name.into(), column.cell(row).json)).collect();
        let rows: Vec<_> = self.rows.iter().map(|row| Json::Object(object(row)).to_string()).collect();
        if rows.is_empty() { "[]\n".into() } else { format!("[\n{}\n]\n", rows.join("\n,")) }
    }
}

fn csv_field(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn draw_box(lines: &[Vec<String>], has_header: bool) -> String {
    let Some(column_count) = lines.first().map(Vec::len) else { return String::new() };
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..column_count).map(width).collect();
    let dashes: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
    let rule = |left, middle, right| format!("{left}{}{right}\n", dashes.join(middle));

    let mut output = rule('┌', "┬", '┐');
    for (index, line) in lines.iter().enumerate() {
        for (text, width) in line.iter().zip(&widths) {
            let padding = " ".repeat(width - text.chars().count());
            output += &format!("│ {text}{padding} ");
        }
        output += "│\n";
        if index == 0 && has_header {
            output += &rule('├', "┼", '┤');
        }
    }
    output + &rule('└', "┴", '┘')
}
