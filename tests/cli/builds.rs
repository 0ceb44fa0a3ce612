//! The built-in recipes, run with only their downloads replaced.

mod debian;
mod real;
mod stand_in;
mod upstream;

use std::fs;

use toml::{Table, Value};

use crate::support::{Sandbox, repository};

/// The builds of a built-in recipe.
pub fn builds_of(component: &str) -> Vec<Table> {
    let file: Table = fs::read_to_string(repository(&format!("recipes/{component}.toml"))).unwrap().parse().unwrap();
    file["recipe"]["build"].clone().try_into().unwrap()
}

fn text<'t>(table: &'t Table, key: &str) -> &'t str {
    table[key].as_str().unwrap()
}

/// Writes a site recipe that offers only this release of this build, after `change` has edited the build.
fn offer_only(sandbox: &Sandbox, (component, name, version): (&str, &str, &str), change: impl FnOnce(&mut Table)) {
    let mut builds = builds_of(component);
    for build in &mut builds {
        let is_offered = text(build, "name") == name;
        assert!(!is_offered || build["versions"].as_array().unwrap().contains(&version.into()));
        build["versions"] = Value::from(Vec::from_iter(is_offered.then_some(version)));
    }
    change(builds.iter_mut().find(|build| text(build, "name") == name).unwrap());
    let mut file = toml::toml! { format = 1 };
    let recipe = Table::from_iter([("component".into(), component.into()), ("build".into(), builds.into())]);
    file.insert("recipe".into(), recipe.into());
    sandbox.write(&format!("site/recipes/{component}.toml"), toml::to_string(&file).unwrap());
}
