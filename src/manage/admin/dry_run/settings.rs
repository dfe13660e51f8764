//! What a change of a queue's settings would do to its messages, whether a policy or its arguments change.

use super::{DryRun, EffectKind};
use crate::manage::admin::wording::{counted, duration};
use crate::queue::{LimitPassed, Settings};
use crate::vhost::{Departure, Fate, Forecast};

impl DryRun {
    /// Adds the `forecast` for giving `settings` to a queue. `queue` is how the sentences name it, as in "queue 'orders'".
    pub(in crate::manage::admin) fn add_forecast(&mut self, queue: &str, settings: &Settings, forecast: &Forecast) {
        if let Some(departure) = &forecast.departure {
            self.add_departure(queue, settings, departure);
        }
        let released = forecast.released_dead_letters;
        let unless = if settings.dead_letter.is_some() { ", unless a queue takes them at one last try" } else { "" };
        let text = format!("{} that {queue} would no longer keep{unless}", counted(released, "dead letter"));
        self.add(EffectKind::Lost, released, text);
        if let Some(span) = forecast.expires_in {
            let span = duration(span);
            let text = format!("With no consumer, {queue} would be deleted with its messages once unused for {span}");
            self.note(EffectKind::Warning, text);
        }
    }

    fn add_departure(&mut self, queue: &str, settings: &Settings, departure: &Departure) {
        let limit = match departure.limit {
            LimitPassed::Length => format!("a max length of {}", settings.max_length.unwrap_or_default()),
            LimitPassed::Bytes => format!("a limit of {}", counted(settings.max_bytes.unwrap_or_default(), "byte")),
            LimitPassed::Age => {
                format!("a max age of {}", duration(settings.message_ttl.unwrap_or_default()))
            }
        };
        let (kind, fate) = match &departure.fate {
            Fate::Lost => (EffectKind::Lost, String::new()),
            Fate::ExchangeMissing(name) => {
                (EffectKind::Lost, format!(": the dead-letter exchange '{name}' does not exist"))
            }
            Fate::Unrouted(name) => (
                EffectKind::Lost,
                format!(": the dead-letter exchange '{name}' routes the first of them to no other queue"),
            ),
            Fate::DeadLettered(name) => (EffectKind::DeadLettered, format!(", to exchange '{name}'")),
        };
        self.estimated |= departure.is_estimate;
        let about = if departure.is_estimate { "About " } else { "" };
        let messages = counted(departure.count, "message");
        self.add(kind, departure.count, format!("{about}{messages} of {queue}, past {limit}{fate}"));
        if let Some((target, room)) = &departure.bottleneck {
            let room = counted(*room, "dead letter");
            let text = format!(
                "Queue '{target}' has room for only {room} of {queue}; its own length limit drops or refuses the rest"
            );
            self.note(EffectKind::Warning, text);
        }
    }
}
