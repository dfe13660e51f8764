//! What has happened in a run, and the report of a broken promise.

use std::fmt::{self, Display, Write as _};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing_subscriber::layer::{Context, Layer};
use xxhash_rust::xxh3::Xxh3;

use super::messages::MessageId;
use crate::sys::simulated::Host;

/// A report shows this many of the latest events that concern no single message.
const SHOWN_EVENTS: usize = 25;

/// The promises of `docs/simulator.md`, by their numbers.
#[derive(Clone, Copy, Debug)]
pub enum Promise {
    Compatibility = 1,
    ConfirmMeansSynced,
    OneChangeOneCommit,
    BoundedMemory,
    Isolation,
    Accounting,
    AlarmsEnd,
}

#[derive(Clone, Copy, PartialEq)]
enum EventKind {
    General,
    Routine,
    Message(MessageId),
}

struct TraceEvent {
    time: Duration,
    kind: EventKind,
    text: String,
}

impl Display for TraceEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:10.6} s  ", self.time.as_secs_f64())?;
        if let EventKind::Message(id) = self.kind {
            write!(f, "{id}: ")?;
        }
        f.write_str(&self.text)
    }
}

pub struct Trace {
    /// Whether each event is printed as it happens.
    verbose: bool,
    events: Mutex<Vec<TraceEvent>>,
    digest: Mutex<Xxh3>,
}

impl Trace {
    pub fn new(verbose: bool) -> Self {
        Self { verbose, events: Mutex::default(), digest: Mutex::default() }
    }

    pub fn note(&self, text: impl Display) {
        self.record(EventKind::General, text.to_string());
    }

    /// For an event that is too common to be worth a place in a report.
    pub fn note_routine(&self, text: impl Display) {
        self.record(EventKind::Routine, text.to_string());
    }

    pub fn note_message(&self, id: MessageId, text: impl Display) {
        self.record(EventKind::Message(id), text.to_string());
    }

    fn record(&self, kind: EventKind, text: String) {
        let time = Host::current().map_or(Duration::ZERO, |host| host.scheduler().elapsed());
        // The texts are left out, since the nodes' logs have the paths of temporary directories.
        let mut digest = self.digest.lock();
        digest.update(&time.as_nanos().to_be_bytes());
        if let EventKind::Message(id) = kind {
            digest.update(&id.0.to_be_bytes());
        }
        let event = TraceEvent { time, kind, text };
        if self.verbose {
            println!("{event}");
        }
        self.events.lock().push(event);
    }

    /// A number that differs between two runs if any event came at another time, and how many events there were.
    pub fn summary(&self) -> String {
        format!("{} events, digest {:016x}", self.events.lock().len(), self.digest.lock().digest())
    }

    /// Ends the process with a report, which includes the whole history of `message`.
    pub fn fail(&self, headline: impl Display, message: Option<MessageId>) -> ! {
        let events = self.events.lock();
        let general = events.iter().enumerate().filter(|(_, event)| event.kind == EventKind::General);
        let first_shown = general.rev().take(SHOWN_EVENTS).last().map_or(0, |(place, _)| place);
        for (place, event) in events.iter().enumerate() {
            let is_shown = match event.kind {
                EventKind::General => place >= first_shown,
                EventKind::Routine => false,
                EventKind::Message(id) => Some(id) == message,
            };
            if is_shown && !self.verbose {
                println!("{event}");
            }
        }
        println!("{headline}");
        std::process::exit(1)
    }
}

/// Puts the nodes' logs into the trace.
pub struct NodeLogs(pub Arc<Trace>);

impl<S: tracing::Subscriber> Layer<S> for NodeLogs {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let Some(host) = Host::current() else { return };
        let mut line = format!("{} logs:", host.address);
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let label = if field.name() == "message" { String::new() } else { format!("{field}=") };
            write!(line, " {label}{value:?}").ok();
        });
        // Most simulated clients just hang up, and each login is audited.
        if line.contains("went away") || line.contains("logs: audit") {
            self.0.note_routine(line)
        } else {
            self.0.note(line)
        }
    }
}
