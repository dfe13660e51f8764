//! What a move or a redrive would do, if no consumer made room meanwhile. Nothing changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::forecast::{ReadAllowance, goes_on};
use super::hosted::HostedQueue;
use super::moves::{MoveReport, MoveSelection, MoveTarget};
use crate::queue::{Browsed, Queue, dead_letter};
use crate::vhost::{Result, Vhost};

#[derive(Default)]
pub struct MoveForecast {
    pub report: MoveReport,
    /// How many messages each queue would get.
    pub targets: BTreeMap<Arc<str>, u64>,
    /// How many of the selected messages would stay because a target is full.
    pub without_room: u64,
    /// The selection goes on past what was read.
    pub is_cut_short: bool,
}

/// What a queue's length limits still let in.
struct Room {
    queue: Arc<HostedQueue>,
    count: u64,
    bytes: u64,
}

impl Room {
    fn of(queue: Arc<HostedQueue>) -> Self {
        let room = queue.inspect(Queue::room);
        Self { queue, count: room.count, bytes: room.bytes }
    }

    fn take(&mut self, bytes: u64) -> bool {
        let fits = self.count > 0 && bytes <= self.bytes;
        if fits {
            self.count -= 1;
            self.bytes -= bytes;
        }
        fits
    }
}

impl MoveForecast {
    fn offer(&mut self, room: &mut Room, bytes: u64) {
        if self.report.full_queue.is_none() && room.take(bytes) {
            self.report.moved += 1;
            *self.targets.entry(room.queue.name.clone()).or_default() += 1;
        } else {
            self.report.full_queue.get_or_insert_with(|| room.queue.name.clone());
            self.without_room += 1;
        }
    }

    /// For a move of the first `count` messages that all fit by their size.
    fn by_count(room: &Room, count: u64) -> Self {
        let moved = count.min(room.count);
        let name = room.queue.name.clone();
        Self {
            report: MoveReport { moved, full_queue: (moved < count).then(|| name.clone()), ..MoveReport::default() },
            targets: [(name, moved)].into(),
            without_room: count - moved,
            is_cut_short: false,
        }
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
                if forecast.report.moved + forecast.without_room == selection.limit {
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
