//! Whether each setting is spelt right, has a value that its library accepts, and finds what that value needs. The files
//! in `matrix/settings/` say which values those are.

use crate::doctor::context::CheckContext;
use crate::doctor::settings::{Judged, about_setting, assignment, change, name_in_place, needs, values};
use crate::host::rdma::Setting;
use crate::stack::settings::{definition, intended_name};
use crate::stack::{Finding, FindingId, Status};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let judge = |setting: Setting| match definition(setting.name) {
        Some((library, definition)) => defined(cx, &Judged::new(cx, setting, library, definition)),
        None => misspelt(setting),
    };
    cx.facts.settings_in_effect().filter_map(judge).collect()
}

fn defined(cx: &CheckContext, judged: &Judged) -> Option<Finding> {
    let (setting, definition) = (judged.setting, judged.definition);
    let is_switched_off = definition.only_if.as_ref().is_some_and(|only_if| {
        cx.variable(&only_if.name).is_some_and(|value| !value.eq_ignore_ascii_case(&only_if.is))
    });
    if is_switched_off || !judged.is_in(&definition.releases) {
        return None;
    }
    if let Some(winner) = definition.overridden_by.as_deref().and_then(|name| cx.setting(name)) {
        // Scripts that serve several releases set both to one value.
        let what = format!("has no effect, since {} is set", winner.name);
        let finding = about_setting(Status::Warn, FindingId::SettingValue, setting, &what).evidence(assignment(winner));
        return (winner.value != setting.value).then(|| finding.fix(change(winner, None)));
    }
    let finding = values::judge(judged).or_else(|| needs::judge(cx, judged))?;
    Some(Finding { cite: Some(definition.cite.clone()), ..finding })
}

/// The value of a misspelt variable is not recorded, so the fix takes it from the shell.
fn misspelt(setting: Setting) -> Option<Finding> {
    let (typed, meant) = (setting.name, intended_name(setting.name)?);
    let [shown, right] = [typed, &meant].map(|name| name_in_place(Setting { name, ..setting }));
    let (place, fix) = match setting.file {
        Some(file) => (format!(" (in {})", file.display()), format!("rename {shown} to {right} in {}", file.display())),
        None => (String::new(), format!("export {meant}=\"${typed}\"; unset {typed}")),
    };
    let summary = format!("{shown}{place} has no effect: it looks like a misspelling of {right}");
    Some(Finding::warn(FindingId::SettingName, typed, summary).fix(fix))
}
