//! The login form, which stands in for any page until there is a session.

use maud::{Markup, html};

use crate::manage::admin::Error;
use crate::manage::console::ui::layout;

/// `next` is where a login leads, and `refusal` why the last one did not.
pub fn page(theme: Option<&str>, next: &str, name: &str, refusal: Option<&Error>) -> Markup {
    let reason = refusal.map(|error| match error {
        Error::LoginFailed => "The user name or the password is wrong.".into(),
        other => super::problem::explain(other),
    });
    let form = html! {
        main.lone {
            h1.brand { (layout::brand()) }
            form.card method="post" action="/login" data-plain {
                div.fields {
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
                    @if let Some(reason) = reason { p.failure role="alert" { (reason) } }
                    button.primary { "Log in" }
                }
            }
            p.faint { "Log in as any of the broker's users who has a management tag." }
        }
    };
    layout::document("Log in", theme, form)
}
