//! Line charts of the figures that the broker has sampled.

use maud::{Markup, html};
use serde_json::json;

use super::format;
use crate::manage::admin::{Admin, Result, SampleRanges, Stat, Statistic, Stats};
use crate::manage::console::visit::Visit;
use crate::time::Millis;

const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;

/// Each span's label, its length and the distance between its samples, in seconds. The second is the default.
const SPANS: [(&str, u32, u32); 4] = [("1m", 60, 5), ("10m", 600, 5), ("1h", 3600, 60), ("24h", 86_400, 600)];

/// The stretch of the past that a page's charts show.
pub struct ChartSpan<'a> {
    visit: &'a Visit,
    choices: &'static [(&'static str, u32, u32)],
    chosen: (&'static str, u32, u32),
}

impl<'a> ChartSpan<'a> {
    /// Only the figures of the whole broker are kept for a day.
    pub fn new(visit: &'a Visit, is_whole_broker: bool) -> Self {
        let choices = if is_whole_broker { &SPANS[..] } else { &SPANS[..3] };
        let chosen = choices.iter().find(|(label, ..)| *label == visit.query().get("span"));
        Self { visit, choices, chosen: *chosen.unwrap_or(&SPANS[1]) }
    }

    /// The visitor's [`Admin`], whose views carry the samples of this span.
    pub fn admin(&self) -> Result<Admin> {
        let (_, age, step) = self.chosen;
        let ranges = SampleRanges {
            lengths_age: age,
            lengths_incr: step,
            msg_rates_age: age,
            msg_rates_incr: step,
            ..SampleRanges::default()
        };
        self.visit.admin.clone().with_samples(ranges)
    }

    fn picker(&self) -> Markup {
        html! {
            nav.segments aria-label="Time span" {
                @for (label, ..) in self.choices {
                    a href=(self.visit.url.clone().with("span", label)) data-swap
                        aria-current=[(*label == self.chosen.0).then_some("true")] { (label) }
                }
            }
        }
    }

    /// How fast some counters rose. Each line is a label and a statistic.
    pub fn rates(&self, figures: &Stats, lines: &[(&str, Statistic)]) -> Markup {
        let lines: Vec<_> = lines.iter().map(|(label, name)| ChartLine::rate(label, figures.get(*name))).collect();
        super::card("rates", "Message rates", self.picker(), self.chart(&lines, "/s"))
    }

    /// The charts of a queue or a virtual host.
    pub fn depths_and_rates(&self, depths: &Stats, flow: &Stats) -> Markup {
        let lines = [("Ready", Statistic::MessagesReady), ("Unacked", Statistic::MessagesUnacknowledged)]
            .map(|(label, name)| ChartLine::level(label, depths.get(name)));
        let rates = [
            ("Published", Statistic::Publish),
            ("Delivered", Statistic::DeliverGet),
            ("Acked", Statistic::Ack),
            ("Redelivered", Statistic::Redeliver),
        ];
        html! {
            div #charts.halves {
                (super::card("depths", "Queued messages", html! {}, self.chart(&lines, "")))
                (self.rates(flow, &rates))
            }
        }
    }

    fn chart(&self, lines: &[ChartLine<'_>], unit: &str) -> Markup {
        let (_, age, step) = self.chosen;
        let top = ceiling(lines.iter().flat_map(|line| &line.values).fold(0.0, |top, value| value.max(top)));
        let series: Vec<_> = lines.iter().map(|line| json!({ "label": line.label, "values": line.values })).collect();
        let data = json!({ "end": lines[0].end, "step": step * 1000, "unit": unit, "series": series });
        let ago = |seconds| format!("{} ago", format::duration(Millis::from_secs(u64::from(seconds))));
        html! {
            dl.legend {
                @for (index, line) in lines.iter().enumerate() {
                    div class={ "series-" (index) } { dt { (line.label) } dd { (line.current) } }
                }
            }
            div.chart role="img" tabindex="0" aria-label="Chart. The arrow keys show its values." {
                div.scale { @for share in [1.0, 0.5, 0.0] { span { (compact(top * share)) } } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" data-chart=(data) {
                    path.rules d={ @for y in [0.0, HEIGHT / 2.0, HEIGHT] { "M0 " (y) "H" (WIDTH) } } {}
                    @for (index, line) in lines.iter().enumerate().rev() {
                        @let path = line.path(top);
                        g class={ "series-" (index) } {
                            @if index == 0 { path.area d={ (path) "V" (HEIGHT) "H0z" } {} }
                            path.line d=(path) {}
                        }
                    }
                }
                div.times { span { (ago(age)) } span { (ago(age / 2)) } span { "now" } }
            }
        }
    }
}

struct ChartLine<'a> {
    label: &'a str,
    current: String,
    /// Oldest first.
    values: Vec<f64>,
    /// The time of the last value.
    end: u64,
}

impl<'a> ChartLine<'a> {
    fn level(label: &'a str, figure: &Stat) -> Self {
        let samples = figure.details.past.as_ref().map_or(&[][..], |past| &past.samples);
        Self {
            label,
            current: format::count(figure.value),
            values: samples.iter().rev().map(|each| each.sample as f64).collect(),
            end: samples.first().map_or(0, |newest| newest.timestamp.get()),
        }
    }

    fn rate(label: &'a str, figure: &Stat) -> Self {
        let pairs = figure.details.past.iter().flat_map(|past| past.samples.windows(2).rev());
        let values = pairs.map(|pair| {
            let rise = pair[0].sample.saturating_sub(pair[1].sample);
            let time = pair[0].timestamp.since(pair[1].timestamp).get();
            (rise as f64 * 10_000.0 / time.max(1) as f64).round() / 10.0
        });
        Self { current: format::rate(figure.details.rate), values: values.collect(), ..Self::level(label, figure) }
    }

    fn path(&self, top: f64) -> String {
        let step = WIDTH / (self.values.len().max(2) - 1) as f64;
        let point =
            |(index, value): (usize, &f64)| format!("{:.1} {:.1}", index as f64 * step, HEIGHT * (1.0 - value / top));
        format!("M{}", self.values.iter().enumerate().map(point).collect::<Vec<_>>().join("L"))
    }
}

/// A round number above `highest`, whose half is round too.
fn ceiling(highest: f64) -> f64 {
    let wanted = (highest * 1.05).max(2.0);
    let power = 10_f64.powf(wanted.log10().floor());
    [2.0, 4.0, 6.0, 8.0].into_iter().map(|digit| digit * power).find(|top| *top >= wanted).unwrap_or(10.0 * power)
}

fn compact(round: f64) -> String {
    let (unit, suffix) =
        [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| round >= *unit).unwrap_or((1.0, ""));
    format!("{:.0}{suffix}", round / unit)
}
