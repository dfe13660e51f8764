//! The rules of `docs/architecture.md`, checked against the source.

use std::collections::BTreeMap;
use std::path::Path;

/// From the top to the bottom. A module may use only those that come after it, so none can import in a circle.
const LAYERS: &[&str] = &[
    "bin",
    "simulator",
    "fuzz",
    "testing",
    "server",
    "manage::ctl",
    "manage::console",
    "manage::http",
    "manage::admin",
    "perf",
    "bridge",
    "protocol",
    "auth::backends",
    "net",
    "session",
    "auth",
    "broker",
    "vhost",
    "services",
    "audit",
    "queue",
    "exchange",
    "cluster",
    "store",
    "selector",
    "arguments",
    "config",
    "message",
    "resource",
    "pattern",
    "limits",
    "collections",
    "budget",
    "log",
    "wire",
    "time",
    "ids",
    "sys",
];

/// Ways to reach the system that the simulator could not stand in for.
const SYSTEM_ACCESS: &[&str] = &[
    "std::fs",
    "std::thread::sleep",
    "std::thread::spawn",
    "std::thread::Builder",
    "std::sync::mpsc",
    "std::sync::Mutex",
    "std::sync::RwLock",
    "std::sync::Condvar",
    "std::time::Instant",
    "std::time::SystemTime::now",
    "SystemTime::now",
    "std::collections::HashMap",
    "std::collections::HashSet",
    "std::net::TcpStream",
    "std::net::TcpListener",
    "tokio::fs",
    "tokio::time",
    "tokio::net::TcpStream",
    "tokio::net::TcpListener",
    "tokio::spawn",
    "tokio::task::spawn",
    "tokio::task::spawn_blocking",
    "parking_lot",
    "foldhash",
    "fastrand",
    "getrandom",
    "rustix",
    "libc",
    "sysinfo",
    "tempfile",
];

/// These are `sys` itself, and the programs that are not part of a node.
const MAY_REACH_THE_SYSTEM: &[&str] = &["sys", "bin", "simulator", "fuzz", "perf", "manage::ctl"];

/// What differs from one system to the next. Even the programs leave it to `sys`.
const PLATFORM_PATHS: &[&str] = &["libc", "rustix", "socket2", "sysinfo", "std::os", "tokio::signal::unix"];
const PLATFORM_CONDITIONS: &[&str] = &["target_os", "target_family", "target_vendor", "target_env"];

/// The modules that do no I/O, and what they therefore may not use.
const WITHOUT_IO: &[(&str, &[&str])] = &[
    ("protocol", &["crate::sys::net", "crate::sys::fs", "tokio::io"]),
    ("queue", &["crate::sys::net", "crate::sys::fs", "crate::sys::clock", "crate::store::Store", "tokio"]),
    ("exchange", &["crate::sys::net", "crate::sys::fs", "crate::sys::clock", "crate::store", "tokio"]),
];

/// A source file, without its comments and tests, and with no strings but paths in `/proc`.
struct Source {
    module: String,
    words: Vec<String>,
}

fn is_within(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| is_within(module, layer))
}

/// Identifiers, `::`, and single characters of punctuation.
fn words_of(tokens: proc_macro2::TokenStream, words: &mut Vec<String>) {
    for token in tokens {
        match token {
            proc_macro2::TokenTree::Group(group) => {
                let is_block = group.delimiter() == proc_macro2::Delimiter::Brace;
                words.push(if is_block { "{" } else { "(" }.into());
                words_of(group.stream(), words);
                words.push(if is_block { "}" } else { ")" }.into());
            }
            proc_macro2::TokenTree::Punct(colon)
                if colon.as_char() == ':' && words.last().is_some_and(|last| last == ":") =>
            {
                words.last_mut().unwrap().push(':');
            }
            proc_macro2::TokenTree::Literal(text) if text.to_string().contains("\"/proc") => words.push("/proc".into()),
            proc_macro2::TokenTree::Literal(_) => words.push("\"".into()),
            word => words.push(word.to_string()),
        }
    }
}

/// Leaves out each item that has `#[test]` or `#[cfg(test)]`.
fn without_tests(words: Vec<String>) -> Vec<String> {
    let mut kept = Vec::new();
    let mut rest = &words[..];
    while let Some(word) = rest.first() {
        let opens_with = |attribute: &str| attribute.split(' ').eq(rest.iter().take(attribute.split(' ').count()));
        if !opens_with("# ( test )") && !opens_with("# ( cfg ( test ) )") {
            kept.push(word.clone());
            rest = &rest[1..];
            continue;
        }
        let mut depth = 0;
        let end = rest.iter().position(|word| {
            depth += i32::from(word == "{" || word == "(") - i32::from(word == "}" || word == ")");
            depth == 0 && (word == "}" || word == ";")
        });
        rest = &rest[end.map_or(rest.len(), |end| end + 1)..];
    }
    kept
}

impl Source {
    fn new(module: &str, text: &str) -> Self {
        let mut words = Vec::new();
        words_of(text.parse().unwrap(), &mut words);
        Self { module: module.into(), words: without_tests(words) }
    }

    /// Every path that the file names, with the groups of `use` spelt out and `super` resolved.
    fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        let mut prefixes = vec![String::new()];
        let mut path = String::new();
        for word in &self.words {
            let is_name = word.starts_with(|letter: char| letter.is_alphabetic() || letter == '_');
            if word == "{" {
                prefixes.push(if path.ends_with("::") { std::mem::take(&mut path) } else { String::new() });
            }
            if word == "::" || (is_name && path.ends_with("::")) {
                path.push_str(word);
                continue;
            }
            paths.push(self.resolve(&std::mem::take(&mut path)));
            if is_name {
                path = format!("{}{word}", prefixes.last().unwrap());
            } else if word == "}" {
                prefixes.pop();
            }
        }
        paths.retain(|path| path.contains("::"));
        paths
    }

    fn resolve(&self, path: &str) -> String {
        let steps_up = path.split("::").take_while(|part| *part == "super").count();
        if steps_up == 0 {
            return path.into();
        }
        let own: Vec<_> = self.module.split("::").collect();
        let parent = &own[..own.len().saturating_sub(steps_up)];
        ["crate"].iter().chain(parent).copied().chain(path.split("::").skip(steps_up)).collect::<Vec<_>>().join("::")
    }

    fn upward_imports(&self) -> Vec<String> {
        let own = layer_of(&self.module).unwrap_or_else(|| panic!("{} is in no layer", self.module));
        let is_upward = |path: &String| {
            path.strip_prefix("crate::").is_some_and(|path| layer_of(path).is_none_or(|layer| layer < own))
        };
        self.paths().into_iter().filter(is_upward).collect()
    }

    fn uses_of(&self, forbidden: &[&str]) -> Vec<String> {
        self.paths().into_iter().filter(|path| forbidden.iter().any(|prefix| is_within(path, prefix))).collect()
    }

    fn platform_specifics(&self) -> Vec<String> {
        let words = self.words.iter().filter(|word| *word == "/proc" || PLATFORM_CONDITIONS.contains(&word.as_str()));
        let is_family = |words: &&[String]| {
            ["cfg", "cfg_attr", "!", "not", "any", "all"].contains(&&*words[0])
                && words[1] == "("
                && ["unix", "windows"].contains(&&*words[2])
        };
        let families = self.words.windows(3).filter(is_family).map(|words| &words[2]);
        words.chain(families).cloned().chain(self.uses_of(PLATFORM_PATHS)).collect()
    }

    /// The structs, enums and traits, and the aliases outside any `impl`. `Result` is each module's own by convention.
    fn type_names(&self) -> Vec<&str> {
        let mut depth = 0;
        let mut names = Vec::new();
        for pair in self.words.windows(2) {
            depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
            let defines = ["struct", "enum", "trait"].contains(&&*pair[0]) || (pair[0] == "type" && depth == 0);
            if defines && pair[1].starts_with(char::is_uppercase) && pair[1] != "Result" {
                names.push(&*pair[1]);
            }
        }
        names
    }
}

fn read_sources(directory: &Path, module: &[&str], sources: &mut Vec<Source>) {
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = if name == "mod" { module.to_vec() } else { [module, &[name]].concat() };
        if name.ends_with("tests") || inner == ["lib"] || (name == "mod" && inner == ["manage"]) {
            continue;
        } else if path.is_dir() {
            read_sources(&path, &inner, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.push(Source::new(&inner.join("::"), &std::fs::read_to_string(&path).unwrap()));
        }
    }
}

fn sources() -> Vec<Source> {
    let mut sources = Vec::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    assert!(sources.len() > 200, "the sources were not found");
    sources
}

#[track_caller]
fn assert_none(rule: &str, find: impl Fn(&Source) -> Vec<String>) {
    let describe = |source: &Source| {
        find(source).into_iter().map(|path| format!("{} uses {path}", source.module)).collect::<Vec<_>>()
    };
    let faults: Vec<_> = sources().iter().flat_map(describe).collect();
    assert!(faults.is_empty(), "{rule}:\n{}", faults.join("\n"));
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    assert_none("imports go down the list of layers", Source::upward_imports);
}

#[test]
fn a_node_reaches_the_system_only_through_sys() {
    assert_none("use crate::sys instead", |source| {
        let is_exempt = MAY_REACH_THE_SYSTEM.iter().any(|module| is_within(&source.module, module));
        if is_exempt { Vec::new() } else { source.uses_of(SYSTEM_ACCESS) }
    });
}

#[test]
fn only_sys_knows_the_platform() {
    assert_none("move this into crate::sys", |source| {
        if is_within(&source.module, "sys") { Vec::new() } else { source.platform_specifics() }
    });
}

#[test]
fn the_check_of_the_platform_sees_conditions_paths_and_crates() {
    let source = Source::new(
        "perf",
        r#"use std::{io, os::fd::OwnedFd};
           #[cfg(target_os = "linux")] fn f() { read("/proc/self/maps"); }
           #[cfg(not(unix))] fn g() { libc::getpid(); }"#,
    );
    assert_eq!(source.platform_specifics(), ["target_os", "/proc", "unix", "std::os::fd::OwnedFd", "libc::getpid"]);
}

#[test]
fn protocols_queues_and_exchanges_do_no_io() {
    assert_none("these modules do no I/O", |source| {
        let rules = WITHOUT_IO.iter().filter(|(module, _)| is_within(&source.module, module));
        rules.flat_map(|(_, forbidden)| source.uses_of(forbidden)).collect()
    });
}

#[test]
fn no_two_types_share_a_name() {
    let sources = sources();
    let mut modules_by_name = BTreeMap::<_, Vec<_>>::new();
    for source in &sources {
        for name in source.type_names() {
            modules_by_name.entry(name).or_default().push(&source.module);
        }
    }
    modules_by_name.retain(|_, modules| modules.len() > 1);
    let shared: Vec<_> = modules_by_name.iter().map(|(name, modules)| format!("{name}: {modules:?}")).collect();
    assert!(shared.is_empty(), "these names are taken twice:\n{}", shared.join("\n"));
}

#[test]
fn the_checks_see_through_groups_and_super_but_ignore_tests_and_comments() {
    let source = Source::new(
        "queue::lane",
        "use crate::{store::Seq, vhost::{self, Vhost}};
         use super::super::broker::Broker;
         use std::{fs, time::Duration};
         // crate::server
         struct Lane;
         fn f() { crate::net::bind(\"crate::session\"); }
         #[cfg(test)] mod tests { use crate::manage::admin; struct Rig; }",
    );
    let upward = ["crate::vhost::self", "crate::vhost::Vhost", "crate::broker::Broker", "crate::net::bind"];
    assert_eq!(source.upward_imports(), upward);
    assert_eq!(source.uses_of(SYSTEM_ACCESS), ["std::fs"]);
    assert_eq!(source.type_names(), ["Lane"]);
}
