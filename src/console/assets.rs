//! The style sheet, scripts and icon, built into the binary.

use axum::http::header;
use axum::routing::get;

use crate::http::Routes;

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
    ("/assets/console.css", CSS, STYLES),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/assets/console.js", SCRIPT, include_str!("assets/console.js")),
    ("/assets/charts.js", SCRIPT, include_str!("assets/charts.js")),
    ("/assets/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/assets/forms.js", SCRIPT, include_str!("assets/forms.js")),
    ("/assets/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/assets/morph.js", SCRIPT, include_str!("assets/morph.js")),
];

pub fn routes() -> Routes {
    FILES.into_iter().fold(Routes::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}
