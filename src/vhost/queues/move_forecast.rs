//! What a move or a redrive would do, if no consumer made room meanwhile. Nothing changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::forecast::{ReadAllowance, goes_on};
use super::hosted::HostedQueue;
use super::moves::{MoveObstacle, MoveReport, MoveSelection, MoveTarget};
use crate::queue::{Browsed, Queue, dead_letter};
use crate::vhost::{Result, Vhost};

#[derive(Default)]
pub struct MoveForecast {
    pub report: MoveReport,
    /// How many messages each queue would get.
    pub targets: BTreeMap<Arc<str>, u64>,
    /// How many of the selected messages would stay because their target takes no more.
    pub without_room: u64,
    /// The selection goes on past what was read.
    pub is_cut_short: bool,
}

/// What a queue's length limits still let in.
struct Room {
    queue: Arc<HostedQueue>,
    count: u64,
    bytes: u64,
    /// What stops the first message that does not fit.
    obstacle: MoveObstacle,
}

impl Room {
    fn of(queue: Arc<HostedQueue>) -> Self {
        let (room, expires) = queue.inspect(|queue| (queue.room(), queue.expires_arrivals(queue.settings())));
        let (count, obstacle) = if expires { (0, MoveObstacle::Expiry) } else { (room.count, MoveObstacle::Full) };
        Self { queue, count, bytes: room.bytes, obstacle }
    }
}

impl MoveForecast {
    fn offer(&mut self, room: &mut Room, bytes: u64) {
        if room.count > 0 && bytes <= room.bytes {
            room.count -= 1;
            room.bytes -= bytes;
            self.add_moved(room, 1);
        } else {
            // No smaller message overtakes this one.
            room.count = 0;
            self.add_blocked(room, 1);
        }
    }

    fn add_moved(&mut self, room: &Room, count: u64) {
        self.report.moved += count;
        *self.targets.entry(room.queue.name.clone()).or_default() += count;
    }

    fn add_blocked(&mut self, room: &Room, count: u64) {
        self.report.left.blocked.entry(room.queue.name.clone()).or_insert((room.obstacle, 0)).1 += count;
        self.without_room += count;
    }

    /// For a move of the first `count` messages that all fit by their size.
    fn by_count(room: &Room, count: u64) -> Self {
        let mut forecast = Self::default();
        forecast.add_moved(room, count.min(room.count));
        if count > room.count {
            forecast.add_blocked(room, count - room.count);
        }
        forecast
    }
}

impl Vhost {
    pub async fn forecast_move(
        &self,
        source: &Arc<HostedQueue>,
        target: MoveTarget<'_>,
        selection: &MoveSelection,
    ) -> Result<MoveForecast> {
        self.check_movable(source)?;
        let ready = source.inspect(|queue| queue.ready);
        let mut rooms = BTreeMap::new();
        if let MoveTarget::Queue(queue) = &target {
            let room = Room::of(queue.clone());
            if selection.takes_every_message() && ready.bytes <= room.bytes {
                return Ok(MoveForecast::by_count(&room, ready.count.min(selection.limit)));
            }
            rooms.insert(queue.name.to_string(), room);
        }
        let mut forecast = MoveForecast::default();
        let mut allowance = ReadAllowance::default();
        let mut browse = source.inspect(Queue::start_browsing);
        while !browse.is_done() && !allowance.is_spent() {
            // The targets are looked up afterwards, since that cannot be done under the source's lock.
            let mut read = Vec::new();
            let mut choose = |next: Browsed| {
                if selection.is_in_group(&next.message) {
                    let name = match &target {
                        MoveTarget::Queue(queue) => Some(&*queue.name),
                        MoveTarget::LastDeath(_) => dead_letter::last_queue(&next.message),
                    };
                    read.push((name.map(String::from), next.message.body().len() as u64));
                }
                goes_on(allowance.read(&next.message))
            };
            self.look_through_slice(source, &mut browse, selection.filter.as_ref(), &mut choose).await?;
            for (name, bytes) in read {
                // A redrive goes on past the messages that it leaves.
                let stopped = if matches!(target, MoveTarget::Queue(_)) { forecast.without_room } else { 0 };
                if forecast.report.moved + stopped == selection.limit {
                    return Ok(forecast);
                }
                let Some(name) = name else {
                    forecast.report.left.never_died += 1;
                    continue;
                };
                if let (false, MoveTarget::LastDeath(check)) = (rooms.contains_key(&name), &target)
                    && let Ok(queue) = self.queue(&name)
                {
                    check(&queue)?;
                    rooms.insert(name.clone(), Room::of(queue));
                }
                match rooms.get_mut(&name) {
                    Some(room) => forecast.offer(room, bytes),
                    None => forecast.report.left.add_orphans(&name, 1),
                }
            }
        }
        forecast.is_cut_short = allowance.is_spent();
        Ok(forecast)
    }
}
