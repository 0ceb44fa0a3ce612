//! Placeholders that may stand for lists, and the commands that they make.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::recipe::Placeholders;
use crate::stack::{Component, Error, ErrorCode, Result, Version};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a quoted text or a list of them")]
pub enum Template {
    Text(String),
    List(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Words {
    texts: Placeholders,
    lists: BTreeMap<String, Vec<String>>,
    /// Whole words that stand for something other than the sum of their placeholders.
    phrases: BTreeMap<&'static str, Vec<String>>,
}

impl Words {
    pub fn set(&mut self, name: &str, text: impl ToString) {
        self.lists.remove(name);
        self.texts.set(name, text);
    }

    pub fn set_flag(&mut self, name: &str, is_set: bool) {
        self.set(name, if is_set { "yes" } else { "" });
    }

    pub fn set_list(&mut self, name: &str, items: impl IntoIterator<Item = impl ToString>) {
        self.lists.insert(name.to_owned(), items.into_iter().map(|item| item.to_string()).collect());
    }

    pub fn set_phrase(&mut self, template: &'static str, words: Vec<String>) {
        self.phrases.insert(template, words);
    }

    pub fn set_component(&mut self, component: Component, version: &Version) {
        self.texts.set_component(component, version, None);
    }

    /// A value that names an unknown placeholder stays unset: it is an error only for a step that uses it.
    pub fn define_all(&mut self, templates: &BTreeMap<String, Template>) {
        for (name, template) in templates {
            match template {
                Template::Text(text) => self.text(text).into_iter().for_each(|text| self.set(name, text)),
                Template::List(items) => self.all(items).into_iter().for_each(|items| self.set_list(name, items)),
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.texts.fill(&format!("{{{name}}}"))
    }

    pub fn list(&self, name: &str) -> &[String] {
        self.lists.get(name).map_or(&[], Vec::as_slice)
    }

    /// It is set, and not empty.
    pub fn has(&self, name: &str) -> bool {
        match self.lists.get(name) {
            Some(items) => !items.is_empty(),
            None => self.get(name).is_some_and(|text| !text.is_empty()),
        }
    }

    pub fn text(&self, template: &str) -> Result<String> {
        self.texts.fill(template).ok_or_else(|| {
            Error::new(
                ErrorCode::BadFile,
                format!("a system recipe has `{template}`, with a placeholder that is not set here"),
            )
            .hint("docs/system.md lists the placeholders; write {{ and }} for literal braces")
        })
    }

    /// A word that names a list becomes one word for each item.
    pub fn all(&self, templates: &[String]) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for template in templates {
            if let Some(phrase) = self.phrases.get(template.as_str()) {
                words.extend_from_slice(phrase);
                continue;
            }
            match self.variants("", std::slice::from_ref(template)) {
                Some(variants) => {
                    words.extend(variants.iter().map(|one| one.text(template)).collect::<Result<Vec<_>>>()?);
                }
                None => words.push(self.text(template)?),
            }
        }
        Ok(words)
    }

    /// A command that names `{each.LIST}` is run once for each item.
    pub fn commands(&self, templates: &[String]) -> Result<Vec<Vec<String>>> {
        match self.variants("each.", templates) {
            Some(variants) => variants.iter().map(|one| one.all(templates)).collect(),
            None => Ok(vec![self.all(templates)?]),
        }
    }

    /// These words once for each item of the first list that `templates` name behind `prefix`.
    fn variants(&self, prefix: &str, templates: &[String]) -> Option<Vec<Self>> {
        let is_named = |name: &str| templates.iter().any(|one| one.contains(&format!("{{{prefix}{name}}}")));
        let (name, items) = self.lists.iter().find(|(name, _)| is_named(name))?;
        let with = |item| {
            let mut words = self.clone();
            words.set(&format!("{prefix}{name}"), item);
            words
        };
        Some(items.iter().map(with).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(templates: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut words = Words::default();
        words.set("match", "5.*");
        words.set_list("packages", ["a", "b {match}"]);
        words.set_list("none", [""; 0]);
        words.commands(&templates.iter().map(|one| (*one).to_owned()).collect::<Vec<_>>())
    }

    #[test]
    fn a_list_repeats_its_word_or_its_command_and_its_items_stay_text() {
        assert_eq!(commands(&["x", "{packages}={match}", "{none}-"]).unwrap(), [["x", "a=5.*", "b {match}=5.*"]]);
        assert_eq!(commands(&["x", "{each.packages}"]).unwrap(), [["x", "a"], ["x", "b {match}"]]);
        assert!(commands(&["x", "{each.none}"]).unwrap().is_empty());
    }

    #[test]
    fn an_unknown_placeholder_is_an_error_and_never_dropped() {
        assert!(commands(&["rm", "{prefx}/a"]).unwrap_err().message.contains("{prefx}/a"));
    }
}
