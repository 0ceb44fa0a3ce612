//! The template language of store recipes and system recipes: `{name}` is a placeholder, and `{{` and `}}` are braces.
//!
//! Every placeholder must be known when its file loads, which [`check`] enforces. A known placeholder can still be unset
//! in a plan, as `{ucx.prefix}` is without UCX: a store recipe then drops the argument, and a system recipe fails.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::stack::document::Document;
use crate::stack::{Component, ErrorCode, Result, Version, hide_secrets};

/// One string or a list of strings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a quoted text or a list of them")]
pub enum StringOrList {
    One(String),
    List(Vec<String>),
}

impl Default for StringOrList {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl StringOrList {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::List(items) => items,
        }
    }

    pub fn list(&self) -> Vec<String> {
        self.as_slice().to_vec()
    }
}

/// The values of the placeholders. A value is inserted as it is, and is not searched for further placeholders.
#[derive(Clone, Debug, Default)]
pub struct Placeholders(BTreeMap<String, StringOrList>);

impl Placeholders {
    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.insert(name.into(), StringOrList::One(value.to_string()));
    }

    pub fn set_flag(&mut self, name: &str, is_set: bool) {
        self.set(name, if is_set { "yes" } else { "" });
    }

    /// `name` may also be a whole argument, such as `{headers}{kernels}`, which [`Self::expand`] then replaces as one.
    pub fn set_list(&mut self, name: &str, items: impl IntoIterator<Item = impl ToString>) {
        self.0.insert(name.to_owned(), StringOrList::List(items.into_iter().map(|item| item.to_string()).collect()));
    }

    /// Sets the placeholders of another component, under both its name and its role.
    pub fn set_component(&mut self, component: Component, version: &Version, prefix: Option<&str>) {
        for name in [component.name(), component.role()] {
            self.set(format!("with.{name}"), 1);
            self.set_version(&format!("{name}."), version);
            prefix.into_iter().for_each(|prefix| self.set(format!("{name}.prefix"), prefix));
        }
    }

    pub fn set_version(&mut self, scope: &str, version: &Version) {
        self.set(format!("{scope}version"), version);
        self.set(format!("{scope}major"), version.major());
        self.set(format!("{scope}minor"), version.minor());
    }

    /// Sets each name from its template. A template whose own placeholders are not all set is skipped.
    pub fn define(&mut self, templates: &BTreeMap<String, StringOrList>) {
        for (name, template) in templates {
            let value = match template {
                StringOrList::One(text) => self.fill(text).map(StringOrList::One),
                StringOrList::List(items) => self.expand(items).ok().map(StringOrList::List),
            };
            self.0.extend(value.map(|value| (name.clone(), value)));
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        if let Some(StringOrList::One(text)) = self.0.get(name) { Some(text) } else { None }
    }

    pub fn list(&self, name: &str) -> &[String] {
        self.get_list(name).unwrap_or_default()
    }

    fn get_list(&self, name: &str) -> Option<&[String]> {
        if let Some(StringOrList::List(items)) = self.0.get(name) { Some(items) } else { None }
    }

    /// Whether the placeholder is set and not empty.
    pub fn has(&self, name: &str) -> bool {
        !self.list(name).is_empty() || self.get(name).is_some_and(|text| !text.is_empty())
    }

    /// Returns `None` if one of the template's placeholders is not set.
    pub fn fill(&self, template: &str) -> Option<String> {
        tokens(template).map(|(text, is_name)| if is_name { self.get(text) } else { Some(text) }).collect()
    }

    pub fn fill_all<'a>(&self, templates: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        templates.into_iter().filter_map(|template| self.fill(template)).collect()
    }

    pub fn fill_values<'a>(
        &self,
        table: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> BTreeMap<String, String> {
        table.into_iter().filter_map(|(name, template)| Some((name.clone(), self.fill(template)?))).collect()
    }

    /// Like [`Self::fill`], for a template that cannot be dropped.
    pub fn require(&self, template: &str) -> Result<String> {
        self.fill(template).ok_or_else(|| {
            ErrorCode::BadFile
                .error(format!("a recipe has `{template}`, with a placeholder that is not set here"))
                .hint("docs/system-format.md lists the placeholders, and the steps that have them")
        })
    }

    /// Fills a list of arguments. An argument that names a list is repeated for each item.
    pub fn expand(&self, templates: &[String]) -> Result<Vec<String>> {
        let expand = |template: &String| match self.get_list(template).filter(|_| template.starts_with('{')) {
            Some(arguments) => Ok(arguments.to_vec()),
            None => self.for_each_item("", std::slice::from_ref(template), |values| values.require(template)),
        };
        templates.iter().map(expand).flatten_ok().collect()
    }

    /// Fills a command. A command that names `{each.LIST}` is repeated for each item.
    pub fn commands(&self, templates: &[String]) -> Result<Vec<Vec<String>>> {
        self.for_each_item("each.", templates, |values| values.expand(templates))
    }

    /// Calls `fill` for each item of the list that `templates` name after `scope`, or once if they name no list.
    fn for_each_item<T>(&self, scope: &str, templates: &[String], fill: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let named = names(templates).find_map(|name| Some((name, self.get_list(name.strip_prefix(scope)?)?)));
        let Some((name, items)) = named else { return Ok(vec![fill(self)?]) };
        let mut values = self.clone();
        let fill_item = |item| {
            values.set(name, item);
            fill(&values)
        };
        items.iter().map(fill_item).collect()
    }
}

/// The placeholders that the templates name.
pub fn names<'a>(templates: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    templates.into_iter().flat_map(|template| tokens(template)).filter_map(|(text, is_name)| is_name.then_some(text))
}

/// Fails with the file and the line of the first placeholder that is not known.
pub fn check<'a>(
    document: &Document,
    templates: impl IntoIterator<Item = &'a String>,
    is_known: impl Fn(&str) -> bool,
) -> Result<()> {
    for template in templates {
        let Some(name) = names([template]).find(|name| !is_known(name)) else { continue };
        let placeholder = format!("{{{name}}}");
        // The braces may be part of a password.
        let is_secret = !hide_secrets(template).contains(&placeholder);
        let shown = if is_secret { "a part of a URL".to_owned() } else { format!("`{placeholder}`") };
        let cause = format!("{shown} is no placeholder that can be used here; write {{{{ and }}}} for literal braces");
        return Err(document.error_about(&placeholder, &cause));
    }
    Ok(())
}

/// Splits a template into literal texts and placeholder names, which are marked `true`. A lone brace is literal.
fn tokens(mut rest: &str) -> impl Iterator<Item = (&str, bool)> {
    std::iter::from_fn(move || {
        let (token, after) = match rest.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
            _ if rest.is_empty() => return None,
            _ if rest.starts_with("{{") || rest.starts_with("}}") => ((&rest[..1], false), &rest[2..]),
            Some((name, after)) => ((name, true), after),
            None => {
                let (text, after) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()).max(1));
                ((text, false), after)
            }
        };
        rest = after;
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(templates: &[&str]) -> Result<Vec<Vec<String>>> {
        let mut values = Placeholders::default();
        values.set("match", "5.*");
        values.set_list("packages", ["a", "b {match}"]);
        values.set_list("none", [""; 0]);
        values.commands(&templates.iter().map(|one| (*one).to_owned()).collect::<Vec<_>>())
    }

    #[test]
    fn fills_once_and_drops_what_names_an_absent_component() {
        let mut values = Placeholders::default();
        values.set("prefix", "/a {version}");
        values.set_component(Component::MPICH, &"4.2.3".parse().unwrap(), Some("/m"));
        assert_eq!(values.fill("${{x}}={prefix}:{mpi.prefix}:{mpi.major} é {").unwrap(), "${x}=/a {version}:/m:4 é {");
        assert_eq!(values.fill("--with-ucx={ucx.prefix}"), None);
    }

    #[test]
    fn a_list_repeats_its_argument_or_its_command_and_its_items_stay_text() {
        assert_eq!(commands(&["x", "{packages}={match}", "{none}-"]).unwrap(), [["x", "a=5.*", "b {match}=5.*"]]);
        assert_eq!(commands(&["packages", "{each.packages}"]).unwrap(), [["packages", "a"], ["packages", "b {match}"]]);
        assert!(commands(&["x", "{each.none}"]).unwrap().is_empty());
    }

    #[test]
    fn a_command_with_an_unset_placeholder_is_an_error_and_never_shortened() {
        assert!(commands(&["rm", "{prefix}/a"]).unwrap_err().message.contains("{prefix}/a"));
    }
}
