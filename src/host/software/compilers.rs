//! Finds every GCC and Clang, and the compiler that nvcc would use, without running any of them.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::model::{Compiler, HostCompiler, Nvcc};
use super::scanner::{Scanner, dir_of, distinct, file_name};
use super::version_text::three_fields;
use crate::host::loader::Elf;
use crate::stack::{Key, Version};

/// Compiler wrappers, which pass the work to the next compiler on `PATH`.
const WRAPPERS: [&str; 4] = ["ccache", "sccache", "distcc", "icecc"];
const SCRIPT_LIMIT: u64 = 8 << 10;

pub fn inspect(scanner: &Scanner, nvcc: Option<&Nvcc>) -> (Vec<Compiler>, HostCompiler) {
    let setting = setting(scanner);
    let program = chosen(scanner, nvcc, setting.as_ref().map(|(_, choice)| choice.as_str()));
    let default = program.iter().filter_map(|program| compiler(scanner, &c_driver(scanner, program)));
    let mut compilers: Vec<Compiler> = default.map(|compiler| Compiler { default: true, ..compiler }).collect();
    let mut seen: Vec<PathBuf> = compilers.iter().map(|compiler| scanner.real(&compiler.cc)).collect();
    for path in candidates(scanner) {
        let real = scanner.real(&path);
        if !seen.contains(&real) {
            seen.push(real);
            compilers.extend(compiler(scanner, &path));
        }
    }
    (compilers, HostCompiler { setting, program })
}

/// The last `-ccbin` on nvcc's command line wins, and any wins over `NVCC_CCBIN`.
fn setting(scanner: &Scanner) -> Option<(String, String)> {
    let in_flags = |name: &str| Some((name.to_owned(), ccbin_in(scanner.variable(name)?)?));
    let plain = || Some(("NVCC_CCBIN".to_owned(), scanner.variable("NVCC_CCBIN")?.to_owned()));
    in_flags("NVCC_APPEND_FLAGS").or_else(|| in_flags("NVCC_PREPEND_FLAGS")).or_else(plain)
}

pub fn ccbin_in(flags: &str) -> Option<String> {
    let words = shlex::split(flags)?;
    words.iter().enumerate().rev().find_map(|(at, word)| {
        let rest = word.strip_prefix("-ccbin").or_else(|| word.strip_prefix("--compiler-bindir"))?;
        if rest.is_empty() { words.get(at + 1).cloned() } else { rest.strip_prefix('=').map(str::to_owned) }
    })
}

fn chosen(scanner: &Scanner, nvcc: Option<&Nvcc>, choice: Option<&str>) -> Option<PathBuf> {
    // An image has no variables. A shell that starts there would have /usr/bin on its default PATH.
    let path = if scanner.variable("PATH").is_some() { scanner.path.clone() } else { vec!["/usr/bin".into()] };
    let dirs: Vec<PathBuf> = nvcc.map(|nvcc| nvcc.own_dir(scanner)).into_iter().chain(path).collect();
    let is_wrapper = |path: &Path| WRAPPERS.contains(&file_name(&scanner.real(path)));
    let is_compiler = |path: &PathBuf| scanner.is_program(path) && !is_wrapper(path);
    let on_path = |name: &str| dirs.iter().map(|dir| dir.join(name)).find(is_compiler);
    let program = match choice.map(Path::new) {
        None => on_path("gcc"),
        Some(name) if !name.is_absolute() => on_path(name.to_str()?),
        Some(path) if is_wrapper(path) => on_path(file_name(path)),
        Some(path) => {
            [path.to_owned(), path.join("gcc"), path.join("g++")].into_iter().find(|path| scanner.is_program(path))
        }
    }?;
    // Debian's toolkit has a script of its own, which runs the first installed compiler of those that it names.
    if dir_of(&program).ends_with("nvidia-cuda-toolkit/bin") && scanner.root.read_link(&program).is_none() {
        let script = String::from_utf8_lossy(&scanner.root.bytes(&program, SCRIPT_LIMIT)?).into_owned();
        let words = script.split(|c: char| !c.is_ascii_alphanumeric() && !"-+.".contains(c));
        return words.filter(|word| word.starts_with("gcc-")).find_map(|name| scanner.which(name));
    }
    Some(program)
}

fn candidates(scanner: &Scanner) -> Vec<PathBuf> {
    let root = scanner.root;
    let apart = root.glob("/opt/rh", "*toolset-*/root/usr/bin").into_iter().chain(root.glob("/usr/lib", "llvm-*/bin"));
    let dirs = scanner.path.iter().cloned().chain(["/usr/bin".into()]).chain(apart);
    let in_dir = |dir: PathBuf| {
        let numbered =
            gcc_releases(scanner, dir_of(&dir)).into_iter().map(|(release, _)| format!("gcc-{}", release.major()));
        let names = ["gcc".to_owned(), "clang".to_owned()].into_iter().chain(numbered);
        names.map(|name| dir.join(name)).filter(|path| scanner.is_program(path)).collect::<Vec<_>>()
    };
    distinct(dirs.map(|dir| scanner.real(&dir))).into_iter().flat_map(in_dir).collect()
}

/// `gcc-12` for `g++-12`, where it exists.
fn c_driver(scanner: &Scanner, program: &Path) -> PathBuf {
    let name = file_name(program).replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc");
    Some(program.with_file_name(name)).filter(|cc| scanner.is_program(cc)).unwrap_or_else(|| program.to_owned())
}

fn compiler(scanner: &Scanner, cc: &Path) -> Option<Compiler> {
    let real = scanner.real(cc);
    let (name, prefix) = (file_name(&real), dir_of(dir_of(&real)));
    let number = release_in_name(&real);
    let (family, version) = if name.contains("clang") {
        (Key::Clang, clang_version(scanner, prefix, number)?)
    } else if name.contains("gcc") || name.contains("g++") || name.contains("-gnu-c") {
        (Key::Gcc, gcc_version(scanner, &real, number)?)
    } else {
        return None;
    };
    let cxx = [cc, &real].map(|cc| cc.with_file_name(cxx_name(file_name(cc))));
    // A `g++` that belongs to another release can't be used with this `gcc`.
    let is_of_release = |cxx: &Path| release_in_name(&scanner.real(cxx)).is_none_or(|one| one.agrees_with(&version));
    let cxx = cxx.into_iter().find(|cxx| scanner.is_program(cxx) && is_of_release(cxx));
    Some(Compiler { family, version, cc: cc.to_owned(), cxx, default: false })
}

/// 12 for `gcc-12`.
fn release_in_name(program: &Path) -> Option<Version> {
    file_name(program).rsplit_once('-')?.1.parse().ok()
}

fn cxx_name(cc: &str) -> String {
    let pairs = [("++", "++"), ("clang", "clang++"), ("gcc", "g++"), ("cc", "c++")];
    pairs.iter().find(|(c, _)| cc.contains(c)).map_or_else(String::new, |(c, cxx)| cc.replacen(c, cxx, 1))
}

fn clang_version(scanner: &Scanner, prefix: &Path, number: Option<Version>) -> Option<Version> {
    let names = ["lib/clang", "lib64/clang"].into_iter().flat_map(|dir| scanner.root.list(prefix.join(dir)));
    let releases = names.filter_map(|name| name.parse::<Version>().ok());
    releases.filter(|release| number.as_ref().is_none_or(|number| release.starts_with(number))).max().or(number)
}

fn gcc_version(scanner: &Scanner, real: &Path, number: Option<Version>) -> Option<Version> {
    let is_whole = |(_, dir): &(Version, PathBuf)| scanner.root.exists(dir.join("crtbegin.o"));
    let installed = || {
        let whole = gcc_releases(scanner, dir_of(dir_of(real))).into_iter().filter(is_whole);
        whole.map(|(release, _)| release).sorted_by(|a, b| b.cmp(a)).collect()
    };
    let releases = number.map_or_else(installed, |number| vec![number]);
    // The `gcc` program holds its whole version as a string, which also tells apart several releases in one prefix.
    let elf = Elf::open(scanner.root, real).ok();
    let stated = releases.iter().find_map(|release| {
        elf.as_ref()?.find(".rodata", &format!("\0{}.", release.major()), |rest| {
            three_fields(&release.major().to_string(), rest.split(' ').next()?)
        })
    });
    stated.or_else(|| releases.into_iter().next())
}

/// The directories `lib/gcc/TRIPLE/RELEASE` that are for this machine.
fn gcc_releases(scanner: &Scanner, prefix: &Path) -> Vec<(Version, PathBuf)> {
    let pattern = format!("{}-*/*", scanner.loader.system.machine.name.replace("ppc", "p*pc"));
    let dirs = ["lib/gcc", "lib64/gcc"].into_iter().flat_map(|dir| scanner.root.glob(prefix.join(dir), &pattern));
    dirs.filter_map(|dir| Some((file_name(&dir).parse().ok()?, dir))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_spelling_of_ccbin() {
        assert_eq!(ccbin_in(" -O2 -ccbin=/a/g++").as_deref(), Some("/a/g++"));
        assert_eq!(ccbin_in("-ccbin g++-11 --compiler-bindir '/my tools'").as_deref(), Some("/my tools"));
        assert_eq!(ccbin_in("-O2 -ccbin"), None);
    }
}
