//! Judges a setting's value by its definition, and corrects it for the fix.

use itertools::Itertools;
use regex::regex;

use super::Judged;
use crate::stack::settings::{Effect, ListSyntax, OptionDefinition, Values, Words, closest};
use crate::stack::{Finding, FindingId, Status};

const ID: FindingId = FindingId::SettingValue;

pub fn judge(judged: &Judged) -> Option<Finding> {
    let (definition, value) = (judged.definition, judged.setting.value);
    match (&definition.list, &definition.value) {
        (Some(ListSyntax::Options), _) => options(judged),
        (_, None) => None,
        (None, Some(values)) if values.accepts(value) => None,
        (None, Some(values)) => {
            Some(invalid(judged, values, value, judged.effect(), values.corrected(value).as_deref()))
        }
        (Some(ListSyntax::PerCollective { collectives, broadcast_needs }), Some(values)) => {
            per_collective(judged, values, collectives, broadcast_needs.as_deref())
        }
        (Some(syntax), Some(values)) => list(judged, values, matches!(syntax, ListSyntax::AnyOne)),
    }
}

/// The finding about a `word` of the value that is none of `values`.
fn invalid(judged: &Judged, values: &Values, word: &str, effect: Effect, corrected: Option<&str>) -> Finding {
    let is_new_word = values.words.iter().next().is_some() && !word.is_empty() && values.corrected(word).is_none();
    if let Some(unchecked) = judged.unchecked_in_newer_release(word).filter(|_| is_new_word) {
        return unchecked;
    }
    let fault =
        if word == judged.setting.value { "is invalid".to_owned() } else { format!("has the invalid entry {word:?}") };
    let finding =
        judged.finding(ID, effect, &fault).evidence(format!("{} takes {}", judged.title(), values.expected()));
    finding.fix(judged.change(corrected))
}

/// A list of words between commas, which a `^` turns into an exclusion.
struct WordList<'a> {
    excludes: bool,
    words: Vec<&'a str>,
}

impl<'a> WordList<'a> {
    fn new(text: &'a str) -> Self {
        let words = text.strip_prefix('^').unwrap_or(text).split(',').filter(|word| !word.is_empty()).collect();
        Self { excludes: text.starts_with('^'), words }
    }

    fn first_invalid(&self, values: &Values) -> Option<&'a str> {
        self.words.iter().copied().find(|word| !values.accepts(word))
    }

    fn enables(&self, word: &str) -> bool {
        self.excludes != self.words.iter().any(|one| one.eq_ignore_ascii_case(word))
    }

    /// The list with each invalid word corrected or left out, unless nothing is left.
    fn corrected(&self, values: &Values) -> Option<String> {
        let valid = |word: &str| if values.accepts(word) { Some(word.to_owned()) } else { values.corrected(word) };
        let words = self.words.iter().flat_map(|word| word.split([' ', ';'])).map(|word| word.trim_start_matches('^'));
        let words = words.filter_map(valid).unique().join(",");
        (!words.is_empty()).then(|| format!("{}{words}", if self.excludes { "^" } else { "" }))
    }
}

fn list(judged: &Judged, values: &Values, one_is_enough: bool) -> Option<Finding> {
    let list = WordList::new(judged.setting.value);
    let has_valid = list.excludes || list.words.iter().any(|word| values.accepts(word));
    let word = list.first_invalid(values).or((one_is_enough && !has_valid).then_some(judged.setting.value))?;
    let effect = if one_is_enough && has_valid { Effect::Ignored } else { judged.effect() };
    Some(invalid(judged, values, word, effect, list.corrected(values).as_deref()))
}

/// Judges `Ring,Tree;allreduce:^Ring`. A later part overrides an earlier one, and only the first may lack its collective.
fn per_collective(
    judged: &Judged,
    values: &Values,
    collectives: &Words,
    broadcast_needs: Option<&str>,
) -> Option<Finding> {
    let value = judged.setting.value;
    let part = |text| match str::split_once(text, ':') {
        Some((collective, list)) => (Some(collective), WordList::new(list)),
        None => (None, WordList::new(text)),
    };
    let parts: Vec<(Option<&str>, WordList)> = value.split(';').filter(|text| !text.is_empty()).map(part).collect();
    let is_collective = |name: &str| collectives.iter().any(|known| known.eq_ignore_ascii_case(name));
    let corrected = || {
        let (general, specific): (Vec<_>, Vec<_>) = parts.iter().partition(|(collective, _)| collective.is_none());
        let general = general.iter().filter_map(|(_, list)| list.corrected(values)).join(",");
        let specific = specific.iter().filter_map(|(collective, list)| {
            Some(format!("{}:{}", closest(collective.as_ref()?.trim(), collectives.iter())?, list.corrected(values)?))
        });
        let all = WordList::new(&general).corrected(values).into_iter().chain(specific).join(";");
        // A correction that leaves Broadcast without its algorithm would only trade one fault for another.
        let is_too_narrow =
            broadcast_needs.is_some_and(|word| !general.is_empty() && !WordList::new(&general).enables(word));
        match is_too_narrow && judged.effect() == Effect::Stops {
            true => (!all.contains(':')).then(|| format!("AllReduce:{all}")),
            false => Some(all).filter(|all| !all.is_empty()),
        }
    };
    if let Some(word) = parts.iter().find_map(|(_, list)| list.first_invalid(values)) {
        return Some(invalid(judged, values, word, judged.effect(), corrected().as_deref()));
    }
    let is_misplaced =
        |(at, (collective, _)): (usize, &(Option<&str>, _))| collective.map_or(at > 0, |name| !is_collective(name));
    if parts.iter().enumerate().any(is_misplaced) {
        let finding = judged.finding(ID, judged.effect(), "has a part that does not start with a collective's name");
        let syntax = format!("each part after a `;` starts with one of {} and a colon", collectives.iter().join(", "));
        return Some(finding.evidence(syntax).fix(judged.change(corrected().as_deref())));
    }
    let enables = |collective: &str, word: &str| {
        let last = parts.iter().rfind(|(name, _)| name.is_none_or(|name| name.eq_ignore_ascii_case(collective)));
        last.is_none_or(|(_, list)| list.enables(word))
    };
    if collectives.iter().any(|collective| !values.words.iter().any(|word| enables(collective, word))) {
        return Some(judged.finding(ID, judged.effect(), "excludes every choice").fix(judged.change(None)));
    }
    // A program that only calls all-reduce still runs, which is why this is a warning.
    let needed = broadcast_needs.filter(|word| !enables("Broadcast", word) && judged.effect() == Effect::Stops)?;
    let for_all_reduce = (!value.contains(':')).then(|| format!("AllReduce:{value}"));
    let finding = judged.about(Status::Warn, ID, &format!("leaves out {needed}, so a broadcast or a reduce fails"));
    Some(finding.fix(judged.change(for_all_reduce.as_deref())))
}

/// Judges `key:value,key:[1:2,3:4]`, in which white space does not count.
fn options(judged: &Judged) -> Option<Finding> {
    let known = || judged.library.options.iter().flat_map(|option| option.names.iter().map(move |name| (name, option)));
    let definition = |key: &str| known().find(|(name, _)| *name == key).map(|(_, option)| option);
    let in_release = |option: &&OptionDefinition| judged.is_in(&option.releases);
    // People separate entries with spaces and semicolons, and write `=` for the colon.
    let corrected = || {
        let entries = regex!(r#"([\w-]+)\s*[:=]\s*(\[[^\]]*\]|[^\s,;"']+)"#).captures_iter(judged.setting.value);
        let entries = entries.map(|entry| entry.extract()).filter_map(|(_, [key, value])| {
            let key = closest(key, known().map(|(name, _)| name))?;
            Some(format!("{key}:{}", definition(key).filter(in_release)?.value.corrected(value)?))
        });
        Some(entries.collect_vec().join(",")).filter(|all| !all.is_empty())
    };
    let fault = |what: String| judged.finding(ID, judged.effect(), &what).fix(judged.change(corrected().as_deref()));

    let text: String = judged.setting.value.split_whitespace().collect();
    let entries = regex!(r"((?:\[[^\]]*\]|[^,])*)(?:,|$)").captures_iter(&text).map(|entry| entry.extract::<1>());
    let judge_entry = |(whole, [entry]): (&str, [&str; 1])| {
        let pair = entry.split_once(':').filter(|(_, value)| value.starts_with('[') || !value.contains(':'));
        let Some((key, value)) = pair else {
            let syntax = "each entry is key:value, and commas separate the entries";
            return (!whole.is_empty()).then(|| fault(format!("has the malformed entry {entry:?}")).evidence(syntax));
        };
        let Some(option) = definition(key) else {
            let is_slip = closest(key, known().map(|(name, _)| name)).is_some();
            let unchecked = judged.unchecked_in_newer_release(key).filter(|_| !is_slip);
            return Some(unchecked.unwrap_or_else(|| fault(format!("has the unknown key {key:?}"))));
        };
        if !in_release(&option) {
            let needs = format!("{key} needs {} {}", judged.title(), option.releases);
            return Some(fault(format!("has the key {key}, which this release does not know")).evidence(needs));
        }
        let takes = format!("{key} takes {}", option.value.expected());
        (!option.value.accepts(value)).then(|| fault(format!("has an invalid value for {key}")).evidence(takes))
    };
    entries.filter_map(judge_entry).min_by_key(|finding| std::cmp::Reverse(finding.status))
}
