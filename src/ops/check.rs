//! `gpuenv check`: turns the versions that a user typed into a stack, and judges that stack by the matrix.

use std::collections::BTreeMap;

use super::context::Context;
use crate::matrix::{BuildName, Frameworks, Judge, Matrix};
use crate::stack::{Component, CudaHeader, GpuKind, Key, Report, Requirement, Result, Stack, Value, Version};

/// A stack as it was typed. The matrix is needed to resolve its ranges and its names.
#[derive(Default, PartialEq)]
pub struct TypedStack {
    pub versions: BTreeMap<Component, Requirement>,
    pub builds: Vec<BuildName>,
    /// A version of MLNX_OFED or of DOCA-OFED.
    pub ofed: Option<String>,
    pub gcc: Option<Version>,
    /// Product names or compute capabilities.
    pub gpus: Vec<String>,
    /// The values of `--given`, which override those derived from the other fields.
    pub given: Vec<(Key, Value)>,
}

pub fn check(context: &Context, typed: &TypedStack) -> Result<Report> {
    let matrix = context.matrix()?;
    let (mut stack, gpus) = (typed.stack(&matrix)?, typed.gpus(&matrix)?);
    let mut others = Vec::from_iter(matrix.infer_glibc(&mut stack));
    let frameworks = if typed.builds.is_empty() { Frameworks::default() } else { matrix.frameworks()? };
    let as_typed = stack.clone();
    let judge = Judge { matrix: &matrix, frameworks: &frameworks, stack: &as_typed, gpus: &gpus };
    let choices = typed.builds.iter().map(|name| judge.choose(name)).collect::<Result<Vec<_>>>()?;
    for choice in &choices {
        // A series or a range that admits the build's own release of a library stands for that release.
        for (component, wanted) in typed.versions.iter().filter(|(_, wanted)| !wanted.is_latest()) {
            let preferred = choice.preferred(*component).and_then(|pin| matrix.newest_taken(*component, &pin).ok());
            if let Some(release) = preferred.filter(|release| wanted.matches_release(release)) {
                stack.set(*component, release);
            }
        }
        stack.set(choice.component, choice.version.clone());
        Key::built_for(choice.component).into_iter().for_each(|key| stack.set(key, choice.cuda().cloned()));
    }
    let judge = Judge { stack: &stack, ..judge };
    others.extend(choices.iter().flat_map(|choice| judge.findings(choice)));
    let mut report = matrix.check(&stack, &gpus, others);
    report.stack.extend(choices.into_iter().map(|choice| (choice.component.to_string(), choice.name)));
    Ok(report)
}

impl TypedStack {
    fn stack(&self, matrix: &Matrix) -> Result<Stack> {
        let mut wanted = self.versions.clone();
        wanted.extend(self.ofed.as_deref().map(|text| matrix.typed_ofed(text)).transpose()?);
        let mut stack = Stack::default();
        for (component, requirement) in &wanted {
            stack.set(*component, matrix.newest_taken(*component, requirement)?);
        }
        stack.set(Key::Gcc, self.gcc.clone());
        stack.set(Key::Gdrdrv, stack.version(Key::GDRCOPY).cloned());
        stack.set_cuda_header(stack.get(Key::CUDA).map(|_| CudaHeader::Stock));
        if stack.get(Key::DRIVER).is_some() {
            stack.set_word(Key::DriverSource, "stock");
        }
        for (key, value) in &self.given {
            match value {
                Value::Version(version) => stack.set(*key, version.clone()),
                Value::Word(word) => stack.set_word(*key, word),
            }
        }
        Ok(stack)
    }

    fn gpus(&self, matrix: &Matrix) -> Result<Vec<GpuKind>> {
        let class = self.given.iter().rfind(|(key, _)| *key == Key::GpuClass);
        let class = class.and_then(|(_, word)| word.to_string().parse().ok());
        let kind = |text: &String| matrix.typed_gpu(text).map(|kind| GpuKind { class: class.or(kind.class), ..kind });
        self.gpus.iter().map(kind).collect()
    }
}
