//! The simulated system itself. Each test runs on a thread of its own, which becomes part of a simulation.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Crash, Host, Preemption, SimulatedDisk, World};
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::fs::{self, BlockFile};
use crate::sys::net::{TcpStream, bind};
use crate::sys::sync::Mutex;
use crate::sys::thread::{self, Thread};

fn simulate<T: Send + 'static>(seed: u64, test: impl FnOnce(Arc<Host>) -> T + Send + 'static) -> T {
    let preemption = Preemption { one_in: 2, longest_pause: Duration::from_millis(1) };
    std::thread::spawn(move || test(World::enter(seed, preemption, [10, 0, 0, 1].into()))).join().unwrap()
}

/// Runs `work` on a thread of `host`, and waits for it.
fn on_host<T: Send + 'static>(host: &Arc<Host>, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (id, handle) = host.spawn("test", work).unwrap();
    host.scheduler().join(id);
    handle.join().unwrap()
}

fn order_of_racing_threads(seed: u64) -> Vec<u8> {
    simulate(seed, |_| {
        let order = Arc::new(Mutex::new(Vec::new()));
        let race = |number| {
            let order = order.clone();
            Thread::spawn("racer", move || (0..20).for_each(|_| order.lock().push(number))).unwrap()
        };
        for thread in [1, 2, 3].map(race) {
            thread.join().unwrap();
        }
        order.lock().clone()
    })
}

#[test]
fn the_seed_decides_how_threads_interleave() {
    assert_eq!(order_of_racing_threads(1), order_of_racing_threads(1));
    assert_ne!(order_of_racing_threads(1), order_of_racing_threads(2));
}

#[test]
fn a_long_sleep_takes_no_real_time() {
    let slept = simulate(1, |_| {
        let start = Instant::now();
        thread::sleep(Duration::from_hours(1000));
        start.elapsed()
    });
    assert_eq!(slept.as_secs(), 1000 * 3600);
}

/// What is left of a file that has a synced block of ones, and then a block of twos that is not synced.
fn contents_after(seed: u64, crash: Crash) -> Vec<u8> {
    simulate(seed, move |main| {
        let root = tempfile::tempdir().unwrap();
        let disk = SimulatedDisk::new(main.world.clone(), root.path().into());
        let host = Host::new(main.world.clone(), [10, 0, 0, 2].into(), Some(disk.clone()));
        let directory = disk.directory();
        on_host(&host, move || {
            fs::create_directory(&directory).unwrap();
            let file = BlockFile::create(&directory.join("file")).unwrap();
            file.write_all_at(&[1; 4096], 0).unwrap();
            file.sync_data().unwrap();
            file.write_all_at(&[2; 4096], 4096).unwrap();
        });
        host.crash(crash);
        disk.recover_from(crash).unwrap();
        fs::read(disk.directory().join("file")).unwrap()
    })
}

#[test]
fn a_power_cut_tears_only_what_was_not_synced_and_a_kill_keeps_it_all() {
    let written = [[1; 4096], [2; 4096]].concat();
    assert_eq!(contents_after(1, Crash::ProcessKilled), written);
    let after_cuts: Vec<_> = (0..30).map(|seed| contents_after(seed, Crash::PowerLost)).collect();
    assert!(after_cuts.iter().all(|contents| contents.starts_with(&[1; 4096])));
    assert!(after_cuts.iter().any(|contents| contents.contains(&2) && contents.contains(&0)));
}

#[test]
fn bytes_wait_while_a_link_is_cut_and_a_killed_peer_resets_the_connection() {
    simulate(1, |main| {
        let server = Host::new(main.world.clone(), [10, 0, 0, 2].into(), None);
        let runtime = server.clone();
        let echo = async {
            let (stream, _) = bind(([0, 0, 0, 0], 7).into()).unwrap().accept().await.unwrap();
            let (mut reader, mut writer) = tokio::io::split(stream);
            tokio::io::copy(&mut reader, &mut writer).await.ok();
        };
        server.spawn("echo", move || runtime.run_runtime(echo)).unwrap();
        let client = main.clone();
        let call = async move {
            sleep(Duration::from_secs(1)).await;
            let mut stream = TcpStream::connect("10.0.0.2:7").await.unwrap();
            client.world.network.cut(client.address, server.address);
            stream.write_u8(17).await.unwrap();
            assert!(timeout(Duration::from_secs(60), stream.read_u8()).await.is_err());
            client.world.network.heal();
            assert_eq!(stream.read_u8().await.unwrap(), 17);
            server.crash(Crash::ProcessKilled);
            assert_eq!(stream.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
        };
        main.run_runtime(call).unwrap();
    });
}
