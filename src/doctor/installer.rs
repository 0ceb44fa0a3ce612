//! Writes the commands that change a Python environment's packages, for the installer that it was made with.
//!
//! Each command names the environment, so that it does the same whether or not the environment is active.

use itertools::Itertools;

use super::context::CheckContext;
use super::libraries::quoted;
use crate::host::binaries::{CondaClient, Installer, Origin, Package};
use crate::process::quote_all;
use crate::stack::Component;

#[derive(Clone, Copy)]
pub struct Commands<'a> {
    installer: Option<&'a Installer>,
    uses_uv: bool,
}

impl<'a> Commands<'a> {
    pub fn of(cx: &CheckContext<'a>) -> Self {
        let installer = cx.facts.binaries.as_ref().and_then(|binaries| binaries.installer.as_ref());
        Self { installer, uses_uv: cx.software.python.needs_uv }
    }

    fn pip(self, verb: &str, arguments: &[impl AsRef<str>]) -> String {
        let python = self.installer.map_or("python3".to_owned(), |installer| quoted(&installer.python));
        let arguments = quote_all(arguments.iter().map(AsRef::as_ref));
        match (self.uses_uv, verb) {
            (true, _) => format!("uv pip {verb} --python {python} {arguments}"),
            (false, "uninstall") => format!("{python} -m pip uninstall --yes {arguments}"),
            (false, _) => format!("{python} -m pip {verb} {arguments}"),
        }
    }

    /// Installs requirements such as `torch==2.9.0`, with their dependencies.
    pub fn install(self, requirements: &[impl AsRef<str>]) -> String {
        self.pip("install", requirements)
    }

    pub fn uninstall(self, names: &[impl AsRef<str>]) -> String {
        self.pip("uninstall", names)
    }

    /// Installs the files of these requirements afresh, and changes no other package.
    pub fn replace(self, requirements: &[String]) -> String {
        self.install(&[&["--force-reinstall".to_owned(), "--no-deps".to_owned()], requirements].concat())
    }

    /// Installs the newest release of `name` that agrees with the `kept` requirements.
    pub fn upgrade(self, name: &str, kept: &[String]) -> String {
        let flags = if self.uses_uv { vec!["--upgrade-package", name, name] } else { vec!["--upgrade", name] };
        self.install(&flags.into_iter().chain(kept.iter().map(String::as_str)).collect::<Vec<_>>())
    }

    /// Installs the same release of a package again.
    pub fn reinstall(self, package: &Package) -> String {
        match &package.origin {
            Origin::Conda => {
                self.conda(&["--force-reinstall".to_owned(), format!("{}={}", package.name, package.version)])
            }
            Origin::Index => self.replace(&[vec![exactly(package)], index_of(package)].concat()),
            Origin::Source(_) | Origin::Editable(_) => self.rebuild(package),
            Origin::Elsewhere => format!("install {} again, from where it came", package.name),
        }
    }

    /// Compiles a package here, against what is installed.
    pub fn rebuild(self, package: &Package) -> String {
        self.rebuild_with("", package)
    }

    /// `assignment` is put before the installer, such as `CUDAARCHS=90 `.
    pub fn rebuild_with(self, assignment: &str, package: &Package) -> String {
        let source = match &package.origin {
            Origin::Source(dir) => vec![dir.display().to_string()],
            Origin::Editable(dir) => vec!["--editable".to_owned(), dir.display().to_string()],
            Origin::Elsewhere => vec![".".to_owned()],
            Origin::Index | Origin::Conda => {
                let public = exactly(package).split('+').next().unwrap_or_default().to_owned();
                vec!["--no-binary".to_owned(), package.name.clone(), public]
            }
        };
        let flags = vec!["--no-cache-dir".to_owned(), "--no-build-isolation".to_owned()];
        let command = format!("{assignment}{}", self.replace(&[flags, source].concat()));
        match package.build_dirs.as_slice() {
            _ if package.origin == Origin::Elsewhere => {
                format!("in a clean copy of the source of {}: {command}", package.name)
            }
            [] => command,
            dirs => format!("rm -r {} && {command}", dirs.iter().map(|dir| quoted(dir)).join(" ")),
        }
    }

    pub fn conda(self, specs: &[String]) -> String {
        match self.installer.and_then(|installer| installer.conda.as_ref()) {
            Some((_, CondaClient::Pixi)) if specs.first().is_some_and(|first| first.starts_with('-')) => {
                "pixi reinstall".into()
            }
            Some((_, CondaClient::Pixi)) => format!("pixi add {}", quote_all(specs)),
            Some((prefix, client)) => format!("{client} install --prefix {} {}", quoted(prefix), quote_all(specs)),
            None => format!("conda install {}", quote_all(specs)),
        }
    }

    pub fn has_conda(self) -> bool {
        self.installer.is_some_and(|installer| installer.conda.is_some())
    }
}

/// `torch==2.10.0+cu128`.
pub fn exactly(package: &Package) -> String {
    if package.version.is_empty() { package.name.clone() } else { format!("{}=={}", package.name, package.version) }
}

/// The flags that choose the index of a framework's or companion's build, such as PyTorch's for `+cu128`.
pub fn index_of(package: &Package) -> Vec<String> {
    let mut frameworks = Component::frameworks().map(|(_, framework)| framework);
    let own = frameworks.find(|one| one.rank_of(&package.name).is_some() || one.companions.contains_key(&package.name));
    let tag = package
        .version
        .split_once('+')
        .map(|(_, tag)| tag)
        .filter(|tag| regex::regex!("^(cu[0-9]+|cpu)$").is_match(tag));
    let index = own.and_then(|framework| framework.index.as_ref()).zip(tag);
    index.map(|(index, tag)| vec!["--index-url".to_owned(), format!("{index}{tag}")]).unwrap_or_default()
}
