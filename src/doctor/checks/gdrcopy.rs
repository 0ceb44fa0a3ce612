//! Whether GDRCopy has its library, its kernel module and its device node. If one is missing, programs silently do
//! without GDRCopy, unless it can use DMA-BUF instead.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::put_first;
use crate::host::Topic;
use crate::host::node::Flavour;
use crate::stack::{Component, Finding, FindingId, Remedy, Status, Version};

const MAKE_DEVICE: &str = r#"sudo mknod -m 666 /dev/gdrdrv c "$(awk '/gdrdrv/ {print $1}' /proc/devices)" 0"#;

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let (node, software) = (cx.node, cx.software);
    let library = software.libraries.get("libgdrapi.so.2");
    let (module, device) = (node.has_module("gdrdrv"), software.gdrcopy_device);
    if node.gpus.is_empty() || (library.is_none() && module != Some(true) && !device) {
        return None;
    }
    let finding = |status, summary: &str| Finding::new(status, FindingId::GdrcopyDevice, "gdrdrv", summary);
    let pass = |summary| Some(finding(Status::Ok, summary).pass_rests_on(cx.unread(Topic::Variables)));
    let unread = match (module, device) {
        (Some(false), _) => None,
        (_, false) => cx.unread_near(&["/dev/gdrdrv"]),
        (_, true) => cx.facts.unread_library(&["libgdrapi"]),
    };
    if module != Some(false) && device && library.is_some_and(|library| !library.damaged) {
        return pass("GDRCopy's library and /dev/gdrdrv are there");
    }
    if library.is_some_and(|library| can_use_dmabuf(cx, library.version.as_ref())) {
        return pass("GDRCopy can map GPU memory through DMA-BUF, without /dev/gdrdrv");
    }
    let (no_module, no_device) = ("its kernel module is not loaded", "/dev/gdrdrv is missing");
    let (lack, fix) = match (module, device, library) {
        (Some(false), ..) if node.os.container => (no_module, "on the host: sudo modprobe gdrdrv".into()),
        (Some(false), ..) => (no_module, format!("sudo modprobe gdrdrv && {MAKE_DEVICE}")),
        (_, false, _) if node.os.container => (no_device, "start the container with --device=/dev/gdrdrv".into()),
        (_, false, _) => (no_device, MAKE_DEVICE.into()),
        (_, true, Some(_)) => ("libgdrapi.so.2 is damaged", "reinstall GDRCopy's library".into()),
        (_, true, None) => ("libgdrapi.so.2 is not on the library path", library_fix(cx)),
    };
    let remedy = (module == Some(false)).then_some(Remedy::Gdrdrv);
    let library = library.map_or("not found".into(), |library| library.path.display().to_string());
    let module = module.map_or("not known", |loaded| if loaded { "loaded" } else { "not loaded" });
    let device = if device { "present" } else { "missing" };
    let evidence = format!("libgdrapi.so.2: {library}; gdrdrv: {module}; /dev/gdrdrv: {device}");
    let warning = Finding { remedy, ..finding(Status::Warn, &format!("GDRCopy cannot be used: {lack}")) };
    Some(warning.evidence(evidence).fix(fix).rests_on(unread))
}

/// GDRCopy's README gives this fallback from 2.6, with a driver for CUDA 13.3. Only the open modules export DMA-BUF.
fn can_use_dmabuf(cx: &CheckContext, library: Option<&Version>) -> bool {
    let ceiling = cx.node.driver.as_ref().and_then(|driver| cx.matrix.cuda_ceiling(driver));
    let is_from = |version: Option<&Version>, first: &[u32]| version.is_some_and(|one| one.fields() >= first);
    is_from(library, &[2, 6]) && is_from(ceiling, &[13, 3]) && cx.node.flavour() == Some(Flavour::Open)
}

fn library_fix(cx: &CheckContext) -> String {
    let installed = cx.software.all(Component::GDRCOPY).find_map(|install| install.lib.first());
    installed.map_or("gpuenv install --gdrcopy latest".into(), |lib| put_first("LD_LIBRARY_PATH", lib))
}
