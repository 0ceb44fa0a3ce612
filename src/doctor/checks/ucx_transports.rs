//! Whether an active port offers one of the transports that `UCX_TLS` allows.

use crate::doctor::context::CheckContext;
use crate::doctor::settings::{about_setting, change};
use crate::host::rdma::{Fabric, PortRef};
use crate::stack::{Finding, FindingId, Status};

pub fn check(cx: &CheckContext) -> Option<Finding> {
    let setting = cx.setting("UCX_TLS").filter(|setting| !setting.value.starts_with('^'))?;
    let name = |word: &str| word.trim_start_matches('\\').split(':').next().unwrap_or_default().to_owned();
    let names: Vec<String> = setting.value.split(',').map(name).collect();
    let finding = |status, what| about_setting(status, FindingId::UcxTransports, setting, what);
    let allows = |wanted: &str| names.iter().any(|name| name == wanted);
    let for_rdma: Vec<fn(&PortRef) -> bool> = names.iter().filter_map(|name| ports_for(name)).collect();
    let active = cx.rdma.active_ports();
    if allows("all") || for_rdma.iter().any(|fits| active.iter().any(fits)) {
        return None;
    }
    let finding = match (for_rdma.is_empty(), allows("tcp")) {
        (true, _) if active.is_empty() => return None,
        (true, _) => finding(Status::Info, "keeps UCX off the RDMA ports"),
        (false, true) => finding(Status::Info, "names RDMA transports that no active port offers, so UCX uses TCP"),
        (false, false) => {
            // With shared memory, a job on one node still runs.
            let on_one_node = ["sm", "shm", "mm", "posix", "sysv"].into_iter().any(allows);
            let status = if on_one_node { Status::Warn } else { Status::Fail };
            finding(status, "leaves UCX no way to another node: no active port offers these transports")
                .evidence(format!("active RDMA ports: {}", active.len()))
        }
    };
    Some(finding.fix(change(setting, None)))
}

/// Which ports offer a transport; `None` for one that needs no port.
fn ports_for(transport: &str) -> Option<fn(&PortRef) -> bool> {
    Some(match transport {
        "dc" | "dc_x" | "dc_mlx5" | "rc_x" | "rc_mlx5" | "ud_x" | "ud_mlx5" => {
            |one| one.device.provider() == Some("mlx5")
        }
        "rc" | "rc_v" | "rc_verbs" => |one| one.port.fabric != Fabric::Efa,
        "ib" | "ud" | "ud_v" | "ud_verbs" | "srd" => |_| true,
        _ => return None,
    })
}
