//! The style sheet, scripts and icon, built into the binary.

use std::sync::LazyLock;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use xxhash_rust::xxh3::xxh3_64;

use crate::manage::http::reply;

const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const STYLES: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/layout.css"),
    include_str!("assets/controls.css"),
    include_str!("assets/data.css"),
    include_str!("assets/drawings.css"),
);

pub struct Asset {
    pub name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

impl Asset {
    pub fn response(&self) -> Response {
        let mut response = reply::with_content_type(self.content_type, self.text.into());
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=31536000, immutable"));
        response
    }
}

pub static FILES: [Asset; 13] = [
    Asset { name: "console.css", content_type: CSS, text: STYLES },
    Asset { name: "icon.svg", content_type: "image/svg+xml", text: include_str!("assets/icon.svg") },
    Asset { name: "console.js", content_type: SCRIPT, text: include_str!("assets/console.js") },
    Asset { name: "charts.js", content_type: SCRIPT, text: include_str!("assets/charts.js") },
    Asset { name: "dom.js", content_type: SCRIPT, text: include_str!("assets/dom.js") },
    Asset { name: "forms.js", content_type: SCRIPT, text: include_str!("assets/forms.js") },
    Asset { name: "live.js", content_type: SCRIPT, text: include_str!("assets/live.js") },
    Asset { name: "trace.js", content_type: SCRIPT, text: include_str!("assets/trace.js") },
    Asset { name: "morph.js", content_type: SCRIPT, text: include_str!("assets/morph.js") },
    Asset { name: "dialogs.js", content_type: SCRIPT, text: include_str!("assets/dialogs.js") },
    Asset { name: "notices.js", content_type: SCRIPT, text: include_str!("assets/notices.js") },
    Asset { name: "preview.js", content_type: SCRIPT, text: include_str!("assets/preview.js") },
    Asset { name: "requests.js", content_type: SCRIPT, text: include_str!("assets/requests.js") },
];

/// A file's address changes with the content of any of them, so a browser may keep it for good.
pub fn path(name: &str) -> String {
    static VERSION: LazyLock<u64> =
        LazyLock::new(|| xxh3_64(FILES.each_ref().map(|file| file.text).concat().as_bytes()));
    format!("/assets/{:x}/{name}", *VERSION)
}
