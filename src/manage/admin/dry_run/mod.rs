//! Dry runs: what an operation would do to messages, and to whatever points at its object.
//!
//! A dry run makes the permission checks of its operation, fails where that would fail, and changes nothing. Its
//! methods are beside the operation's, as in `admin.queues().dry_run_purge(..)`. The HTTP API returns a [`DryRun`] as
//! it is, and `leveretctl` and the console show its sentences.

mod alter;
mod clients;
mod messages;
mod policies;
mod removal;
mod settings;
mod topology;
mod unsettled;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use policies::PolicyTrial;
pub(super) use unsettled::HeldLeases;

use super::wording::{count, counted, listed};
use crate::limits::Limits;

/// The most effects of one kind that a dry run lists. The others are only counted.
const MAX_LISTED: usize = 50;

/// What an [`Effect`] is about, in the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectKind {
    /// Messages that would be gone for good.
    Lost,
    /// Messages that may be dropped, depending on what clients do or on something that is not known.
    AtRisk,
    DeadLettered,
    /// Messages that would go to a queue.
    Moved,
    /// Something that the caller is unlikely to mean.
    Warning,
    /// Messages that would stay where they are.
    Stays,
    /// Something else that would be deleted or closed.
    Removed,
    Added,
    Changed,
    /// Something that names the object, and would be left with a name that leads nowhere.
    Reference,
    Unchanged,
}

impl EffectKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Lost => "Lost",
            Self::AtRisk => "At risk",
            Self::DeadLettered => "Dead-lettered",
            Self::Moved => "Moved",
            Self::Warning => "Warning",
            Self::Stays => "Stays",
            Self::Removed => "Also removed",
            Self::Added => "Added",
            Self::Changed => "Changed",
            Self::Reference => "Points at it",
            Self::Unchanged => "Unchanged",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    pub kind: EffectKind,
    /// How many messages or objects it is about.
    pub count: u64,
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DryRun {
    /// Always true. It tells this answer from that of an operation which was carried out.
    dry_run: bool,
    /// Such as "Purge queue 'orders' in virtual host '/'".
    pub operation: String,
    /// `None` for an operation that is not within one virtual host.
    pub vhost: Option<Arc<str>>,
    pub messages_lost: u64,
    #[serde(default)]
    pub messages_at_risk: u64,
    pub messages_dead_lettered: u64,
    pub messages_moved: u64,
    /// There was too much to read, so some counts are estimates.
    pub estimated: bool,
    /// In the order of their kinds.
    pub effects: Vec<Effect>,
    /// How many more effects of each kind there are. The totals of messages include them.
    pub unlisted: BTreeMap<EffectKind, u64>,
}

impl DryRun {
    /// `operation` is in the imperative, and the virtual host's name is added to it.
    pub(super) fn new(operation: impl Into<String>, vhost: Option<&Arc<str>>) -> Self {
        let mut operation = operation.into();
        if let Some(vhost) = vhost {
            operation += &format!(" in virtual host '{vhost}'");
        }
        Self { dry_run: true, operation, vhost: vhost.cloned(), ..Self::default() }
    }

    /// Adds an effect on `count` messages or objects, unless that is 0.
    pub(super) fn add(&mut self, kind: EffectKind, count: u64, text: impl Into<String>) {
        match kind {
            _ if count == 0 => return,
            EffectKind::Lost => self.messages_lost += count,
            EffectKind::AtRisk => self.messages_at_risk += count,
            EffectKind::DeadLettered => self.messages_dead_lettered += count,
            EffectKind::Moved => self.messages_moved += count,
            _ => {}
        }
        let start = self.effects.partition_point(|effect| effect.kind < kind);
        let end = self.effects.partition_point(|effect| effect.kind <= kind);
        if end - start < MAX_LISTED {
            // A remark that is a whole sentence elsewhere is an item of a list here.
            let text = text.into().trim_end_matches('.').into();
            self.effects.insert(end, Effect { kind, count, text });
        } else {
            *self.unlisted.entry(kind).or_default() += 1;
        }
    }

    /// Adds an effect on one object.
    pub(super) fn note(&mut self, kind: EffectKind, text: impl Into<String>) {
        self.add(kind, 1, text);
    }

    /// Adds one effect for all of `names`, as in "2 policies: 'a', 'b'".
    fn add_names(&mut self, kind: EffectKind, noun: &str, names: impl Iterator<Item = String>) {
        let names: Vec<_> = names.collect();
        let count = names.len() as u64;
        self.add(kind, count, format!("{}: {}", counted(count, noun), listed(names.into_iter())));
    }

    fn add_limits(&mut self, limits: &Limits) {
        self.add_names(EffectKind::Removed, "limit", limits.0.iter().map(|(name, value)| format!("{name} = {value}")));
    }

    /// One sentence on what would become of messages.
    pub fn verdict(&self) -> String {
        let about = if self.estimated { "about " } else { "" };
        let totals = [
            (self.messages_lost, "lost"),
            (self.messages_dead_lettered, "dead-lettered"),
            (self.messages_moved, "moved"),
            (self.messages_at_risk, "at risk"),
        ];
        let parts: Vec<_> = totals
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, fate)| format!("{about}{} would be {fate}", counted(*count, "message")))
            .collect();
        if parts.is_empty() {
            let verdict = if self.estimated {
                "No loss was found, but that is an estimate."
            } else {
                "No message would be lost."
            };
            return verdict.into();
        }
        let sentence = parts.join(", and ") + ".";
        if self.estimated { sentence.replacen('a', "A", 1) } else { sentence }
    }

    /// The sentences of each kind of effect that it has, with a last one for any that are not listed.
    pub fn sections(&self) -> impl Iterator<Item = (EffectKind, Vec<String>)> {
        self.effects.chunk_by(|one, other| one.kind == other.kind).map(|effects| {
            let kind = effects[0].kind;
            let more = self.unlisted.get(&kind).map(|more| format!("and {} more", count(*more)));
            (kind, effects.iter().map(|effect| effect.text.clone()).chain(more).collect())
        })
    }
}
