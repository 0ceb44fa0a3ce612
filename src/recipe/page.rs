//! Writes `docs/recipes.md` from the built-in recipes, and tests that it is current.

use itertools::Itertools;
use strum::VariantArray;

use super::{Build, Recipe, Recipes, Source, TestLevel};

const UPDATE: &str = "UPDATE_DOCS=1 cargo test --lib recipe::page";

fn page(recipes: &Recipes) -> String {
    let sources = [Source::Pip, Source::Conda, Source::Vendor, Source::Tarball];
    let overview = recipes.iter().map(|recipe| {
        let cells = sources.map(|source| marks(recipe, source));
        format!("| {} | {} |\n", recipe.component.title(), cells.join(" | "))
    });
    let options = recipes.iter().flat_map(|recipe| {
        recipe.options.iter().map(|(name, option)| {
            let state = if option.default { "on" } else { "off" };
            format!("| `{name}` | {} | {state} | {} |\n", recipe.component.title(), option.summary)
        })
    });
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/src/recipe/page.md"))
        .unwrap()
        .replace("{update}", UPDATE)
        .replace("{overview}\n", &overview.collect::<String>())
        .replace("{options}\n", &options.collect::<String>())
        + &recipes.iter().map(section).collect::<String>()
}

fn marks(recipe: &Recipe, source: Source) -> String {
    let has = |proof: &&TestLevel| recipe.builds.iter().any(|build| (build.from, build.ran) == (source, **proof));
    TestLevel::VARIANTS.iter().rev().filter(has).join(", ")
}

fn section(recipe: &Recipe) -> String {
    let head = "| Build | From | Releases | Options | Checksums | Ran | Follows |\n|---|---|---|---|---|---|---|";
    format!("\n## {}\n\n{head}\n{}", recipe.component.title(), recipe.builds.iter().map(row).collect::<String>())
}

fn row(build: &Build) -> String {
    let releases = match &build.versions[..] {
        [first, _, _, .., last] => format!("{} from {first} to {last}", build.versions.len()),
        few => few.iter().join(", "),
    };
    let is_pinned = |version: &&_| {
        build.downloads_for(version, &build.options).all(|download| download.sha256.contains_key(*version))
    };
    let checksums = match build.from {
        Source::Pip | Source::Conda => "the index's".to_owned(),
        _ => format!("{} of {}", build.versions.iter().filter(is_pinned).count(), build.versions.len()),
    };
    let cite = build.cite.as_deref().expect("every built-in build cites its source");
    let cite = cite.split('/').nth(2).map_or(cite.to_owned(), |host| format!("[{host}]({cite})"));
    let (name, options) = (&build.name, build.options.join(", "));
    format!("| `{name}` | {} | {releases} | {options} | {checksums} | {} | {cite} |\n", build.from, build.ran)
}

#[test]
fn the_recipes_page_is_current() {
    let (page, path) = (page(&Recipes::load(&[]).unwrap()), concat!(env!("CARGO_MANIFEST_DIR"), "/docs/recipes.md"));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `{UPDATE}`");
}
