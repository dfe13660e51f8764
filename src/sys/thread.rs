//! Threads. Those of a node are started with [`super::failure::Failure::spawn_thread`], which reports their panics.

use std::io;
use std::time::Duration;

pub use std::thread::{Result, panicking, yield_now};

pub struct Thread<T> {
    handle: std::thread::JoinHandle<T>,
    #[cfg(feature = "simulator")]
    simulated: Option<super::simulated::ThreadId>,
}

impl<T: Send + 'static> Thread<T> {
    pub fn spawn(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        if_simulated!(host => host.spawn(name, work).map(|(id, handle)| Self { handle, simulated: Some(id) }));
        Ok(Self {
            handle: std::thread::Builder::new().name(name.into()).spawn(work)?,
            #[cfg(feature = "simulator")]
            simulated: None,
        })
    }

    pub fn is_current(&self) -> bool {
        self.handle.thread().id() == std::thread::current().id()
    }

    pub fn join(self) -> Result<T> {
        #[cfg(feature = "simulator")]
        if let Some((host, thread)) = super::simulated::Host::current().zip(self.simulated) {
            host.scheduler().join(thread);
        }
        self.handle.join()
    }
}

pub fn sleep(span: Duration) {
    if_simulated!(host => host.scheduler().sleep(span));
    std::thread::sleep(span);
}
