//! The login form, which stands in for any page until there is a session.

use maud::{Markup, html};

use crate::config::Config;
use crate::manage::admin::Error;
use crate::manage::console::route::SIGN_IN;
use crate::manage::console::ui::layout;
use crate::manage::console::url::Url;

pub struct LoginForm<'a> {
    pub config: &'a Config,
    /// Where a login leads.
    pub next: &'a str,
    pub name: &'a str,
    /// Why the last one did not.
    pub refusal: Option<&'a Error>,
}

pub fn page(theme: Option<&str>, LoginForm { config, next, name, refusal }: LoginForm<'_>) -> Markup {
    let reason = refusal.map(|error| match error {
        Error::LoginFailed => "The user name or the password is wrong.".into(),
        other => super::problem::explain(other),
    });
    let form = html! {
        main.lone {
            h1.brand { (layout::brand()) }
            form.card method="post" action="/login" data-plain {
                div.fields {
                    @if config.console_password_login {
                        input type="hidden" name="next" value=(next);
                        label.field {
                            span { "User name" }
                            input name="username" value=(name) autocomplete="username" autocapitalize="none" required
                                autofocus[name.is_empty()];
                        }
                        label.field {
                            span { "Password" }
                            input type="password" name="password" autocomplete="current-password" required
                                autofocus[!name.is_empty()];
                        }
                    }
                    @if let Some(reason) = reason { p.failure role="alert" { (reason) } }
                    @if config.console_password_login { button.primary { "Log in" } }
                    @if config.console_oauth_client_id.is_some() {
                        a.button.primary[!config.console_password_login] href=(Url::new(SIGN_IN).with("next", next)) {
                            "Sign in with single sign-on"
                        }
                    }
                }
            }
            p.faint { "Log in as any user who has a management tag." }
        }
    };
    layout::document("Log in", theme, form)
}
