//! Stand-ins for the driver's libraries that win the loader's search.

use super::{Scene, is_system_dir, loads};
use crate::host::software::Library;
use crate::stack::{Finding, FindingId, Key, Status};

const STUB: FindingId = FindingId::DriverStub;
const COMPAT: FindingId = FindingId::DriverCompat;

pub(super) fn findings(scene: &Scene) -> Vec<Finding> {
    stub(scene).into_iter().chain(compat(scene).unwrap_or_default()).collect()
}

fn stub(scene: &Scene) -> Option<Finding> {
    let stub = |name| Some((name, scene.software.libraries.get(name).filter(|library| library.stub)?));
    let stubs: Vec<_> = ["libcuda.so.1", "libnvidia-ml.so.1", "libcuda.so"].into_iter().filter_map(stub).collect();
    let (name, _) = stubs.first()?;
    let (status, effect) = match *name {
        _ if scene.facts.node.gpus.is_empty() => (Status::Info, "which is enough to build, but not to run on a GPU"),
        "libcuda.so.1" => (Status::Fail, "so no CUDA program can start"),
        "libcuda.so" => (Status::Warn, "so programs that open it by that name, such as Numba, find no GPU"),
        _ => (Status::Fail, "so nvidia-smi and NCCL cannot query the GPUs"),
    };
    let mut finding = Finding::new(status, STUB, *name, format!("A toolkit's stub loads as {name}, {effect}"));
    finding.evidence = stubs.iter().map(|(_, library)| loads(library)).collect();
    finding.fix = stubs.iter().map(|(_, library)| scene.removal(library)).collect();
    finding.fix.dedup();
    Some(finding)
}

fn compat(scene: &Scene) -> Option<Vec<Finding>> {
    let library = scene.software.libraries.get("libcuda.so.1").filter(|library| library.compat)?;
    let with_cure = |mut finding: Finding| {
        finding.fix = vec![cure(scene, library)];
        finding.evidence(loads(library))
    };
    let broken = scene.broken(&scene.stack, COMPAT);
    if !broken.is_empty() {
        return Some(broken.into_iter().map(with_cure).collect());
    }
    let (version, module) = (library.version.as_ref()?, scene.stack.version(Key::DRIVER)?);
    let finding = |status, summary: String| Finding::new(status, COMPAT, "libcuda.so.1", summary);
    Some(vec![if version < module {
        let summary =
            format!("The forward-compatibility libcuda {version} loads, and is older than the driver {module}");
        with_cure(finding(Status::Fail, summary)).evidence(format!("the loaded kernel module is {module}"))
    } else if version == module {
        finding(
            Status::Info,
            format!("A forward-compatibility libcuda loads; it is the driver's own release, {module}"),
        )
    } else if scene.gpus.iter().any(|gpu| gpu.class.is_none()) {
        finding(
            Status::Skip,
            format!("not checked: whether this GPU can use the forward-compatibility libcuda {version}"),
        )
    } else {
        finding(Status::Ok, format!("The forward-compatibility libcuda {version} runs over the driver {module}"))
            .evidence(loads(library))
    }])
}

fn cure(scene: &Scene, library: &Library) -> String {
    match library.path.parent().filter(|dir| is_system_dir(dir)) {
        Some(_) if scene.facts.node.os.container => {
            "remove /usr/local/cuda/compat from the image, and start the container again".into()
        }
        _ => scene.removal(library),
    }
}
