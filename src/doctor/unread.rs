//! Keeps what could not be read from counting as missing, or as sound.
//!
//! A finding that rests on incomplete facts is marked with the path that could not be read: by its own check where
//! only that knows the path, and otherwise by the tables here. It then becomes a `skip`, and the finding about the
//! path takes over its status, so that an unreadable path never improves the verdict.

use crate::host::Topic::{self, *};
use crate::host::{Facts, Problem, Trouble};
use crate::stack::{Finding, FindingId, Status};

const ID: FindingId = FindingId::OsUnreadable;
/// The detail that holds the path.
const PATH: &str = "unreadable";

/// The topics that these findings conclude from, whatever their status. An id without a dot stands for its whole area.
const ANY_STATUS: [(&[Topic], &[FindingId]); 9] = [
    (&[Bus, Driver], &[FindingId::GpuNone, FindingId::GpuLost, FindingId::GpuHidden]),
    (
        &[Driver],
        &[
            FindingId::DriverNotLoaded,
            FindingId::DriverSecureBoot,
            FindingId::DriverNoModule,
            FindingId::DriverUvm,
            FindingId::DriverDeviceNodes,
        ],
    ),
    (&[Kernels], &[FindingId::DriverNoModule, FindingId::DriverUvm, FindingId::DriverNextBoot]),
    (&[Fabric], &[FindingId::FabricMissing]),
    (
        &[Adapters],
        &[
            FindingId::RdmaNone,
            FindingId::RdmaModules,
            FindingId::RdmaPortDown,
            FindingId::RdmaDeviceNodes,
            FindingId::RdmaGid,
            FindingId::RdmaGpudirect,
        ],
    ),
    (&[Adapters], &[FindingId::NcclHca, FindingId::NvshmemHca, FindingId::UcxDevices]),
    (&[Bus], &[FindingId::RdmaModules]),
    (&[Interfaces], &[FindingId::NcclInterface, FindingId::UcxDevices]),
    (&[Providers], &[FindingId::RdmaProvider]),
];

/// The topics that these findings need whole in order to pass. What they raise rests on what was seen.
const TO_PASS: [(&[Topic], &[FindingId]); 8] = [
    (
        &[Bus],
        &[
            FindingId::Other("pcie"),
            FindingId::DriverGpu,
            FindingId::DriverFlavour,
            FindingId::CudaArch,
            FindingId::NcclArch,
            FindingId::NvshmemArch,
            FindingId::FabricMissing,
        ],
    ),
    (
        &[Variables],
        &[
            FindingId::Other("cuda"),
            FindingId::Other("nccl"),
            FindingId::Other("nvshmem"),
            FindingId::Other("mpi"),
            FindingId::Other("ucx"),
            FindingId::Other("gdrcopy"),
            FindingId::Other("software"),
            FindingId::DriverCompat,
        ],
    ),
    (&[Process], &[FindingId::DriverDeviceNodes]),
    (&[Boot], &[FindingId::DriverNextBoot]),
    (&[Adapters], &[FindingId::RdmaMtu, FindingId::RdmaLibrary]),
    (&[Interfaces], &[FindingId::RdmaMtu]),
    (&[Providers], &[FindingId::RdmaLibrary]),
    (&[NcclSettings], &[FindingId::NcclHca, FindingId::NcclInterface, FindingId::RdmaGid]),
];

/// Marks a finding as resting on `problem`, if there is one.
pub fn rests_on(mut finding: Finding, problem: Option<&Problem>) -> Finding {
    finding.details.extend(problem.map(|problem| (PATH.to_owned(), problem.path.to_string_lossy().into())));
    finding
}

/// A problem at, above or below one of these paths.
pub fn near<'a>(facts: &'a Facts, paths: &[impl AsRef<std::path::Path>]) -> Option<&'a Problem> {
    facts.problems.iter().find(|problem| paths.iter().any(|path| problem.touches(path.as_ref())))
}

pub fn withhold(findings: &mut [Finding], facts: &Facts) {
    let mut withheld = Vec::new();
    for finding in findings.iter_mut() {
        let Some(problem) = marked(finding, facts).or_else(|| by_tables(finding, facts)) else { continue };
        let is_demanded = is_demanded(finding);
        let summary = match is_demanded {
            true if finding.id == FindingId::SoftwareRequired => {
                format!("{} is required, and was not checked: {problem}", finding.subject)
            }
            true => format!("what is required was not checked: {problem}"),
            false => format!("this was not checked: {problem}"),
        };
        let mut replaced = rests_on(Finding::new(Status::Fail, finding.id, &finding.subject, summary), Some(problem));
        // A requirement that could not be checked is not met, whatever becomes of the finding about the path.
        if is_demanded {
            replaced = replaced.evidence(problem.to_string()).fix(problem.advice());
            replaced.fix.extend(finding.fix.first().map(|fix| format!("if that is not the cause: {fix}")));
        } else {
            withheld.push((problem, finding.id, finding.status));
            replaced = replaced.follows_from(if problem.trouble == Trouble::Hung { FindingId::OsHang } else { ID });
        }
        *finding = replaced;
    }
    for (problem, id, status) in withheld.into_iter().filter(|(.., status)| *status >= Status::Warn) {
        let is_about_it = |one: &&mut Finding| one.id == ID && one.subject == problem.path.to_string_lossy();
        if let Some(own) = findings.iter_mut().find(is_about_it) {
            *own = Finding { status: own.status.max(status), evidence: own.evidence.clone(), ..problem.finding() };
            own.evidence.push(format!("the check {id} cannot pass without it"));
            own.evidence.dedup();
        }
    }
}

fn marked<'a>(finding: &Finding, facts: &'a Facts) -> Option<&'a Problem> {
    let path = finding.details.get(PATH)?.as_str()?;
    facts.problems.iter().find(|problem| problem.path.to_string_lossy() == path)
}

fn by_tables<'a>(finding: &Finding, facts: &'a Facts) -> Option<&'a Problem> {
    let names_it = |id: &FindingId| finding.id == *id || finding.id.area() == id.as_str();
    let rows = ANY_STATUS.iter().chain(TO_PASS.iter().filter(|_| finding.status == Status::Ok));
    rows.filter(|(_, ids)| ids.iter().any(names_it)).find_map(|(topics, _)| facts.unread(topics))
}

/// These findings exist, or fail, only under `--require`.
fn is_demanded(finding: &Finding) -> bool {
    match finding.id {
        FindingId::SoftwareRequired | FindingId::GpuCount => true,
        FindingId::GpuNone | FindingId::GpuHidden | FindingId::RdmaNone | FindingId::RdmaGpudirect => {
            finding.status == Status::Fail
        }
        _ => finding.subject == "required",
    }
}
