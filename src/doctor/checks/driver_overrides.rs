//! Whether a toolkit's stub or a forward-compatibility libcuda loads in place of the driver's own library.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{is_system_dir, loads};
use crate::doctor::unread::pass_rests_on;
use crate::host::Topic;
use crate::host::software::Library;
use crate::stack::{Finding, FindingId, Key, Status};

const STUB: FindingId = FindingId::DriverStub;
const COMPAT: FindingId = FindingId::DriverCompat;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let compat =
        compat(cx).into_iter().flatten().map(|compat| pass_rests_on(compat, cx.facts.unread(&[Topic::Variables])));
    // A container that is given its GPUs is given the driver's libraries with them.
    let without_gpus = cx.node.os.container.then_some(FindingId::DriverDeviceNodes);
    let with_cause = |finding: Finding| {
        let cause = without_gpus.filter(|_| finding.status >= Status::Warn);
        finding.may_follow_from(cause)
    };
    stub(cx).into_iter().chain(compat).map(with_cause).collect()
}

fn stub(cx: &CheckContext) -> Option<Finding> {
    let stub = |name| Some((name, cx.software.libraries.get(name).filter(|library| library.stub)?));
    let stubs: Vec<_> = ["libcuda.so.1", "libnvidia-ml.so.1", "libcuda.so"].into_iter().filter_map(stub).collect();
    let (name, _) = stubs.first()?;
    let (status, effect) = match *name {
        _ if cx.node.gpus.is_empty() => (Status::Info, "which is enough to build, but not to run on a GPU"),
        "libcuda.so.1" => (Status::Fail, "so no CUDA program can start"),
        "libcuda.so" => (Status::Warn, "so programs that open it by that name, such as Numba, find no GPU"),
        _ => (Status::Fail, "so nvidia-smi and NCCL cannot query the GPUs"),
    };
    let mut finding = Finding::new(status, STUB, *name, format!("A toolkit's stub loads as {name}, {effect}"));
    finding.evidence = stubs.iter().map(|(_, library)| loads(library)).collect();
    finding.fix = stubs.iter().map(|(_, library)| cx.removal(library)).collect();
    finding.fix.dedup();
    Some(finding)
}

fn compat(cx: &CheckContext) -> Option<Vec<Finding>> {
    let library = cx.software.libraries.get("libcuda.so.1").filter(|library| library.compat)?;
    let with_fix = |mut finding: Finding| {
        finding.fix = vec![compat_fix(cx, library)];
        finding.evidence(loads(library))
    };
    let broken = cx.violations(&cx.stack, COMPAT);
    if !broken.is_empty() {
        return Some(broken.into_iter().map(with_fix).collect());
    }
    let (version, module) = (library.version.as_ref()?, cx.stack.version(Key::DRIVER)?);
    let finding = |status, summary: String| Finding::new(status, COMPAT, "libcuda.so.1", summary);
    Some(vec![if version < module {
        let summary =
            format!("The forward-compatibility libcuda {version} loads, and is older than the driver {module}");
        with_fix(finding(Status::Fail, summary)).evidence(format!("the loaded kernel module is {module}"))
    } else if version == module {
        finding(
            Status::Info,
            format!("A forward-compatibility libcuda loads; it is the driver's own release, {module}"),
        )
    } else if cx.gpus.iter().any(|gpu| gpu.class.is_none()) {
        finding(
            Status::Skip,
            format!("not checked: whether this GPU can use the forward-compatibility libcuda {version}"),
        )
    } else {
        finding(Status::Ok, format!("The forward-compatibility libcuda {version} runs over the driver {module}"))
            .evidence(loads(library))
    }])
}

fn compat_fix(cx: &CheckContext, library: &Library) -> String {
    match library.path.parent().filter(|dir| is_system_dir(dir)) {
        Some(_) if cx.node.os.container => {
            "remove /usr/local/cuda/compat from the image, and start the container again".into()
        }
        _ => cx.removal(library),
    }
}
