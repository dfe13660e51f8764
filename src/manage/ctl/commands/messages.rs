//! Looking at messages and moving them, which rabbitmqctl has no commands for.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value as Json, json};

use crate::manage::ctl::cell::{Cell, bracketed, items, text};
use crate::manage::ctl::failure::{ApiResultExt, Cause, CtlError, CtlExit, Result};
use crate::manage::ctl::options::Format;
use crate::manage::ctl::report::{CommandOutput, ProgressPrinter};
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{Catalogue, TextTable, columns};

/// A list of messages, with columns of its own.
macro_rules! messages {
    ($usual:literal, $($own:tt)*) => {
        Catalogue {
            usual: $usual,
            all: columns![
                $($own)*, "message_id" = "properties.message_id", "exchange", "routing_key", "properties",
                "headers" = "properties.headers", "payload", "payload_bytes", "payload_encoding",
            ],
        }
    };
}

const READY: Catalogue =
    messages!("exchange,routing_key,redelivered,properties,payload", "redelivered", "enqueued_at" => time);
const SCHEDULED: Catalogue = messages!("deliver_at,message_id,routing_key,payload", "deliver_at" => time);
const HALF: Catalogue = messages!("id,checks,parked,routing_key,payload", "id", "checks", "parked");

/// Milliseconds since 1970, which people see as a date.
fn time(field: &Json, _: &Json) -> Cell {
    let date = |millis| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string();
    Cell { text: field.as_u64().map(date).unwrap_or_default(), json: field.clone() }
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum MessagesSubcommand {
    /// Shows the ready messages of a queue, and leaves it as it was
    PeekQueue {
        queue: String,
        #[arg(help = READY.help())]
        columns: Vec<String>,
        /// Only those that match, such as "region = 'EU' AND total > 100"
        #[arg(long, value_name = "SQL")]
        filter: Option<String>,
        #[command(flatten)]
        window: WindowArgs,
    },
    /// Moves ready messages to another queue, each whole or not at all
    MoveMessages {
        queue: String,
        to_queue: String,
        #[command(flatten)]
        selection: SelectionArgs,
    },
    /// Moves dead letters back to the queues that they last died in
    RedriveQueue {
        queue: String,
        #[command(flatten)]
        selection: SelectionArgs,
    },
    /// Shows where a message would go and why, and publishes nothing
    ExplainRoute {
        /// "" or amq.default for the default exchange
        exchange: String,
        #[arg(default_value = "")]
        routing_key: String,
        /// A header; a value that is a JSON number, boolean or string is read as one
        #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = header)]
        headers: Vec<(String, Json)>,
        /// Such as {"priority": 5, "headers": {"region": "EU"}}
        #[arg(long, value_name = "JSON", default_value = "{}", value_parser = properties)]
        properties: Json,
    },
    /// Lists the messages that an exchange holds for later, soonest first
    ListScheduled {
        exchange: String,
        #[arg(help = SCHEDULED.help())]
        columns: Vec<String>,
        #[command(flatten)]
        window: WindowArgs,
    },
    /// Drops a scheduled message
    CancelScheduled { exchange: String, message_id: String },
    /// Lists the half messages that an exchange holds
    ListTransactions {
        exchange: String,
        #[arg(help = HALF.help())]
        columns: Vec<String>,
        #[command(flatten)]
        window: WindowArgs,
    },
    /// Routes or drops a half message
    ResolveTransaction {
        exchange: String,
        id: String,
        #[arg(value_parser = ["commit", "rollback"])]
        decision: String,
    },
}

#[derive(clap::Args)]
pub struct WindowArgs {
    /// How many to pass over
    #[arg(long, default_value = "0")]
    offset: u64,
    /// How many to show
    #[arg(long, default_value = "100")]
    count: u64,
    /// Show no more of each body than this
    #[arg(long, value_name = "BYTES")]
    truncate: Option<u64>,
}

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// Only those that match, such as "region = 'EU' AND total > 100"
    #[arg(long, value_name = "SQL", value_parser = condition)]
    filter: Option<String>,
    /// At most this many [default: all that are ready now]
    #[arg(long)]
    count: Option<u64>,
}

/// To the API a blank filter is none, so a script's unset variable would move everything.
fn condition(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("expected a condition") } else { Ok(text.into()) }
}

fn header(text: &str) -> Result<(String, Json), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

fn properties(text: &str) -> Result<Json, String> {
    let json: Json = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let fits = json.is_object() && json.get("headers").is_none_or(Json::is_object);
    if fits { Ok(json) } else { Err("expected an object, with any headers as an object too".into()) }
}

impl MessagesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let (api, vhost) = (&session.api, session.vhost());
        session.require_vhost()?;
        let place = |kind: &str, name: &str| format!("{kind} '{name}' in vhost '{vhost}'");
        let at = |kind, name: &str, rest| -> Result<String> {
            let name = if kind == "exchange" && name.is_empty() { "amq.default" } else { name };
            let path = format!("{kind}s/{}", route!("{}/{}", vhost, name));
            let missing = || CtlExit::BadData.because(format!("no {}", place(kind, name)));
            api.get(&format!("{path}?columns=name")).or_missing(missing).map(|_| format!("{path}/{rest}"))
        };
        let not_held = |what: String| move || CtlExit::BadData.because(format!("the exchange holds no {what}"));
        let report = match self {
            Self::PeekQueue { queue, columns, filter, window } => {
                session.announce(format!("Peeking at {} ...", place("queue", &queue)));
                window.list(session, &at("queue", &queue, "messages")?, filter, &READY, &columns)
            }
            Self::MoveMessages { queue, to_queue, selection: SelectionArgs { filter, count } } => {
                session.announce(format!("Moving messages from {} to queue '{to_queue}' ...", place("queue", &queue)));
                let body = json!({ "to_queue": to_queue, "filter": filter, "count": count });
                follow_move(session, &at("queue", &queue, "move")?, &body)
            }
            Self::RedriveQueue { queue, selection: SelectionArgs { filter, count } } => {
                session.announce(format!("Redriving messages from {} ...", place("queue", &queue)));
                follow_move(session, &at("queue", &queue, "redrive")?, &json!({ "filter": filter, "count": count }))
            }
            Self::ExplainRoute { exchange, routing_key, headers, mut properties } => {
                session.announce(format!("Explaining key '{routing_key}' at {} ...", place("exchange", &exchange)));
                headers.into_iter().for_each(|(name, value)| properties["headers"][name] = value);
                let body = json!({ "routing_key": routing_key, "properties": properties });
                api.post(&at("exchange", &exchange, "explain")?, &body).map(explanation)
            }
            Self::ListScheduled { exchange, columns, window } => {
                session.announce(format!("Listing scheduled messages of {} ...", place("exchange", &exchange)));
                window.list(session, &at("exchange", &exchange, "scheduled")?, None, &SCHEDULED, &columns)
            }
            Self::CancelScheduled { exchange, message_id } => {
                session.announce(format!("Cancelling message '{message_id}' of {} ...", place("exchange", &exchange)));
                let path = at("exchange", &exchange, "scheduled")? + route!("/{}", message_id);
                api.delete(&path).or_missing(not_held(format!("message '{message_id}'"))).map(|_| CommandOutput::Done)
            }
            Self::ListTransactions { exchange, columns, window } => {
                session.announce(format!("Listing transactions of {} ...", place("exchange", &exchange)));
                window.list(session, &at("exchange", &exchange, "transactions")?, None, &HALF, &columns)
            }
            Self::ResolveTransaction { exchange, id, decision } => {
                session.announce(format!(
                    "Resolving transaction '{id}' of {}: {decision} ...",
                    place("exchange", &exchange)
                ));
                let path = at("exchange", &exchange, "transactions")? + route!("/{}", id);
                let resolved = api.post(&path, &json!({ "decision": decision }));
                resolved.or_missing(not_held(format!("transaction '{id}'"))).map(|_| CommandOutput::Done)
            }
        };
        report.map_err(|failure| match failure.cause {
            Cause::NotFound | Cause::Invalid => CtlError { exit: CtlExit::BadData, ..failure },
            _ => failure,
        })
    }
}

impl WindowArgs {
    fn list(
        &self,
        session: &CtlSession,
        path: &str,
        filter: Option<String>,
        all: &Catalogue,
        names: &[String],
    ) -> Result<CommandOutput> {
        let (columns, mut query) = (all.choose(names)?, form_urlencoded::Serializer::new(String::new()));
        let numbers = [("offset", Some(self.offset)), ("count", Some(self.count)), ("truncate", self.truncate)];
        query.extend_pairs(numbers.into_iter().filter_map(|(name, number)| Some((name, number?.to_string()))));
        query.extend_pairs(filter.map(|filter| ("filter", filter)));
        let messages = session.api.list(&format!("{path}?{}", query.finish()))?;
        Ok(if names.is_empty() && session.options.formatter == Format::Json {
            CommandOutput::Document { lines: Vec::new(), json: messages.into() }
        } else {
            CommandOutput::Table(TextTable::new(&columns, messages))
        })
    }
}

fn follow_move(session: &CtlSession, path: &str, body: &Json) -> Result<CommandOutput> {
    let (mut last, mut progress) = (Json::Null, ProgressPrinter::new(session));
    session.api.follow(&format!("{path}?progress=true"), body, |line| {
        if line["done"] == false {
            progress.tell(|| format!("{} so far ...", line["moved"]));
        }
        last = line;
        Ok(())
    })?;
    let moved = &last["moved"];
    match (last["reason"].as_str(), last["done"] == true) {
        (Some(reason), _) => Err(CtlExit::Unavailable.because(reason)),
        (None, false) => {
            Err(CtlExit::Unavailable
                .because(format!("the move broke off after {} messages", moved.as_u64().unwrap_or(0))))
        }
        (None, true) => Ok(CommandOutput::Document {
            lines: vec![format!("Moved {moved} messages")],
            json: json!({ "moved": moved }),
        }),
    }
}

fn explanation(json: Json) -> CommandOutput {
    let step = |step: &Json| {
        let [exchange, kind, destination, reason] =
            ["exchange", "destination_type", "destination", "reason"].map(|name| text(&step[name]));
        let to = if step["destination"].is_null() { String::new() } else { format!(" -> {kind} '{destination}'") };
        format!("{} '{exchange}'{to}: {reason}", if step["matched"] == true { "yes" } else { "no " })
    };
    let verdict = match items(&json["queues"]).map(text).collect::<Vec<_>>() {
        queues if queues.is_empty() => "Routed to no queue".into(),
        queues => format!("Routed to {}", bracketed(queues, ", ")),
    };
    CommandOutput::Document { lines: items(&json["steps"]).map(step).chain([verdict]).collect(), json }
}
