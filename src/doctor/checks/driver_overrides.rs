//! Whether a toolkit's stub or a forward-compatibility libcuda loads in place of the driver's own library.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{is_system_dir, loads};
use crate::host::Topic;
use crate::stack::{Finding, FindingId, Key, Status};

const STUB: FindingId = FindingId::DriverStub;
const COMPAT: FindingId = FindingId::DriverCompat;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let compat = compat(cx).into_iter().flatten().map(|compat| compat.pass_rests_on(cx.unread(Topic::Variables)));
    // A container that is given its GPUs is given the driver's libraries with them.
    let with_cause = |finding: Finding| match cx.node.os.container && finding.status >= Status::Warn {
        true => finding.may_follow_from([FindingId::DriverDeviceNodes]),
        false => finding,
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
    let finding = Finding::new(status, STUB, *name, format!("A toolkit's stub loads as {name}, {effect}"));
    let libraries = stubs.iter().map(|(_, library)| *library);
    Some(finding.evidence_lines(libraries.clone().map(loads)).fixes(libraries.map(|one| cx.removal(one)).dedup()))
}

fn compat(cx: &CheckContext) -> Option<Vec<Finding>> {
    let library = cx.software.libraries.get("libcuda.so.1").filter(|library| library.compat)?;
    let fix = match cx.node.os.container && library.path.parent().is_some_and(is_system_dir) {
        true => "remove /usr/local/cuda/compat from the image, and start the container again".into(),
        false => cx.removal(library),
    };
    let with_fix = |finding| Finding { fix: vec![fix.clone()], ..finding }.evidence(loads(library));
    let broken = cx.violations(&cx.stack, COMPAT);
    if !broken.is_empty() {
        return Some(broken.into_iter().map(with_fix).collect());
    }
    let (version, module) = (library.version.as_ref()?, cx.stack.version(Key::DRIVER)?);
    let finding = |status, summary: String| Finding::new(status, COMPAT, "libcuda.so.1", summary);
    let name = format!("forward-compatibility libcuda {version}");
    Some(vec![if version < module {
        let older = finding(Status::Fail, format!("The {name} loads, and is older than the driver {module}"));
        with_fix(older).evidence(format!("the loaded kernel module is {module}"))
    } else if version == module {
        let summary = format!("A forward-compatibility libcuda loads; it is the driver's own release, {module}");
        finding(Status::Info, summary)
    } else if cx.gpus.iter().any(|gpu| gpu.class.is_none()) {
        finding(Status::Skip, format!("not checked: whether this GPU can use the {name}"))
    } else {
        finding(Status::Ok, format!("The {name} runs over the driver {module}")).evidence(loads(library))
    }])
}
