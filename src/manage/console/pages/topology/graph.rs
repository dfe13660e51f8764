//! Chooses what to draw: the nodes and edges of a topology, cut down to what can be read.

use std::cmp::Reverse;
use std::collections::VecDeque;

use indexmap::{IndexMap, IndexSet};

use crate::manage::admin::input::Object;
use crate::manage::admin::sort::sort_by;
use crate::manage::admin::{Reception, RouteView, TopologyView};
use crate::manage::console::ui::{self, format};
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
    /// The traced message reaches this queue, which does not keep it.
    pub turns_away: bool,
    /// Its name is one that was searched for.
    pub is_match: bool,
    pub folded: FoldedEdges,
}

/// The edges of a node that are not drawn.
#[derive(Default)]
pub struct FoldedEdges {
    bindings: usize,
    /// The queues and exchanges whose dead letters or unroutable messages come here.
    senders: usize,
}

impl FoldedEdges {
    fn count(&mut self, edge: &Edge, is_incoming: bool) {
        match edge.way {
            EdgeKind::Binding => self.bindings += edge.labels.len().max(1),
            EdgeKind::Alternate | EdgeKind::DeadLetter => self.senders += usize::from(is_incoming),
        }
    }

    pub fn caption(&self) -> Option<String> {
        let counts = [(self.bindings, "more binding"), (self.senders, "more sender")];
        let counts =
            counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format::counted(count as u64, noun));
        Some(counts.collect::<Vec<_>>().join(", ")).filter(|caption| !caption.is_empty())
    }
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
    /// How many names match, if one was searched for.
    pub matches: Option<usize>,
    /// How many nodes there was no room for.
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

fn label(routing_key: &str, arguments: &Object) -> String {
    let conditions = arguments.iter().filter(|(name, _)| *name != "x-match").map(|(name, json)| {
        let value = json.as_str().map_or_else(|| json.to_string(), String::from);
        if name.starts_with("x-filter-") { format!("if {value}") } else { format!("{name}={value}") }
    });
    let key = Some(routing_key.to_owned()).filter(|key| !key.is_empty());
    let takes_any = arguments.get("x-match").and_then(|mode| mode.as_str()).is_some_and(|mode| mode.starts_with("any"));
    key.into_iter().chain(takes_any.then(|| "any of".into())).chain(conditions).collect::<Vec<_>>().join(" ")
}

impl<'a> GraphBuilder<'a> {
    fn node(&mut self, id @ (kind, name): Id<'a>) -> (usize, &mut GraphNode<'a>) {
        let entry = self.nodes.entry(id);
        let folded = FoldedEdges::default();
        let new = GraphNode { kind, name, detail: None, is_lit: false, turns_away: false, is_match: false, folded };
        (entry.index(), entry.or_insert(new))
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
            self.edge(from, to, EdgeKind::Binding).labels.push(label(&each.routing_key, &each.arguments));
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
            let is_alternate = kind == ResourceKind::Exchange && step.routing_key.is_none();
            let way = if is_alternate { EdgeKind::Alternate } else { EdgeKind::Binding };
            self.node((kind, name)).1.is_lit = true;
            let edge = self.edge((ResourceKind::Exchange, &step.exchange), (kind, name), way);
            if !std::mem::replace(&mut edge.is_lit, true)
                && let (Some(key), Some(arguments)) = (&step.routing_key, &step.arguments)
                && let matched = label(key, arguments)
                && let Some(index) = edge.labels.iter().position(|label| *label == matched)
            {
                edge.labels.swap(0, index);
            }
        }
        for queue in &route.outcome.queues {
            let (_, node) = self.node((ResourceKind::Queue, &queue.name));
            let refusal = match queue.outcome {
                Reception::Enqueued | Reception::Displacing | Reception::Later => continue,
                Reception::Duplicate => "drops it as a duplicate",
                Reception::OverLimit | Reception::Expired => "drops it at once",
                Reception::Refused | Reception::DeadLettered => "full, refuses it",
            };
            node.detail = Some(refusal.into());
            node.turns_away = true;
        }
    }

    /// The nodes whose names have `near` in them, the closest match first.
    fn matching(&self, near: &str) -> Vec<usize> {
        let near = near.to_lowercase();
        let name = |index: &usize| ui::exchange_label(self.nodes[*index].name);
        let mut matching: Vec<_> =
            (0..self.nodes.len()).filter(|index| name(index).to_lowercase().contains(&near)).collect();
        sort_by(&mut matching, |one, other| name(one).len().cmp(&name(other).len()));
        matching
    }

    /// For each node, those that an edge joins it to.
    fn neighbours(&self) -> Vec<Vec<usize>> {
        let mut neighbours = vec![Vec::new(); self.nodes.len()];
        for edge in self.edges.values() {
            neighbours[edge.from].push(edge.to);
            neighbours[edge.to].push(edge.from);
        }
        neighbours
    }

    /// The `matching` nodes and their direct neighbours, most wanted first.
    fn around(&self, matching: &[usize]) -> Vec<usize> {
        let neighbours = self.neighbours();
        // Half of the room is kept for neighbours. A hub's come last, so that they do not crowd out all others.
        let mut first = matching[..matching.len().min(MAX_NODES / 2)].to_vec();
        sort_by(&mut first, |one, other| neighbours[*one].len().cmp(&neighbours[*other].len()));
        let of_all = |nodes: &[usize]| nodes.iter().flat_map(|node| neighbours[*node].clone()).collect::<Vec<_>>();
        let (small, hubs) = first.split_at(first.partition_point(|node| neighbours[*node].len() <= MAX_NODES / 4));
        [&first, &of_all(small), matching, &of_all(hubs), &of_all(matching)].concat()
    }

    /// Every node that is in use, with those that are joined next to each other.
    fn in_use(&self) -> Vec<usize> {
        let neighbours = self.neighbours();
        let is_built_in =
            |index: usize| self.nodes[index].name.is_empty() || self.nodes[index].name.starts_with("amq.");
        let mut seen = vec![false; self.nodes.len()];
        let mut in_use = Vec::new();
        // The default exchange comes first among the nodes, and can feed thousands of unrelated queues, so it goes last.
        for seed in (1..self.nodes.len()).chain([0]).filter(|seed| !is_built_in(*seed) || !neighbours[*seed].is_empty())
        {
            let mut ahead = VecDeque::from([seed]);
            while let Some(node) = ahead.pop_front() {
                if !std::mem::replace(&mut seen[node], true) {
                    in_use.push(node);
                    ahead.extend(neighbours[node].iter().filter(|_| node != 0));
                }
            }
        }
        in_use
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
        let matching = (!near.is_empty()).then(|| builder.matching(near));
        let mut wanted: IndexSet<_> = (0..builder.nodes.len()).filter(|index| builder.nodes[*index].is_lit).collect();
        let lit = wanted.len();
        wanted.extend(matching.as_ref().map_or_else(|| builder.in_use(), |matching| builder.around(matching)));
        let is_route_alone = traced.is_some() && matching.is_none() && wanted.len() > MAX_WITH_PATH;
        let room = if is_route_alone { lit.min(MAX_NODES) } else { MAX_NODES };
        let mut kept: Vec<_> = wanted.iter().copied().take(room).collect();
        kept.sort_unstable();
        for index in matching.iter().flatten() {
            builder.nodes[*index].is_match = true;
        }

        let mut edges: Vec<_> = builder.edges.into_values().collect();
        sort_by(&mut edges, |one, other| other.is_lit.cmp(&one.is_lit));
        let mut drawn = Vec::new();
        for edge in edges {
            let is_wanted = matching.is_none()
                || edge.is_lit
                || [edge.from, edge.to].iter().any(|end| builder.nodes[*end].is_match);
            match (kept.binary_search(&edge.from), kept.binary_search(&edge.to)) {
                (Ok(from), Ok(to)) if is_wanted && drawn.len() < MAX_EDGES => drawn.push(Edge { from, to, ..edge }),
                _ => {
                    builder.nodes[edge.from].folded.count(&edge, false);
                    builder.nodes[edge.to].folded.count(&edge, true);
                }
            }
        }
        let nodes = builder.nodes.into_values().enumerate().filter(|(index, _)| kept.binary_search(index).is_ok());
        Self {
            nodes: nodes.map(|(_, node)| node).collect(),
            edges: drawn,
            matches: matching.map(|matching| matching.len()),
            left_out: wanted.len() - kept.len(),
        }
    }
}
