//! What doctor finds by following the binaries of Python packages and programs. The files are real ELF files, built
//! small, in the layout of the real wheels.

mod device_code;
mod frameworks;
mod packages;
mod programs;
mod real;
mod targets;
mod toolchain;

use serde_json::Value;

use crate::support::Ran;
use crate::support::tree::{H100, LIB, Model, Tree, compile};

const SITE: &str = "/opt/venv/lib/python3.12/site-packages";
const UV: &str = "uv pip install --python /opt/venv/bin/python3";
const TAG: &str = "cpython-312-x86_64-linux-gnu.so";
const NOTHING: [&str; 0] = [];
/// The search path of PyTorch's libraries.
const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/lib:$ORIGIN/../../nvidia/cu13/lib:\
                     $ORIGIN/../../nvidia/cudnn/lib:$ORIGIN/../../nvidia/nccl/lib";
const CUDNN_PARTS: [&str; 6] = ["graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"];

/// A shared library or a program, before it is built.
#[derive(Clone, Default)]
pub struct Binary {
    source: String,
    flags: Vec<String>,
    /// The libraries that it is linked with, as they were at that time.
    linked: Vec<Binary>,
}

impl Binary {
    fn library(soname: &str) -> Self {
        Self::default().flag("-shared").flag(&format!("-Wl,-soname,{soname}"))
    }

    pub fn module() -> Self {
        Self::default().flag("-shared")
    }

    fn program() -> Self {
        Self { source: "void _start(void) {}".into(), ..Self::default() }
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    fn with(mut self, source: &str) -> Self {
        self.source += source;
        self
    }

    fn defining(self, symbol: &str) -> Self {
        self.with(&format!("void {symbol}(void) {{}}"))
    }

    /// Gives all of its symbols this version.
    fn versioned(self, version: &str) -> Self {
        let script = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{version}.map"));
        let draft = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::write(&draft, format!("{version} {{ global: *; }};")).unwrap();
        draft.persist(&script).unwrap();
        self.flag(&format!("-Wl,--version-script,{}", script.display()))
    }

    fn linked_with(mut self, library: Self) -> Self {
        self.linked.push(library);
        self
    }

    fn needing(self, soname: &str) -> Self {
        self.linked_with(Self::library(soname))
    }

    fn using(self, symbol: &str) -> Self {
        self.with(&format!("void {symbol}(void); void use_{symbol}(void) {{ {symbol}(); }}"))
    }

    pub fn calling(self, soname: &str, symbol: &str) -> Self {
        self.using(symbol).linked_with(Self::library(soname).defining(symbol))
    }

    /// Adds `count` containers of device code. A PTX target may end in the version of its ISA, as `compute_80@8.4`.
    pub fn with_code(self, count: usize, targets: &str) -> Self {
        let entry = |target: &str| {
            let (target, isa) = target.split_once('@').unwrap_or((target, "8.0"));
            let (kind, sm) = target.split_once('_').unwrap();
            let (major, minor) = isa.split_once('.').unwrap();
            let flags =
                [('a', 0x10_0000), ('f', 0x20_0000)].iter().find(|one| sm.ends_with(one.0)).map_or(0, |one| one.1);
            let (kind, sm) = (if kind == "sm" { 2 } else { 1 }, sm.trim_end_matches(['a', 'f']));
            format!("{kind}, 64, 8, 0, 0, 0, {minor} | {major} << 16, {sm}, 0, 0, {flags}, 0, 0, 0, 0, 0, 0, 0, ")
        };
        let entries: Vec<String> = targets.split(' ').map(entry).collect();
        let container = format!("0xBA55ED50, 1 | 16 << 16, {}, 0, {}", entries.len() * 72, entries.concat());
        let name = format!("code{}", self.source.len());
        let declaration =
            format!("__attribute__((section(\".nv_fatbin\"), aligned(8), used)) static const unsigned {name}[]");
        self.with(&format!("{declaration} = {{ {} }};", container.repeat(count)))
    }

    pub fn build(&self) -> Vec<u8> {
        let dir = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
        // Equal libraries get equal paths, so that each distinct build runs once.
        let place = |library: &Self| {
            let bytes = library.build();
            let path = dir.join(format!("linked-{:08x}.so", crc32fast::hash(&bytes)));
            let draft = tempfile::NamedTempFile::new_in(dir).unwrap();
            std::fs::write(&draft, bytes).unwrap();
            draft.persist(&path).unwrap();
            path.display().to_string()
        };
        let own = ["-nostdlib", "-Wl,--no-as-needed,--allow-shlib-undefined"].map(str::to_owned).into_iter();
        let flags: Vec<String> = own.chain(self.flags.clone()).chain(self.linked.iter().map(place)).collect();
        compile(&self.source, &flags.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

impl Tree {
    /// Installs a wheel with these files, whose paths are below `site-packages`.
    fn wheel(&self, name: &str, version: &str, requires: &[&str], files: &[(&str, Vec<u8>)]) -> &Self {
        let record = format!("{SITE}/{}-{version}.dist-info", name.replace('-', "_"));
        let requires: String = requires.iter().map(|one| format!("Requires-Dist: {one}\r\n")).collect();
        self.write(&format!("{record}/METADATA"), format!("Name: {name}\r\n{requires}\r\nRequires-Dist: prose\r\n"));
        self.write(&format!("{record}/RECORD"), "");
        for (path, content) in files {
            self.write(&format!("{SITE}/{path}"), content);
            self.append(&format!("{record}/RECORD"), &format!("{path},sha256=x,{}\r\n", content.len()));
        }
        self
    }

    /// Removes a wheel and every file that it lists, as pip does.
    fn uninstall(&self, name: &str, version: &str) -> &Self {
        let record = format!("{SITE}/{}-{version}.dist-info", name.replace('-', "_"));
        for line in std::fs::read_to_string(self.path(&format!("{record}/RECORD"))).unwrap().lines() {
            self.remove(&format!("{SITE}/{}", line.split(',').next().unwrap()));
        }
        self.remove(&record)
    }

    fn doctor_for(&self, target: &str) -> Ran {
        self.run(&["doctor", "--json", "--for", target])
    }

    /// The one failure or warning that doctor raises.
    #[track_caller]
    fn only_fault(&self) -> Fault {
        only_fault(&self.doctor())
    }
}

#[derive(Debug)]
struct Fault {
    /// `id=status`.
    kind: String,
    subject: String,
    summary: String,
    evidence: String,
    fix: String,
}

fn faults(ran: &Ran) -> Vec<Fault> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let findings = ran.json()["findings"].as_array().unwrap_or_else(|| panic!("{ran:?}")).clone();
    let raised = findings.iter().filter(|one| one["status"] == "fail" || one["status"] == "warn");
    let fault = |one: &Value| Fault {
        kind: format!("{}={}", text(&one["id"]), text(&one["status"])),
        subject: text(&one["subject"]),
        summary: text(&one["summary"]),
        evidence: one["evidence"].to_string(),
        fix: text(&one["fix"][0]),
    };
    raised.map(fault).collect()
}

#[track_caller]
fn only_fault(ran: &Ran) -> Fault {
    let mut faults = faults(ran);
    assert_eq!(faults.len(), 1, "{faults:#?}");
    faults.remove(0)
}

/// A GPU node with an empty virtual environment that uv made.
fn node(gpu: Model, driver: &str) -> Tree {
    let tree = Tree::with_gpus(gpu, 1, driver);
    tree.write("/opt/venv/pyvenv.cfg", "uv = 0.9.0\n").executable("/opt/venv/bin/python3").dir(SITE);
    tree.env("PATH", "/opt/venv/bin:/usr/bin");
    tree
}

fn cudnn_files(mark: &str) -> Vec<(String, Vec<u8>)> {
    let names = CUDNN_PARTS.map(|part| format!("libcudnn_{part}.so.9")).into_iter().chain(["libcudnn.so.9".into()]);
    // The mark changes the size, by which doctor tells which wheel wrote a file.
    let file = |name: &str| [Binary::library(name).flag("-Wl,-rpath,$ORIGIN").build(), mark.into()].concat();
    names.map(|name| (format!("nvidia/cudnn/lib/{name}"), file(&name))).collect()
}

fn cudnn(tree: &Tree, name: &str, version: &str) {
    let files = cudnn_files(&format!("{name}{version}{}", "+".repeat(usize::from(name.ends_with("12")) * 9)));
    tree.wheel(
        name,
        version,
        &[],
        &files.iter().map(|(path, bytes)| (path.as_str(), bytes.clone())).collect::<Vec<_>>(),
    );
}

fn nccl(version: &str, newest_function: &str) -> Vec<u8> {
    let text = format!("const char text[] = \"NCCL version {version}+cuda13.0\";");
    Binary::library("libnccl.so.2").with(&text).defining(newest_function).build()
}

fn torch_cuda() -> Binary {
    let library = Binary::library("libtorch_cuda.so").flag(RPATH).needing("libc10.so").needing("libcudnn.so.9");
    library.calling("libnccl.so.2", "ncclDevCommCreate").calling("libcupti.so.13", "cuptiNew")
}

/// PyTorch 2.11 for CUDA 13, with the wheels that it requires.
fn install_torch(tree: &Tree, torch_cuda: &Binary) {
    let requires = [
        "cuda-toolkit[cudart,cupti]==13.0.2; platform_system == \"Linux\"",
        "nvidia-cudnn-cu13==9.19.0.56",
        "nvidia-nccl-cu13==2.28.9",
    ];
    let files = [
        ("torch/version.py", b"cuda: Optional[str] = '13.0'\n".to_vec()),
        ("torch/lib/libtorch_global_deps.so", Binary::module().flag(RPATH).needing("libcudart.so.13").build()),
        ("torch/lib/libc10.so", Binary::library("libc10.so").defining("_ZN3c105checkEj").build()),
        ("torch/lib/libtorch_cuda.so", torch_cuda.build()),
        (
            &format!("torch/_C.{TAG}"),
            Binary::module().flag(RPATH).needing("libtorch_cuda.so").using("PyErr_Clear").build(),
        ),
    ];
    tree.wheel("torch", "2.11.0", &requires, &files);
    let parts = ["nvidia-cuda-runtime==13.0.96.*; extra == 'cudart'", "nvidia-cuda-cupti==13.0.85.*; extra == 'cupti'"];
    tree.wheel("cuda-toolkit", "13.0.2", &parts, &[]);
    let runtime = Binary::library("libcudart.so.13").build();
    tree.write(&format!("{SITE}/nvidia/cu13/include/cuda_runtime_api.h"), "#define CUDART_VERSION 13000\n");
    tree.wheel("nvidia-cuda-runtime", "13.0.96", &[], &[("nvidia/cu13/lib/libcudart.so.13", runtime)]);
    let cupti = Binary::library("libcupti.so.13").defining("cuptiNew").build();
    tree.wheel("nvidia-cuda-cupti", "13.0.85", &[], &[("nvidia/cu13/lib/libcupti.so.13", cupti)]);
    let files = [
        ("nvidia/nccl/lib/libnccl.so.2", nccl("2.28.9", "ncclDevCommCreate")),
        ("nvidia/nccl/include/nccl.h", Vec::new()),
    ];
    tree.wheel("nvidia-nccl-cu13", "2.28.9", &[], &files);
    cudnn(tree, "nvidia-cudnn-cu13", "9.19.0.56");
}

/// A healthy H100 node with PyTorch.
pub fn with_torch() -> Tree {
    let tree = node(H100, "580.95.05");
    install_torch(&tree, &torch_cuda().with_code(9, "sm_80 sm_90"));
    tree
}

/// An extension of PyTorch's that fits the one of [`with_torch`].
fn extension() -> Binary {
    Binary::module().calling("libc10.so", "_ZN3c105checkEj").needing("libcudart.so.13")
}
