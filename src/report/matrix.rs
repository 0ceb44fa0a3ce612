//! Formats the matrix as tables, for the terminal and as Markdown.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::text::{BOLD, DIM, cells, escaped, printable, table};
use crate::matrix::{Build, Chart, GpuModel, Row, Rule, Span, Strength};
use crate::stack::{Component, Key, Version};

const LEGEND: &str = "A range holds the versions that break no rule; a range in brackets works with a warning.\n\
    A column marked * is only a suggestion. GPU is the compute capability.\n";

const INTRODUCTION: &str = "# Compatibility\n\n\
    Generated from `matrix/` by `gpuenv matrix --markdown > docs/compatibility.md`.\n\
    `gpuenv matrix COMPONENT` prints the same tables, and `gpuenv check` judges a stack by the same rules.\n\
    [The matrix format](matrix-format.md) explains the rules' strengths and how a site adds its own.\n\n";

struct Table {
    heading: Vec<String>,
    rows: Vec<Vec<String>>,
}

pub fn text(chart: &Chart, subject: Option<Key>) -> String {
    let Some(subject) = subject else {
        let hint =
            "`gpuenv matrix COMPONENT` shows its releases, rules and suggested stacks; `gpuenv matrix gpu` the GPUs.";
        let stacks = chart.rules.iter().filter(|rule| rule.strength == Strength::Suggested);
        let stacks: String = stacks.map(|rule| format!("  {}\n", printable(&rule.summary))).collect();
        return format!("{}\n{BOLD}Suggestions{BOLD:#}\n{stacks}\n{hint}\n", overview(chart));
    };
    if subject.component().is_some() && chart.releases.is_empty() && chart.rules.is_empty() && chart.builds.is_empty() {
        return format!("The matrix has no releases of {} and no rules about it.\n", subject.title());
    }
    let main = subject.component().map_or_else(|| gpus(&chart.gpus), |component| releases(chart, component));
    let has_ranges = chart.releases.iter().any(|row| !row.fits.is_empty() || !row.suggested.is_empty());
    let legend = if has_ranges { format!("\n{DIM}{LEGEND}{DIM:#}") } else { String::new() };
    let rules: String = strongest_first(&chart.rules).map(rule_lines).collect();
    let rules = if rules.is_empty() { rules } else { format!("\n{BOLD}Rules{BOLD:#}\n{rules}") };
    format!("{}{legend}{rules}", table(&main.heading, &main.rows))
}

pub fn markdown(chart: &Chart) -> String {
    let section = |title: &str, body: String| format!("\n## {title}\n\n{body}");
    let component = |component: Component| {
        let table = releases(chart, component);
        let body = if table.heading.len() > 1 { table.markdown() } else { table.rows.concat().join(", ") + "\n" };
        section(component.title(), body)
    };
    let mut page = format!("{INTRODUCTION}{LEGEND}");
    page.extend(Component::all().filter(|one| !versions_of(chart, *one).is_empty()).map(component));
    page + &section("GPUs", gpus(&chart.gpus).markdown()) + &section("Rules", rules(&chart.rules).markdown())
}

fn overview(chart: &Chart) -> String {
    let row = |component: Component| {
        let versions = versions_of(chart, component);
        let rules = chart.rules.iter().filter(|rule| rule.compared().contains(&Key::from(component))).count();
        Some(cells([&component, versions.first()?, versions.last()?, &versions.len(), &rules]))
    };
    table(&["Component", "Oldest", "Newest", "Releases", "Rules"], &Component::all().filter_map(row).collect_vec())
}

fn rows_of(chart: &Chart, component: Component) -> Vec<&Row> {
    chart.releases.iter().filter(|row| row.release.component == component).collect()
}

/// The releases of a component or a framework, oldest first.
fn versions_of(chart: &Chart, component: Component) -> Vec<&Version> {
    let built = chart.builds.get(&component).into_iter().flatten().flat_map(|build| &build.versions);
    rows_of(chart, component).into_iter().map(|row| &row.release.version).chain(built).sorted().dedup().collect()
}

/// A framework's builds for CUDA, newest first.
fn builds(builds: &[Build]) -> Table {
    let row = |build: &Build| {
        let ends = [build.versions.iter().min()?, build.versions.iter().max()?];
        let targets = build.targets.get("x86_64").into_iter().flatten();
        let targets =
            targets.map(|target| target.to_string().replace("sm_", "").replace("compute_", "PTX ")).join(", ");
        let pins = build.pins.keys().map(|key| format!("{} {}", key.title(), build.pins.describe(key))).join(", ");
        let label = format!("{}{}", build.label, if build.default.is_empty() { "" } else { " (default)" });
        Some(cells([&ends.iter().dedup().join(" to "), &label, build.cuda()?, &targets, &pins]))
    };
    let newest_first = builds.iter().sorted_by_key(|build| (build.versions.iter().max(), build.cuda())).rev();
    Table::new(&["Releases", "Build", "CUDA", "GPUs on x86_64", "Pins"], newest_first.filter_map(row))
}

/// A component's releases, newest first. Columns that would be empty are left out.
fn releases(chart: &Chart, component: Component) -> Table {
    if let Some(of_framework) = chart.builds.get(&component) {
        return builds(of_framework);
    }
    let rows = rows_of(chart, component);
    let keys = |of: fn(&Row) -> &BTreeMap<Key, Vec<Span>>| -> BTreeSet<Key> {
        rows.iter().flat_map(|row| of(row).keys().copied()).collect()
    };
    let column = |title: &str, cell: &dyn Fn(&Row) -> String| -> (String, Vec<String>) {
        (title.to_owned(), rows.iter().rev().map(|row| cell(row)).collect())
    };
    let spelled = |version: &Option<Version>| version.as_ref().map(Version::to_string).unwrap_or_default();
    let mut columns = vec![
        column(component.title(), &|row| row.release.version.to_string()),
        column("Highest CUDA", &|row| spelled(&row.release.cuda)),
        column("Paired driver", &|row| spelled(&row.release.paired_driver)),
    ];
    columns.extend(keys(|row| &row.fits).into_iter().map(|key| column(title(key), &|row| allowed(row, key))));
    for key in keys(|row| &row.suggested) {
        let suggested = |row: &Row| row.suggested.get(&key).map(|spans| ranges(spans)).unwrap_or_default();
        columns.push(column(&format!("{}*", title(key)), &suggested));
    }
    columns.push(column("Note", &|row| row.release.note.iter().chain(&row.problems).join(". ")));
    columns.retain(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()));
    let row = |at: usize| columns.iter().filter_map(|(_, cells)| cells.get(at).cloned()).collect();
    Table { rows: (0..rows.len()).map(row).collect(), heading: columns.into_iter().map(|(title, _)| title).collect() }
}

fn title(key: Key) -> &'static str {
    match key {
        Key::Gpu => "GPU",
        Key::DRIVER => "Driver",
        _ => key.title(),
    }
}

fn allowed(row: &Row, key: Key) -> String {
    match (row.fits.get(&key), row.works.get(&key)) {
        (Some(fits), Some(works)) if fits != works => format!("{} ({})", ranges(fits), ranges(works)),
        (fits, _) => fits.map(|spans| ranges(spans)).unwrap_or_default(),
    }
}

fn ranges(spans: &[Span]) -> String {
    let range = |span: &Span| match (&span.from, &span.to) {
        (None, None) => "any".to_owned(),
        (Some(from), None) => format!("{from}+"),
        (None, Some(to)) => format!("to {to}"),
        (Some(from), Some(to)) if from == to => from.to_string(),
        (Some(from), Some(to)) => format!("{from}-{to}"),
    };
    if spans.is_empty() { "none".to_owned() } else { spans.iter().map(range).join(", ") }
}

fn gpus(models: &[GpuModel]) -> Table {
    let row = |alike: &[GpuModel]| {
        let names = alike.iter().flat_map(|model| &model.names).join(", ");
        alike.first().map(|model| cells([&model.capability, &model.class, &names]))
    };
    let groups = models.chunk_by(|a, b| (&a.capability, a.class) == (&b.capability, b.class));
    Table::new(&["Capability", "Class", "Products"], groups.rev().filter_map(row))
}

fn strongest_first(rules: &[Rule]) -> impl Iterator<Item = &Rule> {
    rules.iter().sorted_by_key(|rule| (std::cmp::Reverse(rule.strength), &rule.finding))
}

fn rule_lines(rule: &Rule) -> String {
    let origin = printable(&format!("{}: {}", rule.name, rule.cite));
    format!("{:<11}{}\n{:<11}{DIM}{origin}{DIM:#}\n", rule.strength, printable(&rule.summary), "")
}

fn rules(rules: &[Rule]) -> Table {
    let row = |rule: &Rule| cells([&rule.strength, &rule.finding, &rule.name, &rule.summary, &rule.cite]);
    Table::new(&["Strength", "Finding", "Name", "Rule", "Source"], strongest_first(rules).map(row))
}

impl Table {
    fn new(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Self {
        Self { heading: heading.iter().map(|title| (*title).to_owned()).collect(), rows: rows.collect() }
    }

    fn markdown(&self) -> String {
        let line = |cells: &Vec<String>| format!("| {} |\n", cells.iter().map(|cell| without_markup(cell)).join(" | "));
        let rows: String = self.rows.iter().map(line).collect();
        format!("{}|{}\n{rows}", line(&self.heading), "---|".repeat(self.heading.len()))
    }
}

/// Keeps an overlay's text from becoming markup.
fn without_markup(text: &str) -> String {
    escaped(&printable(text), "\\|*`<>[]&")
}
