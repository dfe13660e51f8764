//! How long a queue's messages have waited for their first delivery.

use maud::{Markup, html};

use crate::manage::admin::WaitsView;
use crate::manage::console::ui::{self, format};
use crate::time::Millis;

/// There is no card before the first delivery.
pub fn card(waits: &WaitsView) -> Markup {
    if waits.count == 0 {
        return html! {};
    }
    let mut rows = Vec::new();
    let mut earlier = 0;
    let mut bound = Millis::ZERO;
    for bucket in &waits.buckets {
        bound = bucket.le.map_or(bound, Millis::from_secs_f64);
        let side = if bucket.le.is_some() { "Up to" } else { "Over" };
        rows.push((format!("{side} {}", format::duration(bound)), bucket.count - earlier));
        earlier = bucket.count;
    }
    let used = || rows.iter().map(|(_, count)| *count > 0);
    let shown = used().position(|is_used| is_used).unwrap_or(0)..=used().rposition(|is_used| is_used).unwrap_or(0);
    let mean = format::age(Millis::from_secs_f64(waits.sum / waits.count as f64));
    let tally = html! { p.tally { (mean) " on average, over " (format::counted(waits.count, "message")) " since the broker started" } };
    let content = html! {
        dl.facts.histogram {
            @for (label, count) in &rows[shown] {
                dt { (label) }
                dd { meter value=(count) max=(waits.count) aria-label=(label) {} (format::count(*count)) }
            }
        }
    };
    ui::card("waits", "Wait for the first delivery", tally, content)
}
