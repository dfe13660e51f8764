//! Reading the keys of a shovel's or an upstream's definition. No error quotes a value, which may have a password.

use std::time::Duration;

use serde_json::Value as Json;

use super::AmqpUri;
use super::pump::LinkAckMode;
use crate::message::FieldTable;
use crate::message::json::{Object, as_object, to_table};

/// A definition's fault, in words.
pub type Result<T> = std::result::Result<T, String>;

const MAX_URIS: usize = 100;
const DEFAULT_PREFETCH: u16 = 1000;
const DEFAULT_RECONNECT_DELAY: Duration = Duration::from_secs(5);
const RECONNECT_DELAYS: std::ops::RangeInclusive<f64> = 0.01..=1e9;

/// The keys that have not been read yet.
pub struct DefinitionKeys(pub Object);

impl DefinitionKeys {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).ok().and_then(as_object).map(Self).ok_or_else(|| "expected an object".into())
    }

    /// Takes the first of `names` that is there. The others are older spellings. `expected` describes what `read` takes.
    pub fn take<T>(&mut self, names: &[&str], expected: &str, read: impl Fn(Json) -> Option<T>) -> Result<Option<T>> {
        let mut first = None;
        for name in names {
            if let Some(value) = self.0.shift_remove(*name) {
                first.get_or_insert(read(value).ok_or_else(|| format!("{name} should be {expected}"))?);
            }
        }
        Ok(first)
    }

    pub fn name(&mut self, name: &str) -> Result<Option<String>> {
        self.take(&[name], "a string of at most 255 bytes", |value| {
            value.as_str().filter(|text| text.len() <= 255).map(String::from)
        })
    }

    pub fn flag(&mut self, names: &[&str]) -> Result<bool> {
        Ok(self.take(names, "true or false", |value| value.as_bool())?.unwrap_or(false))
    }

    pub fn count(&mut self, names: &[&str]) -> Result<Option<u64>> {
        self.take(names, "a whole number from 0", |value| value.as_u64().filter(|count| *count <= i64::MAX as u64))
    }

    pub fn word<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let find = |value: Json| choices.iter().find(|(word, _)| value == *word).map(|(_, choice)| *choice);
        self.take(&[name], &format!("one of {}", words.join(", ")), find)
    }

    pub fn table(&mut self, name: &str) -> Result<FieldTable> {
        Ok(self.take(&[name], "an object", |value| to_table(&as_object(value)?).ok())?.unwrap_or_default())
    }

    pub fn uris(&mut self, name: &str, default_vhost: &str) -> Result<Vec<AmqpUri>> {
        let read = |value: Json| {
            let all = if let Json::Array(all) = value { all } else { vec![value] };
            let texts: Vec<_> = all.iter().map(|uri| uri.as_str().map(String::from)).collect::<Option<_>>()?;
            (1..=MAX_URIS).contains(&texts.len()).then_some(texts)
        };
        let texts = self.take(&[name], &format!("a URI, or a list of 1 to {MAX_URIS}"), read)?;
        let parse = |text: &String| AmqpUri::parse(text, default_vhost).map_err(|error| format!("{name} {error}"));
        texts.ok_or_else(|| format!("Key \"{name}\" not found"))?.iter().map(parse).collect()
    }

    pub fn ack_mode(&mut self) -> Result<LinkAckMode> {
        let modes = [
            ("on-confirm", LinkAckMode::OnConfirm),
            ("on-publish", LinkAckMode::OnPublish),
            ("no-ack", LinkAckMode::NoAck),
        ];
        Ok(self.word("ack-mode", &modes)?.unwrap_or(LinkAckMode::OnConfirm))
    }

    /// 0 stands for the most that AMQP can ask for.
    pub fn prefetch(&mut self, names: &[&str]) -> Result<u16> {
        let most = |count: u64| u16::try_from(count).ok().filter(|count| *count > 0).unwrap_or(u16::MAX);
        Ok(self.count(names)?.map_or(DEFAULT_PREFETCH, most))
    }

    /// Zero means never.
    pub fn reconnect_delay(&mut self) -> Result<Duration> {
        let span = |seconds: f64| match seconds {
            ..=0.0 => Duration::ZERO,
            _ => Duration::from_secs_f64(seconds.clamp(*RECONNECT_DELAYS.start(), *RECONNECT_DELAYS.end())),
        };
        let delay = self.take(&["reconnect-delay"], "a number of seconds", |value| value.as_f64().map(span))?;
        Ok(delay.unwrap_or(DEFAULT_RECONNECT_DELAY))
    }

    /// Refuses the keys that are left.
    pub fn finish(self) -> Result<()> {
        let unknown: Vec<_> = self.0.keys().take(10).map(|key| crate::log::clip(key)).collect();
        if unknown.is_empty() { Ok(()) } else { Err(format!("Unrecognised terms {unknown:?}")) }
    }
}
