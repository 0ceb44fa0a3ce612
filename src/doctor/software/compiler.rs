//! Whether nvcc has a host compiler, and accepts it.

use super::{Scene, quoted};
use crate::doctor::unread::rests_on;
use crate::host::node::Family;
use crate::host::software::{Compiler, Nvcc};
use crate::matrix::Verdict;
use crate::process::quote;
use crate::stack::{Component, Finding, FindingId, Key, Stack, Status};

pub const ID: FindingId = FindingId::CudaCompiler;

pub(super) fn findings(scene: &Scene) -> Vec<Finding> {
    let cuda = &scene.software.cuda;
    let Some(nvcc) = &cuda.nvcc else { return Vec::new() };
    let mut findings = of_host_compiler(scene, nvcc);
    if let Some(clash) = against_glibc(scene, nvcc) {
        findings.retain(|finding| finding.status != Status::Ok);
        findings.push(clash);
    }
    findings
}

fn against_glibc(scene: &Scene, nvcc: &Nvcc) -> Option<Finding> {
    let (prefix, version) = nvcc.toolkit.as_ref()?;
    let toolkit = scene.software.all(Component::CUDA).find(|toolkit| toolkit.prefix == *prefix)?;
    let mut stack = scene.stack.clone();
    stack.set(Key::CUDA, version.clone());
    stack.set_cuda_header(toolkit.maths_header);
    scene
        .broken(&stack, ID)
        .into_iter()
        .find(|finding| scene.matrix.rule_of(finding).is_some_and(|rule| rule.compared().contains(&Key::CudaHeader)))
}

fn of_host_compiler(scene: &Scene, nvcc: &Nvcc) -> Vec<Finding> {
    let cuda = &scene.software.cuda;
    let compiler = scene.software.compilers.iter().find(|compiler| compiler.default);
    let install = || scene.facts.node.os.install_command("g++", "gcc-c++");
    let lacking = match (compiler, &cuda.host_compiler.program, &cuda.host_compiler.setting) {
        (Some(compiler), ..) => return judged(scene, nvcc, compiler),
        (None, Some(program), _) => {
            finding(Status::Skip, format!("not checked: the version of {} is not known", program.display()))
        }
        (None, None, Some((variable, choice))) => {
            finding(Status::Fail, format!("{variable} gives nvcc the compiler {choice}, which is not there"))
                .evidence(format!("{variable}={}", scene.variable(variable).unwrap_or(choice)))
                .fix(format!("correct it, or: unset {variable}"))
        }
        (None, None, None) => finding(Status::Warn, "nvcc has no host compiler, so nothing can be built".into())
            .evidence(format!("no gcc on PATH={}", scene.variable("PATH").unwrap_or_default()))
            .fix(install()),
    };
    vec![rests_on(lacking, scene.facts.unread_program())]
}

fn finding(status: Status, summary: String) -> Finding {
    Finding::new(status, ID, "cuda", summary)
}

fn judged(scene: &Scene, nvcc: &Nvcc, compiler: &Compiler) -> Vec<Finding> {
    let name = format!("{} {}", compiler.family.title(), compiler.version);
    let seen = format!("{} is {name}", compiler.cc.display());
    let mut broken = objections(scene, nvcc, compiler);
    for finding in &mut broken {
        finding.evidence.push(seen.clone());
        if finding.status == Status::Fail {
            finding.fix = cure(scene, nvcc).unwrap_or(std::mem::take(&mut finding.fix));
            // nvcc then tries, and may well succeed.
            if flags(scene).any(|flags| flags.contains("-allow-unsupported-compiler")) {
                finding.status = Status::Warn;
            }
        }
    }
    if !broken.is_empty() {
        return broken;
    }
    vec![if compiler.cxx.is_none() {
        let own = format!("g++-{}", compiler.version.major());
        let lacking = finding(Status::Warn, format!("{name} has no C++ compiler, which nvcc needs"))
            .evidence(format!("{seen}, with no g++ of that release beside it"))
            .fix(scene.facts.node.os.install_command(&format!("g++ {own}"), "gcc-c++"));
        rests_on(lacking, scene.facts.unread_program())
    } else if newest(nvcc, compiler).is_some() || is_known_to_the_matrix(scene, nvcc, compiler) {
        finding(Status::Ok, format!("nvcc accepts its host compiler, {name}")).evidence(seen)
    } else {
        finding(Status::Skip, format!("not checked: whether this nvcc accepts {name}"))
    }]
}

/// The toolkit's own header is what nvcc goes by, so where it states a limit it overrules the matrix's.
fn objections(scene: &Scene, nvcc: &Nvcc, compiler: &Compiler) -> Vec<Finding> {
    let mut broken = scene.broken(&stack_with(scene, nvcc, compiler), ID);
    let (Some(limit), Some(header)) = (newest(nvcc, compiler), &nvcc.host_config) else { return broken };
    let rule = broken.iter().find(|finding| finding.status == Status::Fail).cloned();
    broken.retain(|finding| finding.status != Status::Fail);
    if compiler.version.major() > limit {
        let (maker, toolkit) =
            (compiler.family.title(), nvcc.toolkit.iter().map(|(_, version)| format!(" of CUDA {version}")));
        let summary = format!(
            "nvcc{} refuses {maker} {}: it takes {maker} up to {limit}",
            toolkit.collect::<String>(),
            compiler.version
        );
        let refusal = Finding { rule: rule.and_then(|rule| rule.rule), ..finding(Status::Fail, summary) };
        broken.push(refusal.evidence(format!("{} stops at {maker} {limit}", header.display())));
    }
    broken
}

fn newest(nvcc: &Nvcc, compiler: &Compiler) -> Option<u32> {
    if compiler.family == Key::Gcc { nvcc.newest_gcc } else { nvcc.newest_clang }
}

fn stack_with(scene: &Scene, nvcc: &Nvcc, compiler: &Compiler) -> Stack {
    let mut stack = scene.stack.clone();
    stack.set(Key::CUDA, nvcc.toolkit.as_ref().map(|(_, version)| version.clone()));
    for family in [Key::Gcc, Key::Clang] {
        stack.set(family, (family == compiler.family).then(|| compiler.version.clone()));
    }
    stack
}

fn is_known_to_the_matrix(scene: &Scene, nvcc: &Nvcc, compiler: &Compiler) -> bool {
    let stack = stack_with(scene, nvcc, compiler);
    let mut limits =
        scene.matrix.rules().iter().filter(|rule| rule.finding == ID && rule.strength.status() == Status::Fail);
    limits.any(|rule| rule.verdict(&stack) == Verdict::Kept)
}

fn flags<'a>(scene: &'a Scene) -> impl Iterator<Item = &'a str> {
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].into_iter().filter_map(|name| scene.variable(name))
}

/// An installed compiler that fits, or else the distribution's package of one.
fn cure(scene: &Scene, nvcc: &Nvcc) -> Option<Vec<String>> {
    let fitting = scene.software.compilers.iter().filter(|compiler| objections(scene, nvcc, compiler).is_empty());
    let installed = fitting
        .filter_map(|compiler| Some((compiler.family == Key::Gcc, &compiler.version, compiler.cxx.as_ref()?)))
        .max();
    if let Some((.., cxx)) = installed {
        return Some(vec![choose(scene, &quoted(cxx))]);
    }
    let (limit, os) = (nvcc.newest_gcc?, &scene.facts.node.os);
    let (package, cxx) = match os.family {
        Family::Rhel if os.id.as_deref() != Some("fedora") => {
            (format!("gcc-toolset-{limit}-gcc-c++"), format!("/opt/rh/gcc-toolset-{limit}/root/usr/bin/g++"))
        }
        _ => (format!("gcc{limit}-c++"), format!("g++-{limit}")),
    };
    Some(vec![os.install_command(&format!("g++-{limit}"), &package), choose(scene, &cxx)])
}

/// A choice that is already made has to change where it is made.
fn choose(scene: &Scene, cxx: &str) -> String {
    match &scene.software.cuda.host_compiler.setting {
        Some((variable, _)) if variable == "NVCC_CCBIN" => format!("export NVCC_CCBIN={cxx}"),
        Some((variable, _)) => format!("change the -ccbin in {variable} to {cxx}"),
        None => {
            let others = scene.variable("NVCC_PREPEND_FLAGS").map_or("", |_| r#"" $NVCC_PREPEND_FLAGS""#);
            format!("export NVCC_PREPEND_FLAGS={}{others}   # or pass it to nvcc", quote(&format!("-ccbin {cxx}")))
        }
    }
}
