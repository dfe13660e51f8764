//! Publishing a message, from the page of an exchange or of a queue.

use maud::{Markup, html};

use crate::manage::admin::{Encoding, Error, ExplainSpec, PublishSpec, Reception, Result, RouteSpec};
use crate::manage::console::ui::forms::{self, Dialog, FormField};
use crate::manage::console::ui::message_form;
use crate::manage::console::ui::publish_outcome::{self, Sentence, Tense};
use crate::manage::console::url::{Params, Url};
use crate::manage::console::visit::{ActionReply, Visit};

/// It asks for a routing key unless `action` has one.
pub fn dialog(action: Url) -> Markup {
    let fields = html! {
        @if action.query.find("routing_key").is_none() { (FormField::new("routing_key", "Routing key").text()) }
        (FormField::new("payload", "Body").lines(4))
        (FormField::new("headers", "Headers").hint(forms::LINES_HINT).placeholder("region = eu").lines(2))
        div.grid {
            (FormField::new("persistent", "Persistent").hint("A durable queue keeps it through a restart.").checkbox(true))
            (FormField::new("base64", "Base64").hint("The body above is base64, to be sent as binary.").checkbox(false))
        }
        details { summary { "Properties" } div.grid { (message_form::property_fields(&Params::default())) } }
    };
    let preview = Url { path: "/exchange/publish/preview", ..action.clone() };
    let dialog = Dialog::new("publish", "Publish a message", "Publish", action).echo(preview);
    // The script leaves such a form filled in, for the next message.
    html! { div #publisher data-repeated { (dialog.render(fields)) } }
}

fn read(visit: &Visit) -> Result<PublishSpec> {
    let form = visit.form();
    let (payload, payload_encoding) = match form.has("base64") {
        true => (form.get("payload").split_whitespace().collect(), Encoding::Base64),
        false => (form.get("payload").into(), Encoding::String),
    };
    let route =
        RouteSpec { routing_key: visit.field("routing_key"), properties: message_form::read_properties(&form)? };
    Ok(PublishSpec { route, payload, payload_encoding })
}

pub async fn preview(visit: &Visit) -> Result<Markup> {
    let spec = read(visit)?;
    let size = spec.body()?.len() as u64;
    let spec = ExplainSpec { route: spec.route, payload_bytes: Some(size) };
    let echo = message_form::echo(&spec.route.properties);
    let route =
        visit.spawn_blocking(move |visit| visit.admin.messages().explain(visit.vhost(), visit.name(), &spec)).await?;
    Ok(html! { (publish_outcome::prediction(&route.outcome, None)) (echo) })
}

pub async fn publish(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let outcome = visit.admin.messages().publish(vhost, name, read(visit)?).await?;
    let sentences = publish_outcome::sentences(&outcome, Tense::Past);
    let texts = |is_warning| sentences.iter().filter(move |each| each.is_warning == is_warning).map(Sentence::text);
    let is_kept = outcome.queues.iter().any(|queue| queue.outcome.is_kept());
    let is_untouched = outcome.queues.iter().all(|queue| queue.outcome == Reception::Refused);
    if outcome.refused && is_untouched && texts(false).next().is_none() {
        let reasons: String = texts(true).filter(|_| !outcome.queues.is_empty()).map(|text| text + " ").collect();
        return Err(Error::Invalid(format!("Not published. {reasons}No queue has it, so it is safe to send again.")));
    }
    let repeating =
        (outcome.refused && is_kept).then_some("Publishing it again would give the other queues a second copy.");
    let has_arrived = is_kept || texts(false).next().is_some();
    let reply = ActionReply::new(if has_arrived { "Published." } else { "Sent, but no queue has it." });
    Ok(reply.and(texts(false)).warn(texts(true)).warn(repeating))
}
