//! What a publish did or would do, in sentences.

use maud::{Markup, html};

use super::{Tone, format, icons};
use crate::manage::admin::{ExchangeAction, PublishOutcomeView, Reception};

/// A sentence names at most this many queues, and at most this many exchanges get a sentence.
const MAX_NAMED: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    Past,
    Conditional,
}

/// Words with names among them, which are links on a page and plain text in a notice.
pub struct Sentence {
    pub is_warning: bool,
    before: String,
    queues: Vec<String>,
    after: String,
}

impl Sentence {
    fn new(is_warning: bool, text: String) -> Self {
        Self { is_warning, before: text, queues: Vec::new(), after: String::new() }
    }

    pub fn text(&self) -> String {
        format!("{}{}{}", self.before, self.queues.join(", "), self.after)
    }

    fn linked(&self, vhost: &str) -> Markup {
        html! {
            (self.before)
            @for (index, queue) in self.queues.iter().enumerate() { @if index > 0 { ", " } (super::queue_link(vhost, queue)) }
            (self.after)
        }
    }
}

impl Tense {
    fn pick(self, past: &'static str, conditional: &'static str) -> &'static str {
        if self == Self::Past { past } else { conditional }
    }

    fn of_exchange(self, name: &str, action: &ExchangeAction) -> Sentence {
        let holds = self.pick("holds", "would hold");
        let (is_warning, text) = match action {
            ExchangeAction::Scheduled { delay_ms } => (
                false,
                format!("The exchange {name} {holds} it for {}, and routes it then.", format::duration(*delay_ms)),
            ),
            ExchangeAction::Prepared => {
                (false, format!("The exchange {name} {holds} it as a half message, until it is committed."))
            }
            ExchangeAction::Committed => {
                (false, format!("It {} a half message of {name}.", self.pick("committed", "would commit")))
            }
            ExchangeAction::RolledBack => {
                (false, format!("It {} a half message of {name}.", self.pick("rolled back", "would roll back")))
            }
            ExchangeAction::Duplicate => {
                (true, format!("The exchange {name} {} it as a duplicate.", self.pick("dropped", "would drop")))
            }
            ExchangeAction::Unmatched { alternate } => {
                let (matched, went) = (self.pick("matched", "matches"), self.pick("went", "would go"));
                (true, format!("No binding of {name} {matched}, so it {went} to the alternate exchange {alternate}."))
            }
        };
        Sentence::new(is_warning, text)
    }

    /// The words before a list of the queues that give a message this reception.
    fn of_queues(self, reception: Reception, count: usize) -> String {
        let (was, queues) = (self.pick("was", "would be"), format::counted(count as u64, "queue"));
        let full = format::counted(count as u64, "full queue");
        match reception {
            Reception::Enqueued => format!("It {} {queues}", self.pick("reached", "would reach")),
            Reception::Displacing => {
                let (reached, pushed) = (self.pick("reached", "would reach"), self.pick("pushed", "push"));
                format!("It {reached} {full}, and {pushed} out the oldest message")
            }
            Reception::Later => format!("With the present bindings, it would then reach {queues}"),
            Reception::Duplicate => format!("It {was} dropped as a duplicate by {queues}"),
            Reception::OverLimit => {
                format!("It {was} dropped or dead-lettered at once by {queues} with too small a limit")
            }
            Reception::Expired => format!("It {} at once in {queues}", self.pick("expired", "would expire")),
            Reception::Refused => format!("It {was} refused by {full}"),
            Reception::DeadLettered => format!("It {was} refused and dead-lettered by {full}"),
        }
    }
}

pub fn sentences(outcome: &PublishOutcomeView, tense: Tense) -> Vec<Sentence> {
    let exchanges = outcome.exchanges.iter().take(MAX_NAMED);
    let mut sentences: Vec<_> = exchanges.map(|each| tense.of_exchange(&each.name, &each.action)).collect();
    let mut by_reception = std::collections::BTreeMap::<_, Vec<_>>::new();
    for queue in &outcome.queues {
        by_reception.entry(queue.outcome).or_default().push(&queue.name);
    }
    for (reception, names) in by_reception {
        sentences.push(Sentence {
            is_warning: !matches!(reception, Reception::Enqueued | Reception::Later),
            before: format!("{}: ", tense.of_queues(reception, names.len())),
            queues: names.iter().take(MAX_NAMED).map(ToString::to_string).collect(),
            after: if names.len() > MAX_NAMED { format!(" and {} more.", names.len() - MAX_NAMED) } else { ".".into() },
        });
    }
    let has = |is_wanted: fn(&ExchangeAction) -> bool| outcome.exchanges.iter().any(|each| is_wanted(&each.action));
    let is_held = has(|action| matches!(action, ExchangeAction::Scheduled { .. } | ExchangeAction::Prepared));
    let ends_in_exchange = has(|action| matches!(action, ExchangeAction::Duplicate | ExchangeAction::RolledBack));
    let nowhere = match tense {
        _ if !outcome.queues.is_empty() || ends_in_exchange => None,
        Tense::Past if is_held => None,
        Tense::Past if outcome.routed && outcome.exchanges.is_empty() => Some("It went to a direct reply-to address."),
        Tense::Past => Some("It reached no queue, and is gone. Trace a route to see why."),
        Tense::Conditional if is_held => Some("With the present bindings, it would then reach no queue."),
        Tense::Conditional => Some("It would reach no queue."),
    };
    sentences.extend(nowhere.map(|text| Sentence::new(true, text.into())));
    let was = tense.pick("was", "would be");
    for header in &outcome.ignored_headers {
        sentences.push(Sentence::new(true, format!("Its {} {was} ignored: {}.", header.name, header.reason)));
    }
    sentences
}

/// What a publish would do. The names of queues are links if `vhost` is given.
pub fn prediction(outcome: &PublishOutcomeView, vhost: Option<&str>) -> Markup {
    let sentences = sentences(outcome, Tense::Conditional);
    let is_warning = sentences.iter().any(|sentence| sentence.is_warning);
    let (tone, icon) = if is_warning { (Tone::Warning, icons::ALERT) } else { (Tone::Good, icons::CHECK) };
    html! {
        p.banner.(tone.class()) {
            (icon)
            span {
                @for sentence in &sentences {
                    @match vhost { Some(vhost) => (sentence.linked(vhost)), None => (sentence.text()) } " "
                }
                @if outcome.refused { "The publisher would get a nack." }
            }
        }
    }
}
