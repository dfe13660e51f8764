//! Pausing a queue, and replacing its arguments.

use maud::{Markup, html};

use crate::arguments::QUEUE_TYPE;
use crate::manage::admin::{AlterSpec, AlteredView, QueueType, QueueView, Result, Version};
use crate::manage::console::ui::arguments::Arguments;
use crate::manage::console::ui::forms::{Dialog, FormField};
use crate::manage::console::ui::{dry_run, format, settings};
use crate::manage::console::url::Params;
use crate::manage::console::visit::{ActionReply, Visit};

pub fn dialogs(visit: &Visit, queue: &QueueView) -> Markup {
    let pausing = if queue.is_paused() {
        // The two share a key, so that the button keeps the focus when one becomes the other.
        Dialog::new("pause", "Resume", "Resume", visit.about("/queue/resume"))
            .primary()
            .warning("The queue delivers again.")
    } else {
        Dialog::new("pause", "Pause", "Pause", visit.about("/queue/pause")).warning(
            "The queue goes on taking publishes, and delivers nothing until it is resumed. \
             A TTL or a length limit still drops messages, and a queue expiry still deletes it once it is unused.",
        )
    };
    html! { (pausing.render(html! {})) (alter_dialog(visit, queue)) }
}

fn alter_dialog(visit: &Visit, queue: &QueueView) -> Markup {
    let kinds: &[_] =
        if queue.kind == QueueType::Stream { &[QueueType::Stream] } else { &[QueueType::Classic, QueueType::Quorum] };
    let mut arguments = queue.arguments.clone();
    arguments.shift_remove(QUEUE_TYPE.name());
    let force = FormField::new("force", "Drop messages").hint("Alter it even if the new limits drop messages.");
    let fields = html! {
        (FormField::new("type", "Type").value(queue.kind.name()).choice(&Vec::from_iter(kinds.iter().map(|kind| kind.name()))))
        (force.checkbox(false))
        (Arguments::QUEUE.fields(&arguments))
    };
    Dialog::new("alter", "Alter", "Alter queue", visit.about("/queue/alter"))
        .edits(Version::of(&queue.arguments))
        .preview(visit.about("/queue/alter/preview"))
        .render(fields)
}

fn read(form: &Params) -> Result<AlterSpec> {
    let mut arguments = Arguments::QUEUE.read(form)?;
    arguments.insert(QUEUE_TYPE.name().into(), form.get("type").into());
    Ok(AlterSpec { arguments, force: Some(form.has("force")) })
}

pub async fn preview(visit: &Visit) -> Result<Markup> {
    let (vhost, name) = visit.subject();
    let spec = read(&visit.form())?;
    let echo = settings::echo(&spec.arguments);
    Ok(html! { (dry_run::preview(&visit.admin.queues().dry_run_alter(vhost, name, spec).await?)) (echo) })
}

pub async fn alter(visit: &Visit) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let AlteredView { changed, messages_dropped, messages_dead_lettered } =
        visit.editor()?.queues().alter(vhost, name, read(&visit.form())?).await?;
    if !changed {
        return Ok(ActionReply::warning(format!("The queue {name} had these arguments already.")));
    }
    let fates =
        [("drop", messages_dropped.saturating_sub(messages_dead_lettered)), ("dead-letter", messages_dead_lettered)];
    let dropped = fates.into_iter().filter(|(_, count)| *count > 0);
    let dropped = dropped.map(|(verb, count)| format!("The new limits {verb} {}.", format::counted(count, "message")));
    let remarks = settings::remarks(&visit.admin.effective_settings().of_queue(vhost, name).unwrap_or_default());
    Ok(ActionReply::new(format!("Altered the queue {name}.")).warn(dropped).warn(remarks))
}

pub async fn set_paused(visit: &Visit, is_paused: bool) -> Result<ActionReply> {
    let (vhost, name) = visit.subject();
    let (verb, state) = if is_paused { ("Paused", "paused") } else { ("Resumed", "running") };
    Ok(match visit.admin.queues().set_paused(vhost, name, is_paused).await? {
        true => ActionReply::new(format!("{verb} the queue {name}.")),
        false => ActionReply::warning(format!("The queue {name} was {state} already.")),
    })
}
