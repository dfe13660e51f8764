//! The style sheet, scripts and icon, built into the binary.

use std::sync::LazyLock;

use axum::http::header;
use axum::routing::get;
use xxhash_rust::xxh3::xxh3_64;

use crate::manage::http::Routes;

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const STYLES: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/layout.css"),
    include_str!("assets/controls.css"),
    include_str!("assets/data.css"),
    include_str!("assets/drawings.css"),
);

const FILES: [(&str, &str, &str); 8] = [
    ("console.css", CSS, STYLES),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("console.js", SCRIPT, include_str!("assets/console.js")),
    ("charts.js", SCRIPT, include_str!("assets/charts.js")),
    ("dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("forms.js", SCRIPT, include_str!("assets/forms.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("morph.js", SCRIPT, include_str!("assets/morph.js")),
];

/// A file's address changes with the content of any of them, so a browser may keep it for good.
pub fn path(name: &str) -> String {
    static VERSION: LazyLock<u64> = LazyLock::new(|| xxh3_64(FILES.map(|(.., text)| text).concat().as_bytes()));
    format!("/assets/{:x}/{name}", *VERSION)
}

pub fn routes() -> Routes {
    FILES.into_iter().fold(Routes::new(), |routes, (name, kind, text)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        routes.route(&path(name), get(async move || (headers, text)))
    })
}
