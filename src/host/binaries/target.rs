//! Works out what `--for` names: a program, a shared library, a Python environment or a Python package.

use std::path::{Path, PathBuf};

use super::binary::has_python_tag;
use super::installed::{Installed, framework_of};
use crate::host::loader::{Elf, ElfError};
use crate::host::software::{Environment, Scanner, dir_of, file_name, is_environment};
use crate::host::{Root, Scope, Target, Variables, variables};
use crate::stack::{Error, ErrorCode, Result, nearest, normalised};

/// The `PATH` of an image that sets none, as Docker has it.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn select(typed: &str, root: &Root, scope: Scope) -> Result<Scope> {
    let root = &root.unrecorded();
    let mut variables = variables(root, &scope);
    variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    let mut selection = Selection { root, scope: Scope { variables: Some(variables), ..scope } };
    let target = selection.find(typed.trim())?;
    Ok(Scope { target: Some(target), ..selection.scope })
}

struct Selection<'a> {
    root: &'a Root,
    scope: Scope,
}

impl Selection<'_> {
    fn find(&mut self, typed: &str) -> Result<Target> {
        let path = self.root.absolute(Path::new(typed));
        let file = self.root.metadata(&path).filter(|_| !typed.is_empty());
        if file.as_ref().is_some_and(|file| file.is_dir() && is_environment(self.root, &path)) {
            return Ok(self.activate(&path, None));
        }
        if !typed.contains('/') && !typed.starts_with('.') {
            if let Some(path) = self.module_file(typed).filter(|_| file.is_none()) {
                return Ok(Target::Module { path });
            }
            // A directory of this name is more likely the package's source than what is meant.
            let package = file
                .as_ref()
                .is_none_or(|file| file.is_dir())
                .then(|| self.package(|installed| installed.find(typed).map(|one| one.name.clone())));
            if let Some(package) = package.flatten() {
                return Ok(package);
            }
            if let Some(program) =
                self.scan(|scanner| scanner.which(typed)).filter(|_| file.is_none() && !typed.is_empty())
            {
                return self.file(&program);
            }
        }
        match file {
            Some(file) if file.is_dir() => self.directory(&path),
            Some(_) => self.file(&path),
            None => Err(self.not_found(typed, &path)),
        }
    }

    /// The file of an extension module that is named as a traceback names it, such as `vllm._C`.
    fn module_file(&self, typed: &str) -> Option<PathBuf> {
        typed.find('.')?;
        self.installed(|installed| {
            let mut modules = installed.binaries().filter(|binary| binary.is_extension_module());
            modules.find(|binary| binary.module() == typed).map(|binary| binary.path.clone())
        })
    }

    fn directory(&mut self, dir: &Path) -> Result<Target> {
        if is_environment(self.root, &dir.join(".venv")) {
            return Ok(self.activate(&dir.join(".venv"), None));
        }
        let environment = self.activate_around(dir);
        if let Some(environment) =
            environment.filter(|_| file_name(dir).ends_with("-packages") || file_name(dir) == "bin")
        {
            return Ok(environment);
        }
        let is_in_site = file_name(dir_of(dir)).ends_with("-packages");
        let is_source = !is_in_site && self.root.exists(dir.join("__init__.py"));
        self.scope.import_dir = is_source.then(|| dir_of(dir).to_owned());
        let name = |installed: &Installed| Some(installed.find(file_name(dir))?.name.clone());
        let package = (is_in_site || is_source).then(|| self.package(name)).flatten();
        let interpreter = || self.root.exists(dir.join("bin/python3")).then(|| dir.join("bin/python3"));
        match (package, interpreter()) {
            (Some(package), _) => Ok(package),
            (None, Some(interpreter)) => self.file(&interpreter),
            (None, None) => {
                Err(unusable(dir, "is a directory, but not a Python environment or a package with binaries"))
            }
        }
    }

    fn file(&mut self, path: &Path) -> Result<Target> {
        let (name, owned) = (file_name(path), path.to_owned());
        if regex::regex!(r"^python[0-9.]*t?$").is_match(name) {
            return Ok(self.activate(dir_of(dir_of(path)), Some(path)));
        }
        let is_module = has_python_tag(name);
        let start = self.root.bytes(path, 512).ok_or_else(|| unusable(path, "cannot be read"))?;
        match Elf::open(self.root, path) {
            Ok(elf) if elf.is_program() => Ok(Target::Program { path: owned }),
            Ok(elf) if !elf.is_shared => Err(unusable(path, "is an object file, which can't be loaded")),
            Err(ElfError::Damaged) if !start.starts_with(b"\x7fELF") && !name.contains(".so") => {
                self.script(path, &start)
            }
            _ if is_module || path.iter().any(|part| part.to_string_lossy().ends_with("-packages")) => {
                self.activate_around(path);
                Ok(Target::Module { path: owned })
            }
            Ok(elf) if elf.dynamic.needed.iter().any(|name| is_frameworks(name)) && self.has_framework() => {
                Ok(Target::Module { path: owned })
            }
            Ok(_) => Ok(Target::Library { path: owned }),
            Err(_) if name.contains(".so") => Ok(Target::Library { path: owned }),
            Err(_) => Ok(Target::Program { path: owned }),
        }
    }

    /// A Python script stands for the package that installed it, or else for the environment that runs it.
    fn script(&mut self, path: &Path, start: &[u8]) -> Result<Target> {
        let start = String::from_utf8_lossy(start);
        // An installer that can't fit the interpreter's path into `#!` puts it on the next line, after `exec`.
        let lines = start.strip_prefix("#!").map(|rest| rest.split_inclusive('\n').take(2).collect::<String>());
        let python = regex::regex!(r#"(?:^|[\s'"])((?:/[^'"\n]*/)?python[0-9.]*t?)(?:$|[\s'"])"#);
        match lines.as_deref().and_then(|lines| Some(Path::new(python.captures(lines)?.get(1)?.as_str()))) {
            Some(interpreter) if interpreter.is_absolute() && !self.root.exists(interpreter) => {
                return Err(unusable(
                    path,
                    &format!("is to be run by {}, which does not exist", interpreter.display()),
                ));
            }
            Some(interpreter) if interpreter.is_absolute() => {
                drop(self.activate(dir_of(dir_of(interpreter)), Some(interpreter)))
            }
            None if !file_name(path).ends_with(".py") => {
                return Err(unusable(
                    path,
                    "is not a program, a library or a Python script, so what it loads is not known",
                ));
            }
            _ => {}
        }
        let root = self.root;
        let owner = |installed: &Installed| {
            Some(installed.all.iter().find(|one| one.has_script(root, file_name(path)))?.name.clone())
        };
        Ok((file_name(dir_of(path)) == "bin").then(|| self.package(owner)).flatten().unwrap_or_else(|| {
            self.scope.import_dir = Some(dir_of(path).to_owned());
            Target::Script { path: path.to_owned() }
        }))
    }

    fn activate_around(&mut self, path: &Path) -> Option<Target> {
        let prefix = path.ancestors().find(|dir| is_environment(self.root, dir))?;
        Some(self.activate(prefix, None))
    }

    fn activate(&mut self, prefix: &Path, interpreter: Option<&Path>) -> Target {
        let variables = self.scope.variables.get_or_insert_default();
        variables.retain(|name, _| name != "VIRTUAL_ENV" && name != "CONDA_PREFIX");
        let bin = interpreter.map_or_else(|| prefix.join("bin"), |interpreter| dir_of(interpreter).to_owned());
        variables.entry("PATH".into()).and_modify(|list| *list = format!("{}:{list}", bin.display()));
        for (name, mark) in [("VIRTUAL_ENV", "pyvenv.cfg"), ("CONDA_PREFIX", "conda-meta")] {
            variables
                .extend(self.root.exists(prefix.join(mark)).then(|| (name.to_owned(), prefix.display().to_string())));
        }
        self.scope.interpreter = Some(interpreter.map_or_else(|| bin.join("python"), Path::to_owned));
        Target::Environment { path: interpreter.unwrap_or(prefix).to_owned() }
    }

    fn scan<T>(&self, read: impl FnOnce(&Scanner) -> T) -> T {
        read(&Scanner::new(self.root, &self.scope, self.scope.variables.as_ref().unwrap_or(&Variables::new())))
    }

    fn installed<T>(&self, read: impl FnOnce(&Installed) -> T) -> T {
        self.scan(|scanner| read(&Installed::read(self.root, &Environment::find(scanner))))
    }

    fn package(&self, name: impl FnOnce(&Installed) -> Option<String>) -> Option<Target> {
        self.installed(name).map(|name| Target::Package { name })
    }

    fn has_framework(&self) -> bool {
        self.installed(|installed| installed.all.iter().any(|one| framework_of(&one.name).is_some()))
    }

    fn not_found(&self, typed: &str, path: &Path) -> Error {
        if let Some(problem) = self.root.problems().iter().find(|problem| path.starts_with(&problem.path)) {
            return problem.error("it can't be judged");
        }
        if typed.contains('/') {
            let hint = if self.root.is_live() { "check the path" } else { "give the path as it is inside that system" };
            return ErrorCode::BadProgram.error(format!("{} does not exist", path.display())).hint(hint);
        }
        let similar = self.installed(|installed| {
            nearest(&normalised(typed), installed.all.iter().map(|one| one.name.as_str())).map(str::to_owned)
        });
        let hint = similar.map_or("activate the environment that has it, or give a path".to_owned(), |name| {
            format!("did you mean {name}?")
        });
        ErrorCode::BadProgram
            .error(format!("`{typed}` is not a file, a package of the active Python, or a program on PATH"))
            .hint(hint)
    }
}

fn is_frameworks(library: &str) -> bool {
    crate::stack::Component::frameworks().any(|(_, framework)| framework.has_library(library))
}

fn unusable(path: &Path, why: &str) -> Error {
    let hint = "--for takes a program, a shared library, a Python environment or the name of a Python package";
    ErrorCode::BadProgram.error(format!("{} {why}", path.display())).hint(hint)
}
