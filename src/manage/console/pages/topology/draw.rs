//! Draws a graph as SVG.

use std::fmt::Write as _;

use maud::{Markup, html};

use super::graph::{Edge, EdgeKind, Graph, GraphNode};
use super::layers::Layout;
use crate::manage::admin::sort::sort_by;
use crate::manage::console::ui::{self, format};
use crate::manage::console::url::Url;
use crate::resource::ResourceKind;

const BOX_HEIGHT: f64 = 46.0;
const PADDING: f64 = 14.0;
/// Between two columns, for the curves.
const GAP: f64 = 30.0;
const MAX_NAME: usize = 24;
const MAX_LABEL: usize = 22;
/// A drawing up to this wide is shrunk to fit; a wider one scrolls.
const MAX_FITTED: f64 = 1500.0;

/// A generous guess, since the browser chooses the font.
fn text_width(text: &str, size: f64) -> f64 {
    text.chars().map(|letter| if letter < '\u{1100}' { 0.61 * size } else { size }).sum()
}

impl GraphNode<'_> {
    fn lines(&self) -> (String, &str) {
        (format::shorten(ui::exchange_label(self.name), MAX_NAME), self.detail.as_deref().unwrap_or("does not exist"))
    }
}

impl Edge {
    fn caption(&self) -> String {
        let first = format::shorten(self.labels.first().map_or("", String::as_str), MAX_LABEL);
        if self.labels.len() > 1 { format!("{first} +{}", self.labels.len() - 1) } else { first }
    }
}

struct Drawing {
    layout: Layout,
    /// The left and right of each column.
    columns: Vec<(f64, f64)>,
}

impl Drawing {
    fn new(graph: &Graph<'_>) -> Self {
        let ends: Vec<_> = graph.edges.iter().map(|edge| (edge.from, edge.to)).collect();
        let layout = Layout::new(graph.nodes.len(), &ends);
        let mut widths = vec![0.0_f64; layout.slots.iter().map(|slot| slot.column + 1).max().unwrap_or(0)];
        let boxes = graph
            .nodes
            .iter()
            .map(GraphNode::lines)
            .map(|(name, detail)| text_width(&name, 13.0).max(text_width(detail, 10.0)) + 2.0 * PADDING);
        let labels = graph
            .edges
            .iter()
            .zip(&layout.paths)
            .filter_map(|(edge, path)| Some((*path.get(1)?, text_width(&edge.caption(), 11.0) + 12.0)));
        for (slot, width) in boxes.enumerate().chain(labels) {
            let column = &mut widths[layout.slots[slot].column];
            *column = column.max(width.ceil());
        }
        let columns = widths.iter().scan(PADDING, |left, width| {
            let column = (*left, *left + width);
            *left += width + GAP;
            Some(column)
        });
        Self { columns: columns.collect(), layout }
    }

    /// A slot's left, right and middle height.
    fn place(&self, slot: usize) -> (f64, f64, f64) {
        let slot = &self.layout.slots[slot];
        (self.columns[slot.column].0, self.columns[slot.column].1, (slot.y + PADDING).round())
    }

    fn node(&self, index: usize, node: &GraphNode<'_>, vhost: &str) -> Markup {
        let (left, right, y) = self.place(index);
        let (name, detail) = node.lines();
        let (class, path, radius) = match node.kind {
            ResourceKind::Queue => ("queue", "/queue", 6.0),
            ResourceKind::Exchange => ("exchange", "/exchange", BOX_HEIGHT / 2.0),
        };
        let middle = (left + right) / 2.0;
        html! {
            a.node.(class).lit[node.is_lit].missing[node.detail.is_none()] data-key={ (class) " " (node.name) }
                href=(Url::hosted(path, vhost, node.name))
            {
                title { (class) " " (ui::exchange_label(node.name)) }
                rect x=(left) y=(y - BOX_HEIGHT / 2.0) width=(right - left) height=(BOX_HEIGHT) rx=(radius) {}
                text x=(middle) y=(y - 3.0) { (name) }
                text.detail x=(middle) y=(y + 13.0) { (detail) }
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

    fn edge(&self, edge: &Edge, path: &[usize]) -> Markup {
        let (line, head) = self.outline(edge, path);
        let caption = edge.caption();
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
                @if let Some(slot) = path.get(1).filter(|_| !caption.is_empty()) {
                    @let (left, right, y) = self.place(*slot);
                    text x=((left + right) / 2.0) y=(y - 6.0) { (caption) }
                }
            }
        }
    }
}

pub fn drawing(graph: &Graph<'_>, vhost: &str, is_traced: bool) -> Markup {
    let drawing = Drawing::new(graph);
    let width = drawing.columns.last().map_or(0.0, |(_, right)| right + PADDING);
    let height = (drawing.layout.height + 2.0 * PADDING).ceil();
    let mut edges: Vec<_> = graph.edges.iter().zip(&drawing.layout.paths).collect();
    sort_by(&mut edges, |(one, _), (other, _)| one.is_lit.cmp(&other.is_lit));
    html! {
        svg.topology.traced[is_traced].fitted[width <= MAX_FITTED] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
            g { @for (edge, path) in edges { (drawing.edge(edge, path)) } }
            g { @for (index, node) in graph.nodes.iter().enumerate() { (drawing.node(index, node, vhost)) } }
        }
    }
}
