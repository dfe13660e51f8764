//! Line icons, each one path on a grid of 20 by 20.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub struct Icon(&'static str);

pub const OVERVIEW: Icon = Icon("M2 11h3.5l2.5-7 4 12 2.5-5H18");
pub const QUEUE: Icon = Icon("M2.5 6h15v8h-15zM13.5 6v8M9.5 6v8");
pub const EXCHANGE: Icon = Icon("M2 10h6l4-5h5M8 10l4 5h5M15 3l2 2-2 2M15 13l2 2-2 2");
pub const TOPOLOGY: Icon = Icon("M2.5 8h4v4h-4zM13.5 3h4v4h-4zM13.5 13h4v4h-4zM6.5 10H10M13.5 5H10v10h3.5");
pub const CONNECTION: Icon = Icon("M7.5 2.5v4M12.5 2.5v4M5 6.5h10V9a5 5 0 0 1-10 0zM10 14v3.5");
pub const CHANNEL: Icon = Icon("M3 7h14l-3-3M17 13H3l3 3");
pub const CONSUMER: Icon = Icon("M10 3v9M6.5 8.5 10 12l3.5-3.5M3 12v4.5h14V12");
pub const SHOVEL: Icon = Icon("M2.5 6.5h4v7h-4zM13.5 6.5h4v7h-4zM7.5 10h5M10.5 8l2 2-2 2");
pub const FEDERATION: Icon = Icon("M10 2.5a7.5 7.5 0 1 0 .01 0M2.5 10h15M10 2.5c-4 4-4 11 0 15M10 2.5c4 4 4 11 0 15");
pub const MIGRATION: Icon = Icon("M12 3.5h4.5v13H12M3 10h9M9 7l3 3-3 3");
pub const USER: Icon = Icon("M10 3a3.2 3.2 0 1 0 .01 0M3.5 17c.5-6 12.5-6 13 0");
pub const VHOST: Icon = Icon("M10 2.5 17 6v8l-7 3.5L3 14V6zM3 6l7 3.5L17 6M10 9.5v8");
pub const POLICY: Icon = Icon("M3 6.5h14M3 13.5h14M7.5 4v5M12.5 11v5");
pub const LIMIT: Icon = Icon("M4 15.5a7.5 7.5 0 1 1 12 0M10 11.5l3-4");
pub const FILE: Icon = Icon("M4.5 2.5h7l4 4v11h-11zM11.5 2.5v4h4M7.5 10.5h5M7.5 13.5h5");
pub const AUDIT: Icon = Icon("M10 2.5l6.5 2.2V10c0 3.8-3 6.3-6.5 7.5C6.5 16.3 3.5 13.8 3.5 10V4.7zM7.3 10l2 2 3.5-4");
pub const ALERT: Icon = Icon("M10 3l8 14H2zM10 8.5V12M10 14.5v.01");
pub const CHECK: Icon = Icon("M10 2.5a7.5 7.5 0 1 0 .01 0M6.5 10.2l2.5 2.5 4.5-5");
pub const THEME: Icon = Icon("M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z");
pub const LEAVE: Icon = Icon("M8 3.5H3.5v13H8M8 10h9M14 7l3 3-3 3");

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 20 20" aria-hidden="true" { path d=(self.0) {} } }
    }
}
