//! Whether nvcc has a host compiler, and accepts it.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::quoted;
use crate::host::Topic;
use crate::host::node::Family;
use crate::host::software::{Compiler, Nvcc};
use crate::matrix::{Rule, Verdict};
use crate::process::quote;
use crate::stack::{Component, Finding, FindingId, Key, Requirement, Stack, Status};

const ID: FindingId = FindingId::CudaCompiler;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let Some(nvcc) = &cx.software.cuda.nvcc else { return Vec::new() };
    let mut findings = of_host_compiler(cx, nvcc);
    if let Some(clash) = against_glibc(cx, nvcc) {
        findings.retain(|finding| finding.status != Status::Ok);
        findings.push(clash);
    }
    findings.into_iter().map(|finding| finding.pass_rests_on(cx.unread(Topic::Variables))).collect()
}

fn against_glibc(cx: &CheckContext, nvcc: &Nvcc) -> Option<Finding> {
    let (prefix, version) = nvcc.toolkit.as_ref()?;
    let toolkit = cx.software.all(Component::CUDA).find(|toolkit| toolkit.prefix == *prefix)?;
    let mut stack = cx.stack.clone();
    stack.set(Key::CUDA, version.clone());
    stack.set_cuda_header(toolkit.maths_header);
    let compares_header = |rule: &Rule| rule.compared().contains(&Key::CudaHeader);
    cx.violations(&stack, ID).into_iter().find(|finding| cx.matrix.rule_of(finding).is_some_and(compares_header))
}

fn of_host_compiler(cx: &CheckContext, nvcc: &Nvcc) -> Vec<Finding> {
    let chosen = &cx.software.cuda.host_compiler;
    let lacking = match (cx.software.compilers.iter().find(|one| one.default), &chosen.program, &chosen.setting) {
        (Some(compiler), ..) => return judged(cx, nvcc, compiler),
        (None, Some(program), _) => {
            finding(Status::Skip, format!("not checked: the version of {} is not known", program.display()))
        }
        (None, None, Some((variable, choice))) => {
            finding(Status::Fail, format!("{variable} gives nvcc the compiler {choice}, which is not there"))
                .evidence(format!("{variable}={}", cx.variable(variable).unwrap_or(choice)))
                .fix(format!("correct it, or: unset {variable}"))
        }
        (None, None, None) => finding(Status::Warn, "nvcc has no host compiler, so nothing can be built".into())
            .evidence(format!("no gcc on PATH={}", cx.variable("PATH").unwrap_or_default()))
            .fix(cx.node.os.install_command("g++", "gcc-c++")),
    };
    vec![lacking.rests_on(cx.facts.unread_program())]
}

fn finding(status: Status, summary: String) -> Finding {
    Finding::new(status, ID, "cuda", summary)
}

fn judged(cx: &CheckContext, nvcc: &Nvcc, compiler: &Compiler) -> Vec<Finding> {
    let name = format!("{} {}", compiler.family.title(), compiler.version);
    let seen = format!("{} is {name}", compiler.cc.display());
    let flags = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| cx.variable(name).unwrap_or_default());
    let mut broken = violations(cx, nvcc, compiler);
    for finding in &mut broken {
        finding.evidence.push(seen.clone());
        if finding.status == Status::Fail {
            finding.fix = compiler_fix(cx, nvcc, compiler).unwrap_or(std::mem::take(&mut finding.fix));
            // With this flag nvcc goes ahead, and the build may well succeed.
            if flags.iter().any(|flags| flags.contains("-allow-unsupported-compiler")) {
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
            .fix(cx.node.os.install_command(&format!("g++ {own}"), "gcc-c++"));
        lacking.rests_on(cx.facts.unread_program())
    } else if newest(nvcc, compiler).is_some() || is_known_to_the_matrix(cx, nvcc, compiler) {
        finding(Status::Ok, format!("nvcc accepts its host compiler, {name}")).evidence(seen)
    } else {
        finding(Status::Skip, format!("not checked: whether this nvcc accepts {name}"))
    }]
}

/// The rules that this compiler breaks. nvcc obeys the limit in its own host_config.h, so that overrides the matrix's.
fn violations(cx: &CheckContext, nvcc: &Nvcc, compiler: &Compiler) -> Vec<Finding> {
    let mut broken = cx.violations(&stack_with(cx, nvcc, compiler), ID);
    let (Some(limit), Some(header)) = (newest(nvcc, compiler), &nvcc.host_config) else { return broken };
    // The header knows only major releases, so it does not override a rule about a minor one.
    let is_about_minor = |rule: &Rule| {
        rule.need.requirements(compiler.family).flat_map(Requirement::bounds).any(|bound| bound.minor() > 0)
    };
    let is_overridden = |finding: &mut Finding| {
        finding.status == Status::Fail && !cx.matrix.rule_of(finding).is_some_and(is_about_minor)
    };
    let rule = broken.extract_if(.., is_overridden).collect::<Vec<_>>().into_iter().next();
    let (maker, version) = (compiler.family.title(), &compiler.version);
    if version.major() > limit {
        let toolkit = nvcc.toolkit.as_ref().map(|(_, toolkit)| format!(" of CUDA {toolkit}")).unwrap_or_default();
        let summary = format!("nvcc{toolkit} refuses {maker} {version}: it takes {maker} up to {limit}");
        let refusal = Finding { rule: rule.and_then(|rule| rule.rule), ..finding(Status::Fail, summary) };
        broken.push(refusal.evidence(format!("{} stops at {maker} {limit}", header.display())));
    }
    broken
}

fn newest(nvcc: &Nvcc, compiler: &Compiler) -> Option<u32> {
    if compiler.family == Key::Gcc { nvcc.newest_gcc } else { nvcc.newest_clang }
}

fn stack_with(cx: &CheckContext, nvcc: &Nvcc, compiler: &Compiler) -> Stack {
    let mut stack = cx.stack.clone();
    stack.set(Key::CUDA, nvcc.toolkit.as_ref().map(|(_, version)| version.clone()));
    for family in [Key::Gcc, Key::Clang] {
        stack.set(family, (family == compiler.family).then(|| compiler.version.clone()));
    }
    stack
}

fn is_known_to_the_matrix(cx: &CheckContext, nvcc: &Nvcc, compiler: &Compiler) -> bool {
    let stack = stack_with(cx, nvcc, compiler);
    let mut limits = cx.matrix.rules().iter().filter(|rule| rule.finding == ID);
    limits.any(|rule| rule.strength.status() == Status::Fail && rule.verdict(&stack) == Verdict::Kept)
}

/// Suggests an installed compiler that fits, or else the distribution's package of such a compiler.
fn compiler_fix(cx: &CheckContext, nvcc: &Nvcc, refused: &Compiler) -> Option<Vec<String>> {
    let fitting = cx.software.compilers.iter().filter(|compiler| violations(cx, nvcc, compiler).is_empty());
    let ranked = fitting.filter_map(|one| Some((one.family == Key::Gcc, &one.version, one.cxx.as_ref()?)));
    if let Some((.., cxx)) = ranked.max() {
        return Some(vec![choose(cx, &quoted(cxx))]);
    }
    let is_refused = |limit: u32| refused.family == Key::Gcc && refused.version.major() == limit;
    let (limit, os) = (nvcc.newest_gcc.map(|limit| limit.saturating_sub(is_refused(limit).into()))?, &cx.node.os);
    let (package, cxx) = match os.family == Family::Rhel && os.id.as_deref() != Some("fedora") {
        true => (format!("gcc-toolset-{limit}-gcc-c++"), format!("/opt/rh/gcc-toolset-{limit}/root/usr/bin/g++")),
        false => (format!("gcc{limit}-c++"), format!("g++-{limit}")),
    };
    Some(vec![os.install_command(&format!("g++-{limit}"), &package), choose(cx, &cxx)])
}

/// Says how to make nvcc use `cxx`. If a variable already chooses the compiler, that variable has to change.
fn choose(cx: &CheckContext, cxx: &str) -> String {
    match &cx.software.cuda.host_compiler.setting {
        Some((variable, _)) if variable == "NVCC_CCBIN" => format!("export NVCC_CCBIN={cxx}"),
        Some((variable, _)) => format!("change the -ccbin in {variable} to {cxx}"),
        None => {
            let others = cx.variable("NVCC_PREPEND_FLAGS").map_or("", |_| r#"" $NVCC_PREPEND_FLAGS""#);
            format!("export NVCC_PREPEND_FLAGS={}{others}   # or pass it to nvcc", quote(&format!("-ccbin {cxx}")))
        }
    }
}
