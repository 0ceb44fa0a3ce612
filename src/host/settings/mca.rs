//! Lists Open MPI's components, whether they are plugins or built into its libraries.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::host::loader::Elf;
use crate::host::mca_files::Parameters;
use crate::host::software::Install;
use crate::host::{Root, Variables};
use crate::stack::settings::MCA_PREFIX;

/// Where the plugins are, from the directory of the library. The last two are Debian's.
const PLUGIN_DIRS: [&str; 4] = ["openmpi", "openmpi3", "openmpi/lib/openmpi", "openmpi/lib/openmpi3"];

/// The components by framework. Returns `None` if they cannot be found, which shows in the lack of the one that every
/// Open MPI has.
pub fn components(
    root: &Root,
    variables: &Variables,
    parameters: &Parameters,
    mpi: &Install,
) -> Option<BTreeMap<String, Vec<String>>> {
    let mut libraries = mpi.lib.iter().flat_map(|dir| ["libmpi.so.40", "libmpi.so"].map(|name| dir.join(name)));
    let library = libraries.find_map(|path| root.resolve(path))?;
    let lib_dirs = library.parent().into_iter().chain(mpi.lib.iter().map(PathBuf::as_path)).unique().collect_vec();

    let parameter = |name: &str| {
        let name = format!("{MCA_PREFIX}{name}");
        variables.get(&name).or_else(|| Some(&parameters.get(&name)?.value))
    };
    let plugin_dirs = match parameter("mca_base_component_path").or(parameter("mca_component_path")) {
        Some(list) if !list.contains("_DEFAULT") => list.split(':').map(PathBuf::from).collect_vec(),
        list => {
            let own = variables.get("HOME").map(|home| Path::new(home).join(".openmpi/components"));
            let listed = list.into_iter().flat_map(|list| list.split(':')).filter(|dir| dir.starts_with('/'));
            let usual = lib_dirs.iter().cartesian_product(PLUGIN_DIRS).map(|(dir, below)| dir.join(below));
            usual.chain(own).chain(listed.map(PathBuf::from)).collect()
        }
    };
    let files = plugin_dirs.iter().flat_map(|dir| root.list(dir));
    let plugins = files.filter_map(|file| Some(file.strip_prefix("mca_")?.strip_suffix(".so")?.to_owned()));

    let elf = Elf::open(root, &library).ok()?;
    let parts = elf.dynamic.needed.iter().filter(|name| name.starts_with("libopen-"));
    let parts = parts.filter_map(|name| lib_dirs.iter().find_map(|dir| Elf::open(root, dir.join(name)).ok()));
    let names = plugins.chain(built_in(&elf)).chain(parts.flat_map(|part| built_in(&part))).sorted().dedup();

    let mut components: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for name in names {
        let Some((framework, component)) = name.split_once('_') else { continue };
        components.entry(framework.to_owned()).or_default().push(component.to_owned());
    }
    components.get("btl")?.contains(&"self".to_owned()).then_some(components)
}

/// A library exports `mca_btl_tcp_component` for each component that is built into it. Returns names such as `btl_tcp`.
fn built_in(library: &Elf) -> Vec<String> {
    let names = RefCell::new(Vec::new());
    library.find(".dynstr", "mca_", |rest| {
        let name = rest.strip_suffix("_component").filter(|name| !name.contains("base_"));
        names.borrow_mut().extend(name.map(str::to_owned));
        None::<()>
    });
    names.into_inner()
}
