//! Where a session keeps messages that it cannot publish yet: unfinished ones, and those of open transactions.
//!
//! All sessions share a bounded room in memory for these. What does not fit goes to a spool file, so a client
//! that never finishes cannot keep the memory alarm up, and one that is slow makes nobody wait.

use std::sync::Arc;
use std::time::Duration;

use super::{Result, SessionError};
use crate::services::Services;
use crate::store::{Extent, Spool};
use crate::sys::blocking::in_place;
use crate::sys::clock::Instant;

/// This much of each session is not counted, so that ordinary messages never depend on what other clients do.
const OWN_ROOM: usize = 256 << 10;
/// During a disk alarm, a spool that nothing has been added to for this long costs its client the connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Intake {
    services: Arc<Services>,
    in_memory: usize,
    /// The spool file, and when to check next whether it has stalled.
    spool: Option<Box<(Spool, Instant)>>,
}

impl Intake {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, in_memory: 0, spool: None }
    }

    /// Whether `bytes` more may stay in memory. If so, they count until [`Self::release`].
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> bool {
        let total = self.in_memory + bytes;
        let shared = total.saturating_sub(self.in_memory.max(OWN_ROOM));
        let memory = &self.services.memory;
        let fits = shared == 0 || total <= memory.room_for_arriving() / 2 && memory.reserve_arriving(shared);
        if fits {
            self.in_memory = total;
        }
        fits
    }

    #[inline]
    pub fn release(&mut self, bytes: usize) {
        let total = self.in_memory - bytes;
        let shared = self.in_memory.saturating_sub(total.max(OWN_ROOM));
        if shared > 0 {
            self.services.memory.release_arriving(shared);
        }
        self.in_memory = total;
    }

    pub fn allocate(&mut self, length: usize) -> Result<Extent> {
        let (spool, _) = &mut **match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Box::new((
                self.services.store.disk().spool().map_err(SessionError::Spool)?,
                Instant::now() + STALL_TIMEOUT,
            ))),
        };
        Ok(spool.allocate(length))
    }

    fn spool_of(&mut self, _: &Extent) -> &mut (Spool, Instant) {
        self.spool.as_deref_mut().expect("the spool stays while it has an extent")
    }

    pub fn write(&mut self, extent: &Extent, at: usize, bytes: &[u8]) -> Result<()> {
        let (spool, check_at) = self.spool_of(extent);
        *check_at = Instant::now() + STALL_TIMEOUT;
        in_place(|| spool.write(extent, at, bytes)).map_err(SessionError::Spool)
    }

    /// Reads an extent back, and frees it.
    pub fn take(&mut self, extent: Extent) -> Result<Vec<u8>> {
        let (spool, _) = self.spool_of(&extent);
        let bytes = in_place(|| spool.read(&extent));
        self.free(extent);
        bytes.map_err(SessionError::Spool)
    }

    pub fn free(&mut self, extent: Extent) {
        in_place(|| {
            self.spool_of(&extent).0.free(extent);
            if self.spool.as_deref().is_some_and(|(spool, _)| spool.is_empty()) {
                self.spool = None;
            }
        });
    }

    /// When to call [`Self::check_stall`].
    pub fn deadline(&self) -> Option<Instant> {
        self.spool.as_deref().map(|(_, check_at)| *check_at)
    }

    /// Fails if the spool has stalled during a disk alarm, which might otherwise never end.
    pub fn check_stall(&mut self, now: Instant) -> Result<()> {
        let Some((_, check_at)) = self.spool.as_deref_mut().filter(|(_, check_at)| *check_at <= now) else {
            return Ok(());
        };
        *check_at = now + STALL_CHECK;
        if self.services.store.has_disk_alarm() {
            return Err(SessionError::SpoolStalled);
        }
        Ok(())
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.release(self.in_memory);
    }
}
