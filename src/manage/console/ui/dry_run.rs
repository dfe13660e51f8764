//! A dry run, as the preview of a dialog and as part of the answer to its action.

use maud::{Markup, html};

use super::{Tone, icons};
use crate::manage::admin::{DryRun, EffectKind};

/// The most effects that the answer to an action repeats.
const MAX_REPEATED: usize = 5;

/// The effects on messages that leave a queue, or may.
pub const DROPS: &[EffectKind] = &[EffectKind::Lost, EffectKind::AtRisk, EffectKind::DeadLettered];

fn tone(kind: EffectKind) -> Tone {
    match kind {
        EffectKind::Lost => Tone::Bad,
        EffectKind::AtRisk | EffectKind::DeadLettered | EffectKind::Warning | EffectKind::Reference => Tone::Warning,
        _ => Tone::Plain,
    }
}

pub fn preview(run: &DryRun) -> Markup {
    let worst = run.effects.first().map(|effect| effect.kind);
    html! {
        @match worst {
            Some(kind) if DROPS.contains(&kind) => {
                p.banner.(tone(kind).class()) { (icons::ALERT) strong { (run.verdict()) } }
            }
            _ => p { strong { (run.verdict()) } },
        }
        @if worst.is_some() {
            dl.effects {
                @for (kind, sentences) in run.sections() {
                    dt { (tone(kind).badge(kind.title())) }
                    dd { @for sentence in sentences { p { (sentence) } } }
                }
            }
        }
    }
}

/// The effects of these `kinds`, as warnings for the answer to the action that followed the dry run.
pub fn repeated(run: &DryRun, kinds: &[EffectKind]) -> Vec<String> {
    let effects: Vec<_> = run.effects.iter().filter(|effect| kinds.contains(&effect.kind)).collect();
    let unlisted: u64 = kinds.iter().filter_map(|kind| run.unlisted.get(kind)).sum();
    let more = effects.len().saturating_sub(MAX_REPEATED) as u64 + unlisted;
    let sentences = effects.iter().take(MAX_REPEATED).map(|effect| match effect.kind {
        EffectKind::Warning => format!("{}.", effect.text),
        kind => format!("{}: {}.", kind.title(), effect.text),
    });
    sentences.chain((more > 0).then(|| format!("And {} more.", super::format::count(more)))).collect()
}

/// How many messages went with a deletion that followed the dry run, if any did.
pub fn losses(run: &DryRun) -> Option<String> {
    (run.messages_lost > 0).then(|| format!("{} went with it.", super::format::counted(run.messages_lost, "message")))
}
