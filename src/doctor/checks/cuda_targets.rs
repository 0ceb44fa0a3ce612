//! Whether nvcc still supports the GPU architectures that the environment tells builds to compile for.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::export_or_unset;
use crate::stack::{Finding, FindingId, GpuKind, Key, Status};

const ID: FindingId = FindingId::CudaArch;
/// PyTorch's extension builder reads the first, and CMake the second.
const LISTS: [&str; 2] = ["TORCH_CUDA_ARCH_LIST", "CUDAARCHS"];

pub fn check(cx: &CheckContext) -> Option<Finding> {
    // If the toolkit has dropped the node's own GPU, a shorter list of targets fixes nothing.
    if cx.violations(&cx.stack, ID).iter().any(|finding| finding.status == Status::Fail) {
        return None;
    }
    let (_, toolkit) = cx.software.cuda.nvcc.as_ref()?.toolkit.as_ref()?;
    let mut stack = cx.stack.clone();
    stack.set(Key::CUDA, toolkit.clone());
    let refusal = |entry: &str| {
        let violations = cx.matrix.violations(&stack, &[target(cx, entry)?]);
        violations.iter().map(|violation| violation.finding()).find(|rule| rule.id == ID && rule.status == Status::Fail)
    };
    let refused_in = |name: &'static str| {
        let list = cx.variable(name)?;
        let entries = list.split([';', ' ']).filter(|entry| !entry.is_empty());
        let (refused, kept): (Vec<&str>, Vec<&str>) = entries.partition(|entry| refusal(entry).is_some());
        let rule = refusal(refused.first()?)?;
        Some(Finding {
            subject: name.into(),
            summary: format!("{name} asks for {}, which nvcc of CUDA {toolkit} refuses", refused.join(" and ")),
            evidence: vec![format!("{name}={list}"), rule.summary.clone()],
            fix: vec![export_or_unset(name, &kept.join(";"))],
            ..rule
        })
    };
    LISTS.into_iter().filter_map(refused_in).reduce(|one, other| one.evidence_lines(other.evidence).fixes(other.fix))
}

/// Parses an entry such as `7.0+PTX` or `70-real`. Words such as `native` and `All` always suit the toolkit.
fn target(cx: &CheckContext, entry: &str) -> Option<GpuKind> {
    let number = entry.split(['+', '-']).next().filter(|number| number.starts_with(|c: char| c.is_ascii_digit()))?;
    cx.matrix.typed_gpu(number).ok()
}
