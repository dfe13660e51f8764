//! Draws a graph as SVG.

use std::fmt::Write as _;

use maud::{Markup, html};

use super::graph::{Edge, EdgeKind, Graph, GraphNode};
use super::labels;
use super::layers::Layout;
use crate::manage::admin::sort::sort_by;
use crate::manage::console::ui;
use crate::manage::console::url::Url;
use crate::resource::ResourceKind;

const BOX_HEIGHT: f64 = 46.0;
/// Each line under the first detail adds this to a box.
const LINE_HEIGHT: f64 = 14.0;
const PADDING: f64 = 14.0;
/// Between two columns, for the curves.
const GAP: f64 = 36.0;
const MAX_NAME: usize = 36;
const MAX_LABEL: usize = 30;
/// A drawing up to this wide is shrunk to fit; a wider one scrolls.
const MAX_FITTED: f64 = 1500.0;

/// A generous guess, since the browser chooses the font.
fn text_width(text: &str, size: f64) -> f64 {
    text.chars().map(|letter| if letter < '\u{1100}' { 0.61 * size } else { size }).sum()
}

impl GraphNode<'_> {
    /// The small lines under its name.
    fn details(&self) -> Vec<String> {
        [self.detail.clone().unwrap_or_else(|| "does not exist".into())]
            .into_iter()
            .chain(self.folded.caption())
            .collect()
    }
}

impl Edge {
    /// The end that its label is put next to. That is the queue, wherever it has one.
    fn owner(&self) -> usize {
        if self.way == EdgeKind::DeadLetter { self.from } else { self.to }
    }
}

struct Drawing {
    layout: Layout,
    /// The left and right of each column.
    columns: Vec<(f64, f64)>,
    /// The text on each node, and on each edge.
    names: Vec<String>,
    captions: Vec<String>,
}

/// As many of each edge's labels as fit, and a count of the others. A lit edge shows only the one that matched.
fn captions(edges: &[Edge]) -> Vec<String> {
    let first: Vec<_> = edges.iter().map(|edge| edge.labels.first().map_or("", String::as_str)).collect();
    let complete = |(mut caption, edge): (String, &Edge)| {
        let mut others = edge.labels.iter().skip(1).peekable();
        while let Some(next) = others.next_if(|next| !edge.is_lit && caption.len() + next.len() + 2 <= MAX_LABEL) {
            _ = write!(caption, ", {next}");
        }
        if others.len() > 0 { format!("{caption} +{}", others.len()) } else { caption }
    };
    labels::shortened(&first, MAX_LABEL).into_iter().zip(edges).map(complete).collect()
}

impl Drawing {
    fn new(graph: &Graph<'_>) -> Self {
        let ends: Vec<_> = graph.edges.iter().map(|edge| (edge.from, edge.to)).collect();
        let owners: Vec<_> = graph.edges.iter().map(Edge::owner).collect();
        let layout = Layout::new(graph.nodes.len(), &ends, &owners);
        let names: Vec<_> = graph.nodes.iter().map(|node| ui::exchange_label(node.name)).collect();
        let (names, captions) = (labels::shortened(&names, MAX_NAME), captions(&graph.edges));
        let mut widths = vec![0.0_f64; layout.slots.iter().map(|slot| slot.column + 1).max().unwrap_or(0)];
        let boxes = graph.nodes.iter().zip(&names).map(|(node, name)| {
            let details = node.details().into_iter().map(|detail| text_width(&detail, 10.0));
            details.fold(text_width(name, 13.0), f64::max) + 2.0 * PADDING
        });
        let labelled = layout.labels.iter().zip(&captions);
        let labelled = labelled.filter_map(|(slot, caption)| Some(((*slot)?, text_width(caption, 11.0) + 12.0)));
        for (slot, width) in boxes.enumerate().chain(labelled) {
            let column = &mut widths[layout.slots[slot].column];
            *column = column.max(width.ceil());
        }
        let columns = widths.iter().scan(PADDING, |left, width| {
            let column = (*left, *left + width);
            *left += width + GAP;
            Some(column)
        });
        Self { columns: columns.collect(), layout, names, captions }
    }

    /// A slot's left, right and middle height.
    fn place(&self, slot: usize) -> (f64, f64, f64) {
        let slot = &self.layout.slots[slot];
        (self.columns[slot.column].0, self.columns[slot.column].1, (slot.y + PADDING).round())
    }

    fn node(&self, index: usize, node: &GraphNode<'_>, vhost: &str) -> Markup {
        let (left, right, y) = self.place(index);
        let details = node.details();
        let height = BOX_HEIGHT + LINE_HEIGHT * (details.len() - 1) as f64;
        let top = y - height / 2.0;
        let (class, path, radius) = match node.kind {
            ResourceKind::Queue => ("queue", "/queue", 6.0),
            ResourceKind::Exchange => ("exchange", "/exchange", BOX_HEIGHT / 2.0),
        };
        let middle = (left + right) / 2.0;
        html! {
            a.node.(class).lit[node.is_lit].missing[node.detail.is_none()].refusing[node.turns_away].found[node.is_match]
                data-key={ (class) " " (node.name) }
                href=(Url::hosted(path, vhost, node.name))
            {
                title { (class) " " (ui::exchange_label(node.name)) }
                rect x=(left) y=(top) width=(right - left) height=(height) rx=(radius) {}
                text x=(middle) y=(top + 20.0) { (self.names[index]) }
                @for (line, detail) in details.iter().enumerate() {
                    text.detail x=(middle) y=(top + 36.0 + LINE_HEIGHT * line as f64) { (detail) }
                }
            }
        }
    }

    /// The line of an edge, and its arrowhead.
    fn outline(&self, edge: &Edge, path: &[usize]) -> (String, String) {
        let (left, right, y) = self.place(path[0]);
        if path.len() == 1 {
            let x = (left + right) / 2.0;
            let top = y - BOX_HEIGHT / 2.0;
            return (format!("M{} {top}c0-18 28-18 28-5", x - 14.0), format!("M{} {top}l-4-7h8z", x + 14.0));
        }
        let mut line = format!("M{right} {y}");
        let mut last = (right, y);
        for (index, slot) in path.iter().enumerate().skip(1) {
            let (left, right, y) = self.place(*slot);
            let bend = (last.0 + left) / 2.0;
            let end = if index + 1 < path.len() { right } else { left };
            _ = write!(line, "C{bend} {} {bend} {y} {left} {y}H{end}", last.1);
            last = (end, y);
        }
        let head = match path[0] == edge.from {
            true => format!("M{} {}l-8-4v8z", last.0, last.1),
            false => format!("M{right} {y}l8-4v8z"),
        };
        (line, head)
    }

    fn edge(&self, index: usize, edge: &Edge) -> Markup {
        let path = &self.layout.paths[index];
        let (line, head) = self.outline(edge, path);
        let caption = &self.captions[index];
        let class = match edge.way {
            EdgeKind::Binding => "binding",
            EdgeKind::Alternate => "alternate",
            EdgeKind::DeadLetter => "dead-letter",
        };
        html! {
            g.edge.(class).lit[edge.is_lit] {
                title { @for label in edge.labels.iter().take(20) { (label) "\n" } }
                path d=(line) {}
                path.head d=(head) {}
                @if let Some(slot) = self.layout.labels[index].filter(|_| !caption.is_empty()) {
                    @let (left, right, y) = self.place(slot);
                    @let (x, anchor) = if path[0] == edge.owner() { (left, "start") } else { (right, "end") };
                    text x=(x) y=(y - 6.0) text-anchor=(anchor) { (caption) }
                }
            }
        }
    }
}

pub fn drawing(graph: &Graph<'_>, vhost: &str, is_traced: bool) -> Markup {
    let drawing = Drawing::new(graph);
    let width = drawing.columns.last().map_or(0.0, |(_, right)| right + PADDING);
    let height = (drawing.layout.height + 2.0 * PADDING).ceil();
    let mut edges: Vec<_> = graph.edges.iter().enumerate().collect();
    sort_by(&mut edges, |(_, one), (_, other)| one.is_lit.cmp(&other.is_lit));
    html! {
        svg.topology.traced[is_traced].fitted[width <= MAX_FITTED] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
            g { @for (index, edge) in edges { (drawing.edge(index, edge)) } }
            g { @for (index, node) in graph.nodes.iter().enumerate() { (drawing.node(index, node, vhost)) } }
        }
    }
}
