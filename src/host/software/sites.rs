//! Finds the directories that Python imports packages from.

use std::path::{Path, PathBuf};

use super::scanner::{Scanner, dir_of, file_name};

/// The directories that have installed packages, in the order of `sys.path`. Each of the interpreter's `own` is followed
/// by those that its `.pth` files add.
pub fn in_order(scanner: &Scanner, python_path: &[PathBuf], own: Vec<PathBuf>) -> Vec<PathBuf> {
    let root = scanner.root;
    // Skip directories with no wheel: one as broad as /opt would make everything below it look like a wheel.
    let has_wheels = |dir: &PathBuf| !root.glob(dir, "*.dist-info").is_empty();
    let with_added = |site: PathBuf| {
        let texts = root.glob(&site, "*.pth").into_iter().filter_map(|file| root.text(file));
        let added: Vec<PathBuf> = texts.flat_map(|text| paths_in_path_file(&site, &text)).filter(has_wheels).collect();
        std::iter::once(site).chain(added)
    };
    python_path.iter().filter(|dir| has_wheels(dir)).cloned().chain(own.into_iter().flat_map(with_added)).collect()
}

/// A relative entry depends on where the job is started, so it is left out.
pub fn python_path(scanner: &Scanner) -> Vec<PathBuf> {
    let named = scanner.variable("PYTHONPATH").unwrap_or_default().split(':').map(PathBuf::from);
    scanner.scope.import_dir.iter().cloned().chain(named.filter(|dir| dir.is_absolute())).collect()
}

/// The interpreter's own directories. `prefixes` are the virtual environments and conda prefixes, the one in use first.
pub fn own(scanner: &Scanner, prefixes: &[PathBuf], interpreter: Option<&Path>) -> Vec<PathBuf> {
    let own = prefixes.iter().find_map(|prefix| of_environment(scanner, prefix));
    own.or_else(|| Some(of_interpreter(scanner, interpreter?))).unwrap_or_default()
}

/// The directories that a `.pth` file in `site` adds. Of the lines that run code, only `site.addsitedir` is understood.
pub fn paths_in_path_file(site: &Path, text: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for line in text.lines().map(str::trim_end).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if line.starts_with("import ") || line.starts_with("import\t") {
            paths.extend(line.split("addsitedir(").skip(1).filter_map(|rest| rest.split(['\'', '"']).nth(1)));
        } else {
            paths.push(line);
        }
    }
    paths.into_iter().map(|path| site.join(path).components().collect()).collect()
}

fn of_environment(scanner: &Scanner, prefix: &Path) -> Option<Vec<PathBuf>> {
    // After an upgrade of Python, a conda prefix may still have the directory of the old one.
    let interpreter = scanner.real(&prefix.join("bin/python"));
    let exact = Some(file_name(&interpreter)).filter(|name| name.starts_with("python3."));
    let own = exact.map(|python| in_prefix(scanner, prefix, python)).filter(|sites| !sites.is_empty());
    let own = own.unwrap_or_else(|| in_prefix(scanner, prefix, "python3*"));
    let first = scanner.real(own.first()?);
    let python = file_name(dir_of(&first));
    // A conda prefix does not shut out the user's own directory, as a virtual environment does.
    let Some(settings) = scanner.root.text(prefix.join("pyvenv.cfg")) else {
        return Some([of_user(scanner, python), own].concat());
    };
    let setting = |name: &str| {
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    };
    let is_open = setting("include-system-site-packages").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let base = setting("home").filter(|_| is_open).map(|home| of_interpreter(scanner, &Path::new(home).join(python)));
    Some([own, base.unwrap_or_default()].concat())
}

/// The user's own directory, then the system's, since containers install wheels there.
fn of_interpreter(scanner: &Scanner, interpreter: &Path) -> Vec<PathBuf> {
    let real = scanner.real(interpreter);
    let python = Some(file_name(&real)).filter(|name| name.starts_with("python3.")).unwrap_or("python3*");
    let prefix = dir_of(dir_of(&real));
    // Debian's own packages serve every minor release from one directory.
    let bases = [(prefix.join("local"), python), (prefix.to_owned(), python), (prefix.to_owned(), "python3")];
    let system = bases.iter().flat_map(|(prefix, python)| in_prefix(scanner, prefix, python));
    of_user(scanner, python).into_iter().chain(system).collect()
}

fn of_user(scanner: &Scanner, python: &str) -> Vec<PathBuf> {
    let in_home = || Some(Path::new(scanner.variable("HOME")?).join(".local"));
    let base = scanner.variable("PYTHONUSERBASE").map(PathBuf::from).or_else(in_home);
    let is_on = scanner.variable("PYTHONNOUSERSITE").is_none_or(|value| value == "0");
    base.filter(|_| is_on).map(|base| in_prefix(scanner, &base, python)).unwrap_or_default()
}

fn in_prefix(scanner: &Scanner, prefix: &Path, python: &str) -> Vec<PathBuf> {
    let dirs = ["lib", "lib64"].iter().flat_map(|lib| scanner.root.glob(prefix.join(lib), python));
    let sites = dirs.flat_map(|dir| ["site-packages", "dist-packages"].map(|name| dir.join(name)));
    sites.filter(|site| scanner.root.exists(site)).collect()
}
