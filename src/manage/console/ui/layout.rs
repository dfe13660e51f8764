//! The frame around every page: navigation, the virtual host switch and notices.

use maud::{DOCTYPE, Markup, html};

use super::forms;
use super::icons::{self, Icon};
use crate::manage::admin::Tag;
use crate::manage::console::assets;
use crate::manage::console::url::Url;
use crate::manage::console::visit::Visit;

/// An entry of the navigation, and the pages under it.
#[derive(Clone, Copy)]
pub struct NavSection {
    path: &'static str,
    title: &'static str,
    icon: Icon,
    /// The virtual host switch narrows it.
    is_scoped: bool,
}

impl NavSection {
    pub const OVERVIEW: Self = Self::new("/", "Overview", icons::OVERVIEW);
    pub const QUEUES: Self = Self::new("/queues", "Queues", icons::QUEUE);
    pub const EXCHANGES: Self = Self::new("/exchanges", "Exchanges", icons::EXCHANGE);
    pub const TOPOLOGY: Self = Self::new("/topology", "Topology", icons::TOPOLOGY);
    pub const CONNECTIONS: Self = Self::new("/connections", "Connections", icons::CONNECTION);
    pub const CHANNELS: Self = Self::new("/channels", "Channels", icons::CHANNEL);
    pub const CONSUMERS: Self = Self::new("/consumers", "Consumers", icons::CONSUMER);
    pub const SHOVELS: Self = Self::new("/shovels", "Shovels", icons::SHOVEL);
    pub const FEDERATION: Self = Self::new("/federation", "Federation", icons::FEDERATION);
    pub const MIGRATION: Self = Self::new("/migration", "Migration", icons::MIGRATION).unscoped();
    pub const POLICIES: Self = Self::new("/policies", "Policies", icons::POLICY);
    pub const LIMITS: Self = Self::new("/limits", "Limits", icons::LIMIT);
    pub const USERS: Self = Self::new("/users", "Users", icons::USER).unscoped();
    pub const VHOSTS: Self = Self::new("/vhosts", "Virtual hosts", icons::VHOST).unscoped();
    pub const DEFINITIONS: Self = Self::new("/definitions", "Definitions", icons::FILE).unscoped();
    pub const AUDIT: Self = Self::new("/audit", "Audit", icons::AUDIT).unscoped();

    const fn new(path: &'static str, title: &'static str, icon: Icon) -> Self {
        Self { path, title, icon, is_scoped: true }
    }

    const fn unscoped(self) -> Self {
        Self { is_scoped: false, ..self }
    }
}

/// Each group's heading, its sections, and those that only administrators have.
const NAVIGATION: [(&str, &[NavSection], &[NavSection]); 4] = [
    ("", &[NavSection::OVERVIEW, NavSection::QUEUES, NavSection::EXCHANGES, NavSection::TOPOLOGY], &[]),
    ("Clients", &[NavSection::CONNECTIONS, NavSection::CHANNELS, NavSection::CONSUMERS], &[]),
    ("Links", &[NavSection::SHOVELS, NavSection::FEDERATION], &[NavSection::MIGRATION]),
    (
        "Admin",
        &[NavSection::POLICIES, NavSection::LIMITS],
        &[NavSection::USERS, NavSection::VHOSTS, NavSection::DEFINITIONS, NavSection::AUDIT],
    ),
];

pub struct ConsolePage {
    section: NavSection,
    /// The name of the one thing that it is about.
    subject: Option<String>,
    /// The virtual host that is shown, where the address need not name one.
    vhost: Option<String>,
    badges: Markup,
    actions: Markup,
    body: Markup,
}

impl ConsolePage {
    pub fn new(section: NavSection, body: Markup) -> Self {
        Self { section, subject: None, vhost: None, badges: html! {}, actions: html! {}, body }
    }

    #[must_use]
    pub fn about(self, subject: &str, badges: Markup) -> Self {
        Self { subject: Some(subject.into()), badges, ..self }
    }

    #[must_use]
    pub fn in_vhost(self, vhost: &str) -> Self {
        Self { vhost: Some(vhost.into()), ..self }
    }

    #[must_use]
    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    pub fn render(&self, visit: &Visit) -> Markup {
        let title = self.subject.as_deref().unwrap_or(self.section.title);
        let vhost =
            self.vhost.as_deref().or(visit.scope()).filter(|_| self.section.is_scoped && self.subject.is_some());
        let app = html! {
            div #app {
                a.skip href="#main" { "Skip to content" }
                (self.sidebar(visit))
                div.column {
                    (self.top_bar(visit))
                    main #main tabindex="-1" {
                        @for reason in visit.admin.alarms() {
                            p.banner.bad data-key=(reason) role="alert" {
                                (icons::ALERT)
                                span { strong { "Publishers are blocked: " } "the broker is " (reason) ". Consumers carry on." }
                            }
                        }
                        header #heading {
                            div {
                                h1.name { (title) }
                                @if let Some(vhost) = vhost { span #host.faint { "in the virtual host " strong.name { (vhost) } } }
                                (self.badges)
                            }
                            div.tools { (self.actions) }
                        }
                        (self.body)
                    }
                }
            }
        };
        document(&vhost.map_or(title.into(), |vhost| format!("{title} in {vhost}")), visit.theme, app)
    }

    fn sidebar(&self, visit: &Visit) -> Markup {
        let is_administrator = visit.is(Tag::Administrator);
        html! {
            aside.sidebar {
                a.brand href="/" { (brand()) }
                nav aria-label="Sections" {
                    @for (heading, open, restricted) in NAVIGATION {
                        @if !heading.is_empty() { p { (heading) } }
                        @for section in open.iter().chain(restricted.iter().filter(|_| is_administrator)) {
                            a href=(Url::new(section.path).within(visit.scope()))
                                aria-current=[(section.path == self.section.path).then_some("page")]
                            { (section.icon) (section.title) }
                        }
                    }
                }
                div.account {
                    span.name title="Logged in as" { (visit.admin.caller().name()) }
                    button #theme.quiet type="button" aria-label="Switch theme" title="Switch theme" { (icons::THEME) }
                    form method="post" action="/logout" {
                        button.quiet aria-label="Log out" title="Log out" { (icons::LEAVE) }
                    }
                }
            }
        }
    }

    fn top_bar(&self, visit: &Visit) -> Markup {
        let section = self.section;
        let chosen = self.vhost.as_deref().or(visit.scope());
        // A list keeps its search and its order in another virtual host.
        let kept = ["search", "sort", "span"].into_iter().filter(|_| visit.url.path == section.path);
        let kept = kept.filter_map(|name| Some((name, visit.query().filled(name)?)));
        let next = kept.fold(Url::new(section.path), |url, (name, value)| url.with(name, value));
        html! {
            div.top-bar {
                p.trail {
                    span.name { (visit.admin.cluster_name()) }
                    @if self.subject.is_some() { a href=(Url::new(section.path).within(chosen)) { (section.title) } }
                }
                @if section.is_scoped {
                    form #scope action=(section.path) data-auto {
                        label for="scope-vhost" { "Virtual host" }
                        select #scope-vhost name="vhost" autocomplete="off" {
                            @if self.vhost.is_none() { option value="" { "All" } }
                            @for name in visit.admin.vhost_names() {
                                option data-key=(name) value=(name) selected[chosen == Some(&name)] { (name) }
                            }
                        }
                        (forms::hidden(&next))
                    }
                }
            }
        }
    }
}

pub fn brand() -> Markup {
    html! { img src=(assets::path("icon.svg")) alt="" width="28" height="28"; "Leveret" }
}

pub fn document(title: &str, theme: Option<&str>, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[theme] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Leveret" }
                link rel="icon" href=(assets::path("icon.svg"));
                link rel="stylesheet" href=(assets::path("console.css"));
                script type="module" src=(assets::path("console.js")) {}
            }
            body {
                noscript { p.banner.warning { "Without JavaScript, pages do not update and nothing can be changed." } }
                p #outage role="alert" hidden {}
                (body)
                div #toasts role="status" {}
                div #tip hidden {}
            }
        }
    }
}
