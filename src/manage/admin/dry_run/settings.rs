//! The sentences for a forecast: what a queue's limits would do to its messages.

use super::{DryRun, EffectKind};
use crate::manage::admin::wording::{counted, duration};
use crate::queue::{LimitPassed, Settings};
use crate::vhost::{Departure, Fate, Forecast, Occasion};

pub(super) fn exchange_named(name: &str) -> String {
    if name.is_empty() { "the default exchange".into() } else { format!("exchange '{name}'") }
}

impl DryRun {
    /// Adds the `forecast` for giving `settings` to a queue. `queue` is how the sentences name it, as in "queue 'orders'".
    pub(super) fn add_new_settings(&mut self, queue: &str, settings: &Settings, forecast: &Forecast) {
        self.add_departures(queue, settings, forecast);
        if forecast.requeued > 0 {
            let messages = counted(forecast.requeued, "unacknowledged message");
            let timeout = duration(settings.ack_timeout.unwrap_or_default());
            let text = format!("An ack timeout of {timeout} requeues {messages} of {queue} at once");
            self.add(EffectKind::Warning, forecast.requeued, text);
        }
        let released = forecast.released_dead_letters;
        let unless = if settings.dead_letter.is_some() { ", unless a queue takes them at one last try" } else { "" };
        let text = format!("{} that {queue} would no longer keep{unless}", counted(released, "dead letter"));
        self.add(EffectKind::Lost, released, text);
        if let Some(span) = forecast.expires_in {
            let fate = format!("would be deleted once unused for {}", duration(span));
            match forecast.remaining {
                0 => self.note(EffectKind::Warning, format!("With no consumer, {queue} {fate}")),
                count => {
                    let text = format!("{} of {queue}, which has no consumer and {fate}", counted(count, "message"));
                    self.add(EffectKind::AtRisk, count, text);
                }
            }
        }
    }

    pub(super) fn add_departures(&mut self, queue: &str, settings: &Settings, forecast: &Forecast) {
        for departure in &forecast.departures {
            self.add_departure(queue, settings, departure);
        }
        let messages = counted(forecast.unknown, "unacknowledged message");
        let text =
            format!("Up to {messages} of {queue}, which its limits may drop: a connection does not say what it holds");
        self.add(EffectKind::AtRisk, forecast.unknown, text);
    }

    fn add_departure(&mut self, queue: &str, settings: &Settings, departure: &Departure) {
        let limit = match departure.limit {
            LimitPassed::Length => format!("past a max length of {}", settings.max_length.unwrap_or_default()),
            LimitPassed::Bytes => {
                format!("past a limit of {}", counted(settings.max_bytes.unwrap_or_default(), "byte"))
            }
            LimitPassed::Age => format!("past a max age of {}", duration(settings.message_ttl.unwrap_or_default())),
            LimitPassed::Deliveries => {
                format!("past a delivery limit of {}", settings.delivery_limit.unwrap_or_default())
            }
            LimitPassed::TimeToLive => "past the time to live".into(),
        };
        let occasion = match departure.occasion {
            Occasion::AtOnce => "",
            Occasion::RetriesEnd => " once the waits for a retry end, unless consumers make room",
            Occasion::Requeue => " when unacknowledged messages are requeued",
            Occasion::RequeueAmongConsumers => {
                " when unacknowledged messages are requeued, unless consumers take them first"
            }
            Occasion::PossibleRequeue => " if unacknowledged messages are requeued",
        };
        let which = format!(" of {queue}, {limit}{occasion}");
        if departure.occasion.is_expected() {
            self.add_fates(&which, &departure.fates, departure.is_estimate);
        } else {
            self.add(EffectKind::AtRisk, departure.count, format!("{}{which}", counted(departure.count, "message")));
        }
    }

    /// `which` follows the number of messages in each sentence.
    pub(super) fn add_fates(&mut self, which: &str, fates: &[(Fate, u64)], is_estimate: bool) {
        self.estimated |= is_estimate;
        for (fate, count) in fates {
            let messages = format!("{}{}", if is_estimate { "About " } else { "" }, counted(*count, "message"));
            let (kind, end) = match fate {
                Fate::Lost => (EffectKind::Lost, String::new()),
                Fate::ExchangeMissing(name) => {
                    (EffectKind::Lost, format!(": the dead-letter exchange '{name}' does not exist"))
                }
                Fate::Unrouted(name) => {
                    (EffectKind::Lost, format!(": {} routes them to no other queue", exchange_named(name)))
                }
                Fate::NoRoom(name) => {
                    (EffectKind::Lost, format!(": the dead-letter queue '{name}' has no room for them"))
                }
                Fate::Displaced(name) => {
                    let text = format!("{messages} of queue '{name}', which drops them to make room for dead letters");
                    self.add(EffectKind::Lost, *count, text);
                    continue;
                }
                Fate::Unknown(name) => (
                    EffectKind::AtRisk,
                    format!(": they go to {}, which may route them to no queue", exchange_named(name)),
                ),
                Fate::Kept => (EffectKind::DeadLettered, ", kept until a queue takes them".into()),
                Fate::DeadLettered(name) => (EffectKind::DeadLettered, format!(", to queue '{name}'")),
            };
            self.add(kind, *count, format!("{messages}{which}{end}"));
        }
    }
}
