//! Whether GDRCopy has its library, its kernel module and its device node. If one is missing, programs silently do
//! without GDRCopy, unless it can use DMA-BUF instead.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::put_first;
use crate::doctor::unread::{near, pass_rests_on, rests_on};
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
    let pass = |summary| Some(pass_rests_on(finding(Status::Ok, summary), cx.facts.unread(&[Topic::Variables])));
    let unread = match (module, device) {
        (Some(false), _) => None,
        (_, false) => near(cx.facts, &["/dev/gdrdrv"]),
        (_, true) => cx.facts.unread_library(&["libgdrapi"]),
    };
    let (lack, fix) = match (module, device, library) {
        (None | Some(true), true, Some(library)) if !library.damaged => {
            return pass("GDRCopy's library and /dev/gdrdrv are there");
        }
        _ if library.is_some_and(|library| can_use_dmabuf(cx, library.version.as_ref())) => {
            return pass("GDRCopy can map GPU memory through DMA-BUF, without /dev/gdrdrv");
        }
        (Some(false), ..) if node.os.container => {
            ("its kernel module is not loaded", "on the host: sudo modprobe gdrdrv".into())
        }
        (Some(false), ..) => ("its kernel module is not loaded", format!("sudo modprobe gdrdrv && {MAKE_DEVICE}")),
        (_, false, _) if node.os.container => {
            ("/dev/gdrdrv is missing", "start the container with --device=/dev/gdrdrv".into())
        }
        (_, false, _) => ("/dev/gdrdrv is missing", MAKE_DEVICE.into()),
        (_, true, Some(_)) => ("libgdrapi.so.2 is damaged", "reinstall GDRCopy's library".into()),
        (_, true, None) => ("libgdrapi.so.2 is not on the library path", library_fix(cx)),
    };
    let remedy = (module == Some(false)).then_some(Remedy::Gdrdrv);
    let library = library.map_or("not found".into(), |library| library.path.display().to_string());
    let module = module.map_or("not known", |loaded| if loaded { "loaded" } else { "not loaded" });
    let evidence = format!(
        "libgdrapi.so.2: {library}; gdrdrv: {module}; /dev/gdrdrv: {}",
        if device { "present" } else { "missing" }
    );
    let warning = Finding { remedy, ..finding(Status::Warn, &format!("GDRCopy cannot be used: {lack}")) };
    Some(rests_on(warning.evidence(evidence).fix(fix), unread))
}

/// GDRCopy's README gives this fallback from 2.6, with a driver for CUDA 13.3. Only the open modules export DMA-BUF.
fn can_use_dmabuf(cx: &CheckContext, library: Option<&Version>) -> bool {
    let node = cx.node;
    let ceiling = node.driver.as_ref().and_then(|driver| cx.matrix.cuda_ceiling(driver));
    let is_from = |version: Option<&Version>, first: &[u32]| version.is_some_and(|one| one.fields() >= first);
    is_from(library, &[2, 6]) && is_from(ceiling, &[13, 3]) && node.flavour() == Some(Flavour::Open)
}

fn library_fix(cx: &CheckContext) -> String {
    let installed = cx.software.all(Component::GDRCOPY).find_map(|install| install.lib.first());
    installed.map_or("gpuenv install --gdrcopy latest".into(), |lib| put_first("LD_LIBRARY_PATH", lib))
}
