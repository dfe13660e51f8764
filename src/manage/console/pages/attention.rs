//! The list of what needs attention, in words.

use maud::{Markup, html};

use crate::manage::admin::{Concern, Issue, MAX_PARKED, StuckHolder, Survey, Symptom};
use crate::manage::console::ui::pagination::Pagination;
use crate::manage::console::ui::{self, Tone, format, hidden, icons};
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;

const PAGE_SIZE: usize = 8;

fn describe_holder(holder: &StuckHolder) -> String {
    let who = match &holder.consumer_tag {
        Some(tag) => format!("The consumer {tag}"),
        None => "A client that used basic.get, or whose consumer was cancelled,".into(),
    };
    let (messages, time) = (format::counted(holder.messages, "message"), format::age(holder.held_for));
    let limit = if holder.is_at_prefetch { ", and is at its prefetch limit" } else { "" };
    format!("{who} has held {messages} for {time} without acknowledging any{limit}.")
}

/// A label for it, and a sentence.
pub fn describe(symptom: &Symptom) -> (&'static str, String) {
    match *symptom {
        Symptom::Paused => ("paused", "It is paused, and delivers nothing until it is resumed.".into()),
        Symptom::Stuck { ref longest, others } => {
            let others =
                (others > 0).then(|| format!("The same goes for {}.", format::counted(others as u64, "more consumer")));
            ("stuck consumer", longest.iter().map(describe_holder).chain(others).collect::<Vec<_>>().join(" "))
        }
        Symptom::TimedOut { ago, ref consumer_tag } => {
            let who = consumer_tag.as_ref().map_or("A client".into(), |tag| format!("The consumer {tag}"));
            ("stuck consumer", format!("{who} let a delivery pass the ack timeout {} ago.", format::age(ago)))
        }
        Symptom::Failing { requeues, span, delayed } => {
            let (requeues, span) = (format::counted(requeues, "requeue"), format::age(span));
            let waiting =
                if delayed > 0 { format!(" Waiting to retry: {}.", format::count(delayed)) } else { String::new() };
            ("failing", format!("It has had {requeues} and no acknowledgement in {span}.{waiting}"))
        }
        Symptom::NoConsumer => ("no consumer", "Nothing is consuming from it.".into()),
        Symptom::Growing { per_second } => ("growing", format!("It is growing by {}.", format::rate(per_second))),
        Symptom::Old { age } => ("old messages", format!("The oldest message has waited {}.", format::age(age))),
        Symptom::KeptDeadLetters { count } => {
            let kept = format::counted(count, "dead letter");
            (
                "dead letters kept",
                format!("It keeps {kept} that no queue has taken: the target is missing, unbound or full."),
            )
        }
    }
}

fn badges(symptoms: &[Symptom]) -> Markup {
    let mut labels: Vec<_> = symptoms.iter().map(|symptom| describe(symptom).0).collect();
    labels.dedup();
    html! { @for label in labels { (Tone::Warning.badge(label)) } }
}

/// What it is about, its labels, and what is wrong.
fn parts(Concern { vhost, issue }: &Concern) -> (String, Markup, Markup, Markup) {
    match issue {
        Issue::Queue { name, ready, symptoms } => (
            name.to_string(),
            ui::queue_link(vhost, name),
            badges(symptoms),
            html! { (format::counted(*ready, "message")) " ready." @for symptom in symptoms { " " (describe(symptom).1) } },
        ),
        Issue::Parked { exchange, count } => (
            exchange.to_string(),
            ui::exchange_link(vhost, exchange),
            Tone::Warning.badge("parked"),
            html! {
                @if *count >= MAX_PARKED { "At least " }
                (format::counted(*count as u64, "half message")) " went unanswered. Commit or roll back by hand."
            },
        ),
        Issue::LinkDown { link, reason } => {
            let (path, title) = match &link.upstream {
                None => ("/shovels", format!("Shovel {}", link.name)),
                Some((upstream, _)) => ("/federation", format!("{} from the upstream {upstream}", link.name)),
            };
            let subject = html! { a href=(Url::new(path).with("vhost", vhost)) { (title) } };
            (format!("{link:?}"), subject, Tone::Bad.badge("link down"), html! { (reason) })
        }
        Issue::Unroutable { dropped, returned, example } => (
            String::new(),
            html! { "Publishes that reached no queue" },
            Tone::Bad.badge("unroutable"),
            html! {
                (format::count(*dropped)) " dropped and " (format::count(*returned)) " returned in the last 10 minutes."
                @if let Some((exchange, key)) = example {
                    " The latest went to " (ui::exchange_link(vhost, exchange)) " with the key " (ui::routing_key(key)) ". "
                    a href=(ui::trace_url(vhost, exchange, key)) { "See why" }
                }
            },
        ),
    }
}

fn all_clear(survey: &Survey) -> Markup {
    let [queues, exchanges] = [(survey.queues, "queue"), (survey.exchanges, "exchange")]
        .map(|(count, noun)| format::counted(count as u64, noun));
    html! {
        p.all-clear {
            @if survey.unchecked.is_empty() { (icons::CHECK) }
            span {
                "Checked " (queues) " and " (exchanges) " in " (hidden::vhosts(&survey.vhosts)) ". No backlogs, stuck consumers, "
                "failing or paused queues, kept dead letters or parked half messages, and no unroutable publishes in the last 10 minutes."
            }
        }
    }
}

fn not_checked(survey: &Survey) -> Markup {
    let text = match (survey.vhosts.is_empty(), survey.unchecked.is_empty()) {
        (false, true) => return html! {},
        (true, true) => "Nothing was checked, because you have no permissions in any virtual host.".into(),
        (true, false) => {
            format!("Nothing was checked, because you have no permissions in {}.", hidden::vhosts(&survey.unchecked))
        }
        (false, false) => format!("Not checked: {}, where you have no permissions.", hidden::vhosts(&survey.unchecked)),
    };
    html! { p.banner.warning.unchecked data-key="unchecked" { (icons::ALERT) span { (text) } } }
}

pub fn list(visit: &Visit, survey: &Survey) -> Markup {
    let concerns = &survey.concerns;
    let pager = Pagination::new(visit, "page".into(), PAGE_SIZE, concerns.len());
    let spans_vhosts = visit.spans_vhosts();
    let content = html! {
        (not_checked(survey))
        @if concerns.is_empty() {
            @if !survey.vhosts.is_empty() { (all_clear(survey)) }
        } @else {
            ul.concerns {
                @for concern in concerns.iter().skip(pager.offset()).take(PAGE_SIZE) {
                    @let (name, subject, labels, text) = parts(concern);
                    li data-key={ (concern.vhost) "\n" (name) } {
                        div {
                            strong { (subject) }
                            @if spans_vhosts { span.faint.name { "in " (concern.vhost) } }
                            (labels)
                        }
                        p { (text) }
                    }
                }
            }
            (pager.render())
        }
    };
    let count = html! { @if !concerns.is_empty() { (Tone::Warning.badge(&format::count(concerns.len() as u64))) } };
    ui::card("attention", "Needs attention", count, content)
}
