use std::fs;
use std::path::{Path, PathBuf};

use super::*;

#[tokio::test]
async fn a_panic_reaches_the_node_through_every_level_of_spawning_and_no_other_node() {
    let failure = Failure::default();
    let other = Failure::default();
    let nested = async { spawn(async { spawn_blocking(|| panic!("number {}", 7)).await.is_err() }).await };
    let (nested, ()) = tokio::join!(failure.guard(nested), other.guard(tokio::task::yield_now()));
    assert!(nested.unwrap());
    let cause = failure.wait().await;
    assert!(cause.contains("src/sys/failure/tests.rs") && cause.ends_with("panicked: number 7"), "{cause}");
    assert!(!other.has_happened());
}

#[test]
fn the_first_cause_is_kept() {
    let failure = Failure::default();
    assert!(failure.spawn_thread("first", || panic!("one")).unwrap().join().is_err());
    failure.report("two");
    assert_eq!(failure.cause().as_deref(), Some("the thread \"first\" panicked: one"));
}

#[test]
fn a_guard_adds_little_to_the_size_of_a_task() {
    let task = std::future::ready([0_u8; 4096]);
    assert!(size_of_val(&guard(task)) < 4096 + 64);
}

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn no_part_of_a_node_starts_a_thread_or_a_task_without_a_guard() {
    // The programs, which are not embedded, and the tests.
    const EXEMPT: [&str; 6] = ["sys/", "ctl/", "perf/", "simulator/", "server/program.rs", "tests"];
    const SPAWNS: [&str; 6] =
        ["Thread::spawn", "tokio::spawn", "task::spawn", "thread::spawn", ".spawn(", ".spawn_on("];
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut unguarded = Vec::new();
    for path in sources(&root).into_iter().filter(|path| path.extension().is_some_and(|kind| kind == "rs")) {
        let name = path.strip_prefix(&root).unwrap().display().to_string();
        if EXEMPT.iter().any(|exempt| name.contains(exempt)) {
            continue;
        }
        for (number, line) in (1..).zip(fs::read_to_string(&path).unwrap().lines()) {
            if SPAWNS.iter().any(|spawn| line.contains(spawn)) && !line.contains("guard(") {
                unguarded.push(format!("{name}:{number}"));
            }
        }
    }
    assert!(unguarded.is_empty(), "these have to go through crate::sys::failure: {unguarded:?}");
}
