//! The command line, and what follows from it.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use humantime::parse_duration;

use super::address::BrokerUrl;
use super::envelope::Stamp;
use super::minimal::OtherProtocol;
use super::template::Template;
use crate::message::{FieldTable, Property, Value};

/// A load generator for any broker of AMQP 0-9-1, AMQP 1.0, MQTT 5 or STOMP 1.2.
///
/// Progress goes to standard error, and the result, as JSON, to standard output. In keys and in the values of
/// headers and arguments, an n in braces is the number of the message, binding, queue or consumer, and {n%K} is its
/// remainder by K.
#[derive(clap::Parser)]
#[command(name = "leveret-perf", version)]
pub struct LoadOptions {
    /// The broker; repeat it to spread the connections over a cluster
    #[arg(long, default_value = "amqp://localhost")]
    url: Vec<String>,
    #[arg(skip)]
    addresses: Vec<BrokerUrl>,
    /// The authorities that an amqps:// broker's certificate has to come from [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Publish and consume through this amqp10://, mqtt:// or stomp:// URL; --url then only declares the queues
    #[arg(long, value_name = "URL")]
    #[arg(conflicts_with_all = [
        "routing_key", "header", "delay", "groups", "request_reply", "unacked", "consumer_arg", "exchange_type",
        "exchange_arg", "bindings", "binding_key", "binding_arg", "queues", "property", "redeclare",
    ])]
    via: Vec<String>,
    #[arg(skip)]
    other_addresses: Vec<BrokerUrl>,
    /// How long to publish [default: 10s, unless --messages is given]
    #[arg(long, value_parser = parse_duration)]
    pub time: Option<Duration>,
    /// How many messages to publish in all, or, with no producers, to receive
    #[arg(long)]
    pub messages: Option<u64>,
    /// Give up when the broker has done nothing for this long
    #[arg(long, value_parser = parse_duration, default_value = "30s")]
    pub timeout: Duration,
    /// Do not count missing messages as lost, as when a filter or a limit drops some
    #[arg(long)]
    pub allow_loss: bool,
    /// Acknowledge messages of another size without counting them, as when another run shares the queue
    #[arg(long)]
    pub ignore_others: bool,
    /// Open this many more connections, with a channel each, that do nothing
    #[arg(long, default_value_t = 0)]
    pub idle_connections: usize,
    /// After the result, keep the queues and idle connections until standard input ends
    #[arg(long)]
    pub hold: bool,
    /// Print no progress
    #[arg(long)]
    pub quiet: bool,

    /// Connections that publish
    #[arg(long, default_value_t = 1, help_heading = "Publishing")]
    pub producers: u16,
    /// The size of a body, from 16 to 512MiB
    #[arg(long, default_value = "16", help_heading = "Publishing")]
    pub size: ByteSize,
    /// Messages a second, from all producers together [default: as many as the broker takes]
    #[arg(long, help_heading = "Publishing")]
    pub rate: Option<NonZeroU64>,
    /// Publish with delivery mode 2
    #[arg(long, help_heading = "Publishing")]
    pub persistent: bool,
    /// Use publisher confirms, with up to this many unconfirmed for each producer
    #[arg(long, value_name = "WINDOW", help_heading = "Publishing")]
    pub confirm: Option<NonZeroU64>,
    /// [default: each queue, or each binding, in turn]
    #[arg(long, value_name = "KEY", help_heading = "Publishing")]
    routing_key: Option<Template>,
    /// A header of each message
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Publishing")]
    pub header: Vec<TableArgument>,
    /// A text property of each message, such as message_id=7f3a
    #[arg(long, value_name = "NAME=TEXT", help_heading = "Publishing")]
    pub property: Vec<TextProperty>,
    /// Declare the exchange, the queues and the bindings again before each publish
    #[arg(long, conflicts_with_all = ["confirm", "request_reply"], help_heading = "Publishing")]
    pub redeclare: bool,
    /// Schedule each message this far ahead; latency is then lateness
    #[arg(long, value_parser = parse_duration, help_heading = "Publishing")]
    pub delay: Option<Duration>,
    /// Spread the messages over this many message groups, and check order within each
    #[arg(long, help_heading = "Publishing")]
    pub groups: Option<NonZeroU64>,
    /// Each producer waits for a consumer's reply to each message; latency is then the round trip
    #[arg(long, conflicts_with = "delay", help_heading = "Publishing")]
    pub request_reply: bool,

    /// Connections that consume; the queues are shared out among them
    #[arg(long, default_value_t = 1, help_heading = "Consuming")]
    pub consumers: usize,
    /// How deliveries are acknowledged
    #[arg(long, value_enum, default_value = "auto", help_heading = "Consuming")]
    pub ack: Ack,
    /// The most unacknowledged deliveries from each queue to each consumer; 0 is no limit
    #[arg(long, default_value_t = 0, help_heading = "Consuming")]
    pub prefetch: u16,
    /// Each consumer leaves this many deliveries unacknowledged until the end
    #[arg(long, default_value_t = 0, help_heading = "Consuming")]
    pub unacked: usize,
    /// An argument of basic.consume
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Consuming")]
    pub consumer_arg: Vec<TableArgument>,

    /// The name of the exchange, and the start of the queues' names [default: a new one]
    #[arg(long, default_value_t = format!("perf-{:08x}", fastrand::u32(..)), hide_default_value = true)]
    #[arg(help_heading = "Topology")]
    pub name: String,
    /// Leave the queues and the exchange for a later run with the same --name
    #[arg(long, requires = "name", help_heading = "Topology")]
    pub keep: bool,
    /// Durable queues, declared one by one
    #[arg(long, default_value = "1", help_heading = "Topology")]
    queues: NonZeroU64,
    /// An argument of queue.declare, such as x-queue-type=quorum
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Topology")]
    pub queue_arg: Vec<TableArgument>,
    /// Publish through an exchange of this type [default: the default exchange, or direct if one is needed]
    #[arg(long, value_name = "TYPE", help_heading = "Topology")]
    pub exchange_type: Option<String>,
    /// An argument of exchange.declare
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Topology")]
    pub exchange_arg: Vec<TableArgument>,
    /// Bindings in all, shared out among the queues [default: one for each queue]
    #[arg(long, help_heading = "Topology")]
    bindings: Option<NonZeroU64>,
    /// [default: the binding's number]
    #[arg(long, value_name = "KEY", help_heading = "Topology")]
    binding_key: Option<Template>,
    /// An argument of queue.bind
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Topology")]
    pub binding_arg: Vec<TableArgument>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Ack {
    /// The broker expects none
    Auto,
    /// One basic.ack for each message, in order
    Each,
    /// One basic.ack for each message, picked at random from the --unacked
    Random,
    /// One basic.ack for all the messages of a read
    Multiple,
}

#[derive(Clone)]
pub struct TextProperty {
    pub property: Property,
    pub text: String,
}

impl FromStr for TextProperty {
    type Err = anyhow::Error;

    fn from_str(source: &str) -> Result<Self> {
        use Property::*;
        let (name, text) = source.split_once('=').context("expected NAME=TEXT")?;
        let choices = Property::ALL.into_iter().filter(|(property, _)| {
            matches!(property, ContentType | ContentEncoding | CorrelationId | Expiration | MessageId | Type | AppId)
        });
        let names = || choices.clone().map(|(_, name)| name).collect::<Vec<_>>().join(", ");
        let found = choices.clone().find(|(_, known)| known.eq_ignore_ascii_case(name));
        let (property, _) = found.with_context(|| format!("the name must be one of {}", names()))?;
        ensure!(text.len() <= 255, "a property holds at most 255 bytes");
        Ok(Self { property, text: text.into() })
    }
}

/// A field of a table. Its value is a boolean or an integer if it is written as one, and otherwise text.
#[derive(Clone)]
pub struct TableArgument {
    pub name: String,
    typed: Option<Value<'static>>,
    pub text: Template,
}

impl FromStr for TableArgument {
    type Err = anyhow::Error;

    fn from_str(source: &str) -> Result<Self> {
        let (name, value) = source.split_once('=').context("expected NAME=VALUE")?;
        let typed = value.parse().map(Value::Bool).or_else(|_| value.parse().map(Value::I64)).ok();
        Ok(Self { name: name.into(), typed, text: value.parse()? })
    }
}

impl TableArgument {
    pub fn push_to(&self, table: &mut FieldTable, number: u64) {
        table.push(&self.name, self.typed.unwrap_or(Value::Text(&self.text.render(number))));
    }

    pub fn table(arguments: &[Self], number: u64) -> FieldTable {
        let mut table = FieldTable::new();
        for argument in arguments {
            argument.push_to(&mut table, number);
        }
        table
    }
}

impl LoadOptions {
    /// Refuses flags that contradict each other, and fills in what others imply.
    pub fn completed(mut self) -> Result<Self> {
        self.addresses = self.url.iter().map(|url| BrokerUrl::parse(url)).collect::<Result<_>>()?;
        self.other_addresses = self.via.iter().map(|url| BrokerUrl::parse(url)).collect::<Result<_>>()?;
        ensure!(
            self.addresses.iter().all(|url| url.protocol.is_none()),
            "--url must begin with amqp:// or amqps://; try --via"
        );
        let is_of_one_kind =
            self.other_addresses.iter().all(|url| url.protocol.is_some() && url.protocol == self.protocol());
        ensure!(is_of_one_kind, "each --via must begin with the same one of amqp10://, mqtt:// and stomp://");
        ensure!((Stamp::SIZE as u64..=512 << 20).contains(&self.size.0), "--size must be from 16 to 512MiB");
        ensure!(
            (1..=200).contains(&self.name.len()) && !self.name.contains('{'),
            "--name must be 1 to 200 plain bytes"
        );
        ensure!(!self.request_reply || self.consumers > 0, "--request-reply needs a consumer");
        ensure!(
            self.prefetch == 0 || self.ack != Ack::Auto,
            "--prefetch has no effect with --ack auto; try --ack each"
        );
        ensure!(self.unacked == 0 || self.ack != Ack::Auto, "--unacked has no effect with --ack auto; try --ack each");
        ensure!(self.unacked > 0 || self.ack != Ack::Random, "--ack random needs --unacked");
        ensure!(self.prefetch == 0 || usize::from(self.prefetch) > self.unacked, "--prefetch must exceed --unacked");

        if self.messages.is_none() {
            self.time.get_or_insert(Duration::from_secs(10));
        }
        if let Some(groups) = self.groups {
            ensure!(self.ack != Ack::Auto, "--groups needs acknowledgements to keep order; try --ack each");
            self.queue_arg.push("x-message-groups=true".parse()?);
            self.header.push(format!("x-group-id={{n%{groups}}}").parse()?);
        }
        if self.delay.is_some() {
            self.exchange_arg.push("x-delayed-exchange=true".parse()?);
        }
        let describes_bindings = self.bindings.is_some() || self.binding_key.is_some() || !self.binding_arg.is_empty();
        if describes_bindings || !self.exchange_arg.is_empty() {
            self.exchange_type.get_or_insert("direct".into());
        }
        for key in [self.routing_key()?, self.binding_key()?] {
            ensure!(key.render(0).len() <= 255, "a routing or binding key holds at most 255 bytes");
        }
        Ok(self)
    }

    /// The broker for the connection with this number.
    pub fn address(&self, connection: usize) -> &BrokerUrl {
        &self.addresses[connection % self.addresses.len()]
    }

    /// The protocol of the producers and consumers, unless that is AMQP 0-9-1.
    pub fn protocol(&self) -> Option<OtherProtocol> {
        self.other_addresses.first()?.protocol
    }

    pub fn other_address(&self, connection: usize) -> &BrokerUrl {
        &self.other_addresses[connection % self.other_addresses.len()]
    }

    /// MQTT has topics, and each of its consumers gets every message.
    pub fn has_queues(&self) -> bool {
        self.protocol() != Some(OtherProtocol::Mqtt)
    }

    pub fn queues(&self) -> u64 {
        self.queues.get()
    }

    pub fn bindings(&self) -> u64 {
        self.exchange_type.as_ref().map_or(0, |_| self.bindings.unwrap_or(self.queues).get())
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> u64 {
        if !self.has_queues() {
            return self.consumers as u64;
        }
        if self.exchange_type.as_deref() == Some("fanout") { self.queues().min(self.bindings()) } else { 1 }
    }

    pub fn exchange(&self) -> &[u8] {
        if self.exchange_type.is_some() { self.name.as_bytes() } else { b"" }
    }

    pub fn queue_names(&self) -> Result<Template> {
        format!("{}-{{n%{}}}", self.name, self.queues).parse()
    }

    pub fn reply_queue(&self, producer: u16) -> String {
        format!("{}-reply-{producer}", self.name)
    }

    fn binding_numbers(&self) -> Result<Template> {
        format!("{{n%{}}}", self.bindings().max(1)).parse()
    }

    pub fn binding_key(&self) -> Result<Template> {
        self.binding_key.clone().map_or_else(|| self.binding_numbers(), Ok)
    }

    pub fn routing_key(&self) -> Result<Template> {
        match (&self.routing_key, &self.exchange_type) {
            (Some(key), _) => Ok(key.clone()),
            (None, Some(_)) => self.binding_numbers(),
            (None, None) => self.queue_names(),
        }
    }
}
