//! Whether `ulimit -v` and `ulimit -d` leave CUDA and the libraries above it the room that they need.

use crate::doctor::context::CheckContext;
use crate::doctor::settings::releases_in_use;
use crate::host::node::{Limit, process_dir};
use crate::stack::settings::{LeastLimit, Resource, libraries};
use crate::stack::{Component, Finding, FindingId, Status};

/// How a resource is called in a report, by `ulimit`, in `/proc/PID/limits`, in limits.conf and in a systemd unit.
struct Names {
    title: &'static str,
    flag: &'static str,
    in_proc: &'static str,
    in_limits_conf: &'static str,
    in_unit: &'static str,
}

const ADDRESS_SPACE: Names = Names {
    title: "address space",
    flag: "-v",
    in_proc: "Max address space",
    in_limits_conf: "as",
    in_unit: "LimitAS",
};
const DATA: Names =
    Names { title: "data segment", flag: "-d", in_proc: "Max data size", in_limits_conf: "data", in_unit: "LimitDATA" };

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let process = &cx.node.process;
    let limits =
        [(Resource::AddressSpace, process.address_space, ADDRESS_SPACE), (Resource::Data, process.data_size, DATA)];
    limits.into_iter().filter_map(|(resource, limit, names)| judge(cx, resource, limit?, &names)).collect()
}

fn judge(cx: &CheckContext, resource: Resource, limit: Limit, names: &Names) -> Option<Finding> {
    let mib = limit.soft? >> 20;
    let gpu_mib = cx.node.gpus.iter().filter_map(|gpu| gpu.memory_mib).min().unwrap_or(0);
    let least = |need: &LeastLimit| need.least_mib.saturating_add(need.gpu_memories.saturating_mul(gpu_mib));
    // A program may have CUDA's runtime linked into it, so CUDA's needs count even where no toolkit is found.
    let applies = |component, need: &LeastLimit| {
        component == Component::CUDA || releases_in_use(cx, component).iter().any(|one| need.releases.matches(one))
    };
    let needs = libraries().flat_map(|library| library.limits.iter().map(|need| (library.component, need)));
    let unmet =
        needs.filter(|(component, need)| need.resource == resource && mib < least(need) && applies(*component, need));
    let (component, need) = unmet.min_by_key(|(_, need)| (!need.stops, least(need)))?;

    let (status, effect) = match need.stops {
        true => (Status::Fail, format!("and {} needs at least {} to start", component.title(), size(least(need)))),
        false => (Status::Warn, format!("which is too little for many programs that use {}", component.title())),
    };
    let Names { title, flag, in_proc, in_limits_conf, in_unit } = names;
    let summary = format!("`ulimit {flag}` limits the {title} to {}, {effect}", size(mib));
    let hard = limit.hard.map_or("unlimited".to_owned(), |bytes| size(bytes >> 20));
    let file = process_dir(cx.node.process.pid).join("limits");
    let finding = Finding::new(status, FindingId::OsLimit, format!("ulimit {flag}"), summary).evidence(format!(
        "{}: {in_proc} is {} (hard {hard})",
        file.display(),
        size(mib)
    ));
    if limit.hard.is_none() {
        return Some(finding.fix(format!("ulimit {flag} unlimited   # in the script that starts the job")));
    }
    Some(finding.fix(format!("take `ulimit {flag}` out of the job's script and the shell's profile, and start a new shell")).fix(format!(
        "if the site sets it, lift `{in_limits_conf}` in /etc/security/limits.conf, {in_unit}= in the service's unit, or the scheduler's limit"
    )))
}

fn size(mib: u64) -> String {
    if mib < 1024 { format!("{mib} MiB") } else { format!("{:.1} GiB", mib as f64 / 1024.0) }
}
