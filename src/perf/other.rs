//! The producers and consumers of a run over AMQP 1.0, MQTT or STOMP.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout, timeout_at};

use super::client::ReceivedMessage;
use super::envelope::{BATCH_BYTES, Nanos, Stamp, now};
use super::minimal::{ClientNews, ClientPlan, ClientPurpose, MinimalClient, OtherProtocol};
use super::options::{Ack, LoadOptions};
use super::tally::{DeliveryOrigin, LoadTally};

pub struct OtherClient {
    client: MinimalClient<TcpStream>,
    number: usize,
}

impl OtherClient {
    /// It sends nothing until it is used.
    pub async fn connect(
        options: &LoadOptions,
        protocol: OtherProtocol,
        role: ClientPurpose,
        number: usize,
    ) -> Result<Self> {
        let name = match role {
            ClientPurpose::Idle => "idle",
            ClientPurpose::Sender => "producer",
            ClientPurpose::Receiver => "consumer",
        };
        Self::connect_as(options, protocol, role, name, number).await
    }

    /// An MQTT client that has a consumer's id, and keeps no session.
    pub async fn in_place_of_consumer(options: &LoadOptions, number: usize) -> Result<Self> {
        Self::connect_as(options, OtherProtocol::Mqtt, ClientPurpose::Idle, "consumer", number).await
    }

    async fn connect_as(
        options: &LoadOptions,
        protocol: OtherProtocol,
        role: ClientPurpose,
        name: &str,
        number: usize,
    ) -> Result<Self> {
        let (qos, place) = match role {
            ClientPurpose::Receiver => (options.ack != Ack::Auto, usize::from(options.producers) + number),
            ClientPurpose::Idle | ClientPurpose::Sender => (options.confirm.is_some(), number),
        };
        let address = options.other_address(place);
        let [user, password, vhost] =
            [&address.user, &address.password, &address.vhost].map(|part| String::from_utf8_lossy(part).into_owned());
        let plan = ClientPlan {
            protocol,
            user,
            password,
            vhost,
            name: format!("{}-{name}-{number}", options.name),
            destination: String::from_utf8(options.queue_names()?.render(number as u64))?,
            role,
            qos: qos.into(),
            is_persistent: options.persistent,
            prefetch: options.prefetch,
        };
        let socket = timeout(options.timeout, TcpStream::connect(address.to_string())).await?;
        let socket = socket.with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        Ok(Self { client: MinimalClient::new(socket, plan), number })
    }

    async fn wait_for(&mut self, options: &LoadOptions, is_done: fn(&MinimalClient<TcpStream>) -> bool) -> Result<()> {
        let wait = async {
            while !is_done(&self.client) {
                self.client.exchange(&mut |_| {}).await?;
            }
            Ok(())
        };
        let limit = options.timeout;
        timeout(limit, wait).await.map_err(|_| anyhow!("the broker has not answered in {limit:?}"))?
    }

    pub async fn log_in(mut self, options: &LoadOptions) -> Result<Self> {
        self.wait_for(options, |client| client.is_ready).await.map(|()| self)
    }

    pub async fn close(mut self, options: &LoadOptions) -> Result<()> {
        self.client.close();
        self.wait_for(options, |client| client.is_closed).await
    }

    pub async fn stay_idle(mut self) -> Result<()> {
        loop {
            self.client.exchange(&mut |_| {}).await?;
        }
    }

    /// Returns when the broker has taken this producer's share of the messages.
    pub async fn produce(
        mut self,
        options: Rc<LoadOptions>,
        tally: Rc<RefCell<LoadTally>>,
        start: Instant,
    ) -> Result<()> {
        let (producer, producers) = (self.number as u16, u64::from(options.producers));
        let share = options.messages.map_or(u64::MAX, |all| all.saturating_sub(producer.into()).div_ceil(producers));
        let rate = options.rate.map(|rate| rate.get() as f64 / producers as f64);
        let mut body = vec![0; options.size.0 as usize];
        let batch = BATCH_BYTES.div_ceil(body.len() + 64) as u64;
        let mut sent = 0;
        let mut unconfirmed = VecDeque::new();
        while sent < share && options.time.is_none_or(|time| start.elapsed() < time) {
            let due =
                rate.map_or(u64::MAX, |rate| (start.elapsed().as_secs_f64() * rate) as u64 + 1).saturating_sub(sent);
            let room = options.confirm.map_or(u64::MAX, |window| window.get() - unconfirmed.len() as u64);
            let count = if self.client.has_output() { 0 } else { self.client.room(body.len()).min(room).min(batch) };
            let count = count.min(due).min(share - sent);
            let time = now();
            for sequence in sent..sent + count {
                let stamp = Stamp { producer, number: sequence * producers + u64::from(producer), time };
                body[..Stamp::SIZE].copy_from_slice(&stamp.to_bytes());
                self.client.send(&body);
            }
            unconfirmed.extend(std::iter::repeat_n(time, if options.confirm.is_some() { count as usize } else { 0 }));
            sent += count;
            tally.borrow_mut().counts.published += count;
            let answers = self.take_answers(&mut unconfirmed, &tally);
            match rate.filter(|_| due == 0) {
                Some(rate) => {
                    timeout_at(start + Duration::from_secs_f64(sent as f64 / rate), answers).await.unwrap_or(Ok(()))?
                }
                None => answers.await?,
            }
            // A socket that always has room would otherwise keep the consumers from running.
            yield_now().await;
        }
        while !unconfirmed.is_empty() {
            self.take_answers(&mut unconfirmed, &tally).await?;
        }
        self.close(&options).await?;
        tally.borrow_mut().published_at = now();
        Ok(())
    }

    async fn take_answers(&mut self, unconfirmed: &mut VecDeque<Nanos>, tally: &RefCell<LoadTally>) -> Result<()> {
        let mut time = None;
        let mut take = |news: ClientNews<'_>| {
            let ClientNews::Answered { count, is_accepted } = news else { return };
            let tally = &mut *tally.borrow_mut();
            *if is_accepted { &mut tally.counts.confirmed } else { &mut tally.counts.nacked } += count;
            for sent_at in unconfirmed.drain(..unconfirmed.len().min(count as usize)) {
                tally.confirm_latency.record(sent_at, *time.get_or_insert_with(now));
            }
        };
        self.client.exchange(&mut take).await
    }

    /// Adds to `subscribed` once the broker has accepted the subscription, and returns once `stop` changes.
    pub async fn consume(
        mut self,
        options: Rc<LoadOptions>,
        tally: Rc<RefCell<LoadTally>>,
        subscribed: watch::Sender<u64>,
        mut stop: watch::Receiver<()>,
    ) -> Result<()> {
        let number = self.number as u64;
        let origin = DeliveryOrigin { copy: if options.copies() > 1 { number } else { 0 }, order: number };
        let receive = async {
            loop {
                let (was_ready, mut time) = (self.client.is_ready, None);
                let mut take = |news: ClientNews<'_>| {
                    let ClientNews::Delivery { body, redelivered } = news else { return };
                    let (size, stamp) = (body.len() as u64, Stamp::read(body));
                    let delivery = ReceivedMessage { redelivered, size, stamp, ..ReceivedMessage::default() };
                    tally.borrow_mut().check(&options, &delivery, origin, *time.get_or_insert_with(now));
                };
                if let Err(error) = self.client.exchange(&mut take).await {
                    return error;
                }
                self.client.acknowledge();
                if self.client.is_ready && !was_ready {
                    subscribed.send_modify(|count| *count += 1);
                }
            }
        };
        tokio::select! {
            biased;
            _ = stop.changed() => {}
            error = receive => return Err(error),
        }
        self.close(&options).await
    }
}
