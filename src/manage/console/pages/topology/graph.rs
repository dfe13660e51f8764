//! Chooses what to draw: the nodes and edges of a topology, cut down to what can be read.

use std::cmp::Reverse;
use std::collections::VecDeque;

use indexmap::IndexMap;

use crate::manage::admin::sort::sort_by;
use crate::manage::admin::{BindingView, RouteView, TopologyView};
use crate::manage::console::ui::format;
use crate::resource::ResourceKind;

const MAX_NODES: usize = 80;
/// Among more nodes than this, a lit path could be off the screen, so it is drawn alone.
const MAX_WITH_PATH: usize = 24;
const MAX_EDGES: usize = 240;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EdgeKind {
    Binding,
    Alternate,
    DeadLetter,
}

pub struct GraphNode<'a> {
    pub kind: ResourceKind,
    pub name: &'a str,
    /// `None` for an exchange that is named as an alternate or for dead letters, and does not exist.
    pub detail: Option<String>,
    /// The traced message passes through it, so it is highlighted.
    pub is_lit: bool,
}

/// All the routes of one kind from one node to another.
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub way: EdgeKind,
    /// The one that matched comes first.
    pub labels: Vec<String>,
    pub is_lit: bool,
}

pub struct Graph<'a> {
    pub nodes: Vec<GraphNode<'a>>,
    pub edges: Vec<Edge>,
    /// How many nodes and edges there was no room for.
    pub left_out: usize,
}

type Id<'a> = (ResourceKind, &'a str);

const DEFAULT_EXCHANGE: Id<'_> = (ResourceKind::Exchange, "");

#[derive(Default)]
struct GraphBuilder<'a> {
    nodes: IndexMap<Id<'a>, GraphNode<'a>>,
    edges: IndexMap<(usize, usize, EdgeKind), Edge>,
}

/// The exchange with the most bindings.
pub fn busiest(topology: &TopologyView) -> &str {
    let runs = topology.bindings.chunk_by(|one, next| one.source == next.source);
    runs.min_by_key(|run| Reverse(run.len())).map_or("", |run| &run[0].source)
}

fn label(binding: &BindingView) -> String {
    let conditions = binding.arguments.iter().filter(|(name, _)| *name != "x-match").map(|(name, json)| {
        let value = json.as_str().map_or_else(|| json.to_string(), String::from);
        if name.starts_with("x-filter-") { format!("if {value}") } else { format!("{name}={value}") }
    });
    let key = Some(binding.routing_key.clone()).filter(|key| !key.is_empty());
    key.into_iter().chain(conditions).collect::<Vec<_>>().join(" ")
}

impl<'a> GraphBuilder<'a> {
    fn node(&mut self, id @ (kind, name): Id<'a>) -> (usize, &mut GraphNode<'a>) {
        let entry = self.nodes.entry(id);
        (entry.index(), entry.or_insert(GraphNode { kind, name, detail: None, is_lit: false }))
    }

    fn edge(&mut self, from: Id<'a>, to: Id<'a>, way: EdgeKind) -> &mut Edge {
        let (from, _) = self.node(from);
        let (to, _) = self.node(to);
        self.edges.entry((from, to, way)).or_insert(Edge { from, to, way, labels: Vec::new(), is_lit: false })
    }

    fn add(&mut self, topology: &'a TopologyView) {
        for exchange in &topology.exchanges {
            self.node((ResourceKind::Exchange, &exchange.name)).1.detail = Some(exchange.kind.to_string());
        }
        for queue in &topology.queues {
            let consumers = format::counted(queue.consumers as u64, "consumer");
            self.node((ResourceKind::Queue, &queue.name)).1.detail =
                Some(format!("{} ready · {consumers}", format::count(queue.ready)));
        }
        for each in &topology.bindings {
            let from = (ResourceKind::Exchange, &*each.source);
            let to = (each.destination_type, &*each.destination);
            self.edge(from, to, EdgeKind::Binding).labels.push(label(each));
        }
        for exchange in &topology.exchanges {
            let Some(alternate) = &exchange.alternate else { continue };
            let edge = self.edge(
                (ResourceKind::Exchange, &exchange.name),
                (ResourceKind::Exchange, alternate),
                EdgeKind::Alternate,
            );
            edge.labels.push("unroutable".into());
        }
        for queue in &topology.queues {
            let Some((exchange, key)) = &queue.dead_letter else { continue };
            // Through the default exchange, a routing key names the queue itself.
            let target = key.as_deref().map(|key| (ResourceKind::Queue, key));
            let direct = target.filter(|target| exchange.is_empty() && self.nodes.contains_key(target));
            let text =
                key.as_ref().filter(|_| direct.is_none()).map_or("dead letters".into(), |key| format!("dead as {key}"));
            let to = direct.unwrap_or((ResourceKind::Exchange, exchange));
            self.edge((ResourceKind::Queue, &queue.name), to, EdgeKind::DeadLetter).labels.push(text);
        }
        // The default exchange reaches every queue, but is drawn only to those that nothing else reaches.
        let reached: crate::sys::hash::HashSet<_> = self.edges.values().map(|edge| edge.to).collect();
        for id in topology.queues.iter().map(|queue| (ResourceKind::Queue, &*queue.name)) {
            if !reached.contains(&self.node(id).0) {
                self.edge(DEFAULT_EXCHANGE, id, EdgeKind::Binding);
            }
        }
    }

    fn light(&mut self, start: &'a str, route: &'a RouteView) {
        self.node((ResourceKind::Exchange, start)).1.is_lit = true;
        for step in route.steps.iter().filter(|step| step.matched) {
            let (Some(kind), Some(name)) = (step.destination_type, &step.destination) else { continue };
            let way = if kind == ResourceKind::Exchange && step.routing_key.is_none() {
                EdgeKind::Alternate
            } else {
                EdgeKind::Binding
            };
            self.node((kind, name)).1.is_lit = true;
            let edge = self.edge((ResourceKind::Exchange, &step.exchange), (kind, name), way);
            let matched = edge.labels.iter().position(|label| label.split(' ').next() == step.routing_key.as_deref());
            if let Some(index) = matched {
                edge.labels.swap(0, index);
            }
            edge.is_lit = true;
        }
    }

    /// The nodes worth drawing, most wanted first: those that are lit, then those around `near` or else all in use.
    fn wanted(&self, near: &str) -> Vec<usize> {
        let mut forward = vec![Vec::new(); self.nodes.len()];
        let mut back = forward.clone();
        for edge in self.edges.values() {
            forward[edge.from].push(edge.to);
            back[edge.to].push(edge.from);
        }
        let near = near.to_lowercase();
        let all = || self.nodes.values().enumerate();
        let is_unused = |index: usize, name: &str| {
            (name.is_empty() || name.starts_with("amq.")) && forward[index].is_empty() && back[index].is_empty()
        };
        let seeds: Vec<_> = match near.as_str() {
            "" => all().filter(|(index, node)| !is_unused(*index, node.name)).map(|(index, _)| index).collect(),
            near => all().filter(|(_, node)| node.name.to_lowercase().contains(near)).map(|(index, _)| index).collect(),
        };
        let mut wanted: indexmap::IndexSet<_> = all().filter(|(_, node)| node.is_lit).map(|(index, _)| index).collect();
        // The default exchange can feed thousands of unrelated queues, so it comes last.
        let mut seen = [vec![false; forward.len()], vec![false; forward.len()]];
        for &seed in seeds.iter().filter(|seed| **seed != 0).chain(seeds.iter().filter(|seed| **seed == 0)) {
            for (links, seen) in [&back, &forward].into_iter().zip(&mut seen) {
                let mut ahead = VecDeque::from([seed]);
                while let Some(node) = ahead.pop_front() {
                    if !std::mem::replace(&mut seen[node], true) {
                        wanted.insert(node);
                        ahead.extend(&links[node]);
                    }
                }
            }
        }
        wanted.into_iter().collect()
    }
}

impl<'a> Graph<'a> {
    /// `traced` is an exchange, and the route of a message from it. `near` is part of a name, or empty.
    pub fn new(topology: &'a TopologyView, traced: Option<(&'a str, &'a RouteView)>, near: &str) -> Self {
        let mut builder = GraphBuilder::default();
        builder.add(topology);
        if let Some((start, route)) = traced {
            builder.light(start, route);
        }
        let mut kept = builder.wanted(near);
        let mut left_out = kept.len();
        if traced.is_some() && near.is_empty() && kept.len() > MAX_WITH_PATH {
            kept.retain(|index| builder.nodes[*index].is_lit);
        }
        kept.truncate(MAX_NODES);
        left_out -= kept.len();
        kept.sort_unstable();
        let renumber = |edge: Edge| {
            Some(Edge { from: kept.binary_search(&edge.from).ok()?, to: kept.binary_search(&edge.to).ok()?, ..edge })
        };
        let mut edges: Vec<_> = builder.edges.into_values().filter_map(renumber).collect();
        if edges.len() > MAX_EDGES {
            sort_by(&mut edges, |one, other| other.is_lit.cmp(&one.is_lit));
            left_out += edges.len() - MAX_EDGES;
            edges.truncate(MAX_EDGES);
        }
        let nodes = builder.nodes.into_values().enumerate().filter(|(index, _)| kept.binary_search(index).is_ok());
        Self { nodes: nodes.map(|(_, node)| node).collect(), edges, left_out }
    }
}
