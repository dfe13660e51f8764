//! Looking at messages and moving them, which rabbitmqctl has no commands for.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value as Json, json};

use crate::manage::admin::input::Object;
use crate::manage::admin::{
    CancelledView, DeadLettersView, Decision, MessageWindow, MoveSpec, MoveView, Reception, Resolution, ResolutionSpec,
    ResolvedView, RouteSpec, RouteView, Selection, StepView,
};
use crate::manage::ctl::api::read_view;
use crate::manage::ctl::cell::{Cell, fields, text};
use crate::manage::ctl::error::{ApiResultExt, Cause, CtlError, CtlExit, Result};
use crate::manage::ctl::options::Format;
use crate::manage::ctl::output::{self, CommandOutput, ProgressPrinter};
use crate::manage::ctl::session::CtlSession;
use crate::manage::ctl::table::{ColumnSet, TextTable, columns};
use crate::resource::ResourceKind;

/// The columns that every list of messages has, after those that are given.
macro_rules! messages {
    ($default:literal, $($own:tt)*) => {
        ColumnSet {
            default: $default,
            all: columns![
                $($own)*, "message_id" = "properties.message_id", "exchange", "routing_key", "properties",
                "headers" = "properties.headers", "payload", "payload_bytes", "payload_encoding",
            ],
        }
    };
}

const READY: ColumnSet =
    messages!("exchange,routing_key,redelivered,properties,payload", "redelivered", "enqueued_at" => time);
const UNACKED: ColumnSet = messages!(
    "delivered_at,consumer_tag,channel,routing_key,payload",
    "delivered_at" => time, "consumer_tag", "channel", "user", "client_name", "delivery_tag", "redelivered"
);
const SCHEDULED: ColumnSet = messages!("deliver_at,message_id,routing_key,payload", "deliver_at" => time, "key");
const HALF: ColumnSet = messages!("id,checks,parked,routing_key,payload", "id", "checks", "parked");

const DEATH_GROUPS: ColumnSet = ColumnSet {
    default: "id,count,reason,queue,reject_reason",
    all: columns!["id", "count", "reason", "queue", "queue_exists", "reject_reason"],
};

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
    /// Shows who holds the unacknowledged messages of a queue, oldest first
    ListUnacked {
        queue: String,
        #[arg(help = UNACKED.help())]
        columns: Vec<String>,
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
    /// Counts the dead letters of a queue by why they died, the largest groups first
    ListDeadLetters {
        queue: String,
        #[arg(help = DEATH_GROUPS.help())]
        columns: Vec<String>,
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
        properties: Object,
    },
    /// Lists the messages that an exchange holds for later, soonest first
    ListScheduled {
        exchange: String,
        #[arg(help = SCHEDULED.help())]
        columns: Vec<String>,
        #[command(flatten)]
        window: WindowArgs,
    },
    /// Drops the scheduled messages that have an id, or one by its key
    CancelScheduled {
        exchange: String,
        #[arg(required_unless_present = "key")]
        message_id: Option<String>,
        /// As the column of list_scheduled shows it
        #[arg(long, conflicts_with = "message_id")]
        key: Option<String>,
    },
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
    offset: usize,
    /// How many to show
    #[arg(long, default_value = "100")]
    count: usize,
    /// Show no more of each body than this
    #[arg(long, value_name = "BYTES")]
    truncate: Option<usize>,
}

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// Only those that match, such as "region = 'EU' AND total > 100"
    #[arg(long, value_name = "SQL", value_parser = condition)]
    filter: Option<String>,
    /// Only the dead letters of one group, by its id in list_dead_letters
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// At most this many [default: all that are ready now]
    #[arg(long)]
    count: Option<u64>,
}

/// The API takes a blank filter for no filter, so an unset variable in a script would move every message.
fn condition(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("expected a condition") } else { Ok(text.into()) }
}

fn header(text: &str) -> Result<(String, Json), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

fn properties(text: &str) -> Result<Object, String> {
    match serde_json::from_str(text).map_err(|error| error.to_string())? {
        Json::Object(properties) if properties.get("headers").is_none_or(Json::is_object) => Ok(properties),
        _ => Err("expected an object, with any headers as an object too".into()),
    }
}

impl MessagesSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        session.require_vhost()?;
        self.run_in_vhost(session).map_err(|error| match error.cause {
            Cause::NotFound | Cause::Invalid => CtlError { exit: CtlExit::BadData, ..error },
            _ => error,
        })
    }

    fn run_in_vhost(self, session: &CtlSession) -> Result<CommandOutput> {
        let api = &session.api;
        let describe_queue = |name: &str| describe(session, ResourceKind::Queue, name);
        let describe_exchange = |name: &str| describe(session, ResourceKind::Exchange, name);
        let not_held = |what: String| CtlExit::BadData.because(format!("the exchange holds no {what}"));
        match self {
            Self::PeekQueue { queue, columns, filter, window } => {
                session.announce(format!("Peeking at {} ...", describe_queue(&queue)));
                let path = queue_path(session, &queue)? + "/messages";
                list_messages(session, &path, &window.with_filter(filter), &READY, &columns)
            }
            Self::ListUnacked { queue, columns, window } => {
                session.announce(format!("Listing unacknowledged messages of {} ...", describe_queue(&queue)));
                let path = queue_path(session, &queue)? + "/unacked";
                list_messages(session, &path, &window.with_filter(None), &UNACKED, &columns)
            }
            Self::MoveMessages { queue, to_queue, selection: SelectionArgs { filter, group, count } } => {
                session.announce(format!("Moving messages from {} to queue '{to_queue}' ...", describe_queue(&queue)));
                let path = queue_path(session, &queue)? + "/move";
                run_move(session, &path, &json!(MoveSpec { to_queue, filter, group, count }))
            }
            Self::ListDeadLetters { queue, columns } => {
                session.announce(format!("Listing the dead letters of {} ...", describe_queue(&queue)));
                list_dead_letters(session, &(queue_path(session, &queue)? + "/dead-letters"), &columns)
            }
            Self::RedriveQueue { queue, selection: SelectionArgs { filter, group, count } } => {
                session.announce(format!("Redriving messages from {} ...", describe_queue(&queue)));
                let path = queue_path(session, &queue)? + "/redrive";
                run_move(session, &path, &json!(Selection { filter, group, count }))
            }
            Self::ExplainRoute { exchange, routing_key, headers, mut properties } => {
                session.announce(format!("Explaining key '{routing_key}' at {} ...", describe_exchange(&exchange)));
                for (name, value) in headers {
                    properties.entry("headers").or_insert_with(|| json!({}))[name] = value;
                }
                let path = exchange_path(session, &exchange)? + "/explain";
                explanation(api.post(&path, &RouteSpec { routing_key, properties })?)
            }
            Self::ListScheduled { exchange, columns, window } => {
                session.announce(format!("Listing scheduled messages of {} ...", describe_exchange(&exchange)));
                let path = exchange_path(session, &exchange)? + "/scheduled";
                list_messages(session, &path, &window.with_filter(None), &SCHEDULED, &columns)
            }
            Self::CancelScheduled { exchange, message_id, key } => {
                let which = message_id.as_ref().or(key.as_ref()).cloned().unwrap_or_default();
                session.announce(format!("Cancelling message '{which}' of {} ...", describe_exchange(&exchange)));
                let path = match key {
                    Some(_) => exchange_path(session, &exchange)? + route!("/scheduled?report=true&key={}", which),
                    None => exchange_path(session, &exchange)? + route!("/scheduled/{}?report=true", which),
                };
                let answer = api.delete(&path).or_missing(|| not_held(format!("message '{which}'")))?;
                session.outcome(answer, |answer| {
                    let CancelledView { cancelled } = read_view(&answer)?;
                    Ok(CommandOutput::Note(format!("Cancelled {cancelled} messages")))
                })
            }
            Self::ListTransactions { exchange, columns, window } => {
                session.announce(format!("Listing transactions of {} ...", describe_exchange(&exchange)));
                let path = exchange_path(session, &exchange)? + "/transactions";
                list_messages(session, &path, &window.with_filter(None), &HALF, &columns)
            }
            Self::ResolveTransaction { exchange, id, decision } => {
                let described = describe_exchange(&exchange);
                session.announce(format!("Resolving transaction '{id}' of {described}: {decision} ..."));
                let path = exchange_path(session, &exchange)? + route!("/transactions/{}?report=true", id);
                let decision = if decision == "commit" { Decision::Commit } else { Decision::Rollback };
                let answer = api.post(&path, &ResolutionSpec { decision });
                session.outcome(answer.or_missing(|| not_held(format!("transaction '{id}'")))?, |answer| {
                    if read_view::<ResolvedView>(&answer)?.outcome == Resolution::Unroutable {
                        output::to_stderr("Warning: the message reached no queue, and is lost");
                    }
                    Ok(CommandOutput::Done)
                })
            }
        }
    }
}

impl WindowArgs {
    fn with_filter(self, filter: Option<String>) -> MessageWindow {
        MessageWindow {
            filter,
            offset: self.offset,
            count: self.count,
            truncate: self.truncate,
            ..MessageWindow::default()
        }
    }
}

fn describe(session: &CtlSession, kind: ResourceKind, name: &str) -> String {
    format!("{kind} '{name}' in vhost '{}'", session.vhost())
}

pub(super) fn queue_path(session: &CtlSession, name: &str) -> Result<String> {
    existing_path(session, ResourceKind::Queue, name)
}

fn exchange_path(session: &CtlSession, name: &str) -> Result<String> {
    existing_path(session, ResourceKind::Exchange, if name.is_empty() { "amq.default" } else { name })
}

/// Checks that the queue or exchange exists, because a later "not found" would not say what is missing.
fn existing_path(session: &CtlSession, kind: ResourceKind, name: &str) -> Result<String> {
    let path = format!("{kind}s/{}", route!("{}/{}", session.vhost(), name));
    let missing = || CtlExit::BadData.because(format!("no {}", describe(session, kind, name)));
    session.api.get_json(&format!("{path}?columns=name")).or_missing(missing)?;
    Ok(path)
}

fn list_messages(
    session: &CtlSession,
    path: &str,
    window: &MessageWindow,
    column_set: &ColumnSet,
    names: &[String],
) -> Result<CommandOutput> {
    let columns = column_set.choose(names)?;
    let messages = session.api.rows(&format!("{path}?{}", query_string(window)))?;
    if names.is_empty() && session.options.formatter == Format::Json {
        return Ok(CommandOutput::Document { lines: Vec::new(), json: messages.into() });
    }
    Ok(CommandOutput::Table(TextTable::new(&columns, messages)))
}

fn query_string(window: &MessageWindow) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in fields(&json!(window)) {
        if !value.is_null() {
            query.append_pair(name, &text(value));
        }
    }
    query.finish()
}

fn list_dead_letters(session: &CtlSession, path: &str, names: &[String]) -> Result<CommandOutput> {
    let columns = DEATH_GROUPS.choose(names)?;
    let json = session.api.get_json(path)?;
    if names.is_empty() && session.options.formatter == Format::Json {
        return Ok(CommandOutput::Document { lines: Vec::new(), json });
    }
    let DeadLettersView { groups, other_dead_letters, .. } = read_view(&json)?;
    if other_dead_letters > 0 {
        output::to_stderr(&format!("Note: {other_dead_letters} more dead letters are in smaller groups"));
    }
    Ok(CommandOutput::Table(TextTable::new(&columns, groups.iter().map(|group| json!(group)).collect())))
}

/// Starts a move or a redrive, and prints its progress until it ends.
fn run_move(session: &CtlSession, path: &str, body: &Json) -> Result<CommandOutput> {
    if session.options.dry_run {
        return session.done(session.api.post(path, body)?);
    }
    let mut progress = ProgressPrinter::new(session);
    let mut last = MoveView::default();
    session.api.post_for_lines(&format!("{path}?progress=true"), body, &mut |line| {
        last = read_view(line)?;
        if last.done != Some(true) {
            progress.print(|| format!("{} so far ...", last.moved));
        }
        Ok(())
    })?;
    let moved = last.moved;
    let left = last.left.iter().map(|left| format!("Left {}", left.text));
    if let Some(failure) = &last.failure {
        let lines: Vec<_> = [failure.reason.clone()].into_iter().chain(left).collect();
        return Err(CtlExit::Unavailable.because(lines.join("\n")));
    }
    if last.done != Some(true) {
        return Err(CtlExit::Unavailable.because(format!("the move broke off after {moved} messages")));
    }
    let lines = [format!("Moved {moved} messages")].into_iter().chain(left).collect();
    Ok(CommandOutput::Document { lines, json: json!(MoveView { done: None, ..last }) })
}

fn explanation(json: Json) -> Result<CommandOutput> {
    let RouteView { queues, steps, internal, outcome } = read_view(&json)?;
    let mut lines: Vec<_> = steps.iter().map(step_line).collect();
    for queue in outcome.queues.iter().filter(|queue| !queue.outcome.is_kept()) {
        let reason = match queue.outcome {
            Reception::Duplicate => "it drops the message as a duplicate",
            Reception::Expired => "the message expires at once",
            Reception::OverLimit => "the message is over its limit",
            _ => "it is full, and refuses the message",
        };
        lines.push(format!("no  queue '{}': {reason}", queue.name));
    }
    lines.extend(outcome.ignored_headers.iter().map(|header| format!("{} is ignored: {}", header.name, header.reason)));
    if internal {
        lines.push("A publish is refused, because the exchange is internal".into());
    } else if queues.is_empty() {
        lines.push("Routed to no queue".into());
    } else {
        lines.push(format!("Routed to [{}]", queues.join(", ")));
    }
    Ok(CommandOutput::Document { lines, json })
}

fn step_line(step: &StepView) -> String {
    let verdict = if step.matched { "yes" } else { "no " };
    let destination = match (step.destination_type, &step.destination) {
        (Some(kind), Some(name)) => format!(" -> {kind} '{name}'"),
        _ => String::new(),
    };
    format!("{verdict} '{}'{destination}: {}", step.exchange, step.reason)
}
