//! Finds out which transport carried a probe's data, by turning on each library's debug log and parsing it.

use itertools::Itertools;
use regex::Regex;

use super::results::JobResult;
use crate::stack::{Finding, Status};
use crate::verify::failure;

pub const MPI_SETTINGS: [(&str, &str); 4] = [
    ("OMPI_MCA_pml_base_verbose", "10"),
    ("OMPI_MCA_btl_base_verbose", "1"),
    ("UCX_LOG_LEVEL", "info"),
    ("MPIR_CVAR_DEBUG_SUMMARY", "1"),
];
pub const NCCL_SETTINGS: [(&str, &str); 3] =
    [("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "INIT,NET"), ("NCCL_DEBUG_FILE", "/dev/stdout")];
pub const NVSHMEM_SETTINGS: [(&str, &str); 1] = [("NVSHMEM_DEBUG", "INFO")];

/// Returns each distinct match of `pattern`, expanded through `template`.
fn distinct_matches(log: &str, pattern: &str, template: &str) -> Vec<String> {
    let Ok(pattern) = Regex::new(pattern) else { return Vec::new() };
    let written = pattern.captures_iter(log).map(|groups| {
        let mut text = String::new();
        groups.expand(template, &mut text);
        text
    });
    written.unique().sorted().collect()
}

pub fn of_mpi(log: &str) -> Vec<String> {
    let layers = distinct_matches(log, r"select: component (\w+) selected", "pml $1");
    // Open MPI's byte transfer layers carry messages only under ob1.
    let uses_btl = layers.iter().all(|layer| layer == "pml ob1");
    let lanes = distinct_matches(log, r"cfg\S* +(?:\S+ )*?tag\(([^)]*)\)", "$1").join(" ");
    let readings = [
        if uses_btl { distinct_matches(log, r"bml: Using (\w+) btl for send", "$1") } else { Vec::new() },
        distinct_matches(&lanes, r"(\w+)/\S+", "UCX $1"),
        // MPICH also lists every candidate, as a bare `provider:`.
        distinct_matches(log, r"(?m)^libfabric provider: *([\w;]+)", "libfabric $1"),
        layers,
    ];
    let mut names = readings.into_iter().find(|names| !names.is_empty()).unwrap_or_default();
    names.retain(|name| !name.ends_with("self"));
    names
}

pub fn of_nccl(log: &str) -> Vec<String> {
    let mut names = distinct_matches(log, r" via (P2P|SHM)/", "$1");
    names.extend(distinct_matches(log, r" via ((?:NET|COLLNET)/[^/\n]+)/\d+(?:\(\d+\))?(/GDRDMA)?", "$1$2"));
    names
}

/// The transport for PEs that cannot map each other's memory. If IBGDA initialised, it carries the kernels' puts.
pub fn of_nvshmem(log: &str) -> String {
    let names = distinct_matches(log, r"Successfully initialized the transport: (\w+)", "$1");
    let chosen = names.iter().find(|name| *name == "IBGDA").or(names.first());
    chosen.map_or("a network transport that it does not name", String::as_str).to_owned()
}

/// Text such as ` over tcp and vader`.
pub fn over(names: &[String]) -> String {
    let names = if names.is_empty() { "a transport that it does not name" } else { &names.join(" and ") };
    format!(" over {names}")
}

/// Warns if a job across nodes fell back to TCP although this node has RDMA. Such a job is correct, but many times
/// slower.
pub fn warn_of_tcp(ranks: &JobResult, mut finding: Finding, names: &[String]) -> Finding {
    let is_tcp = |name: &String| ["tcp", "socket"].iter().any(|word| name.to_ascii_lowercase().contains(word));
    // UCX may keep a TCP lane beside its RDMA ones.
    let is_rdma = |name: &String| ["UCX rc", "UCX dc", "UCX ud"].iter().any(|start| name.starts_with(start));
    let could_use_rdma = ranks.hosts().len() > 1 && !ranks.session.facts.rdma.active_ports().is_empty();
    if could_use_rdma && names.iter().any(is_tcp) && !names.iter().any(is_rdma) {
        finding.status = Status::Warn;
        finding.summary += "; that is TCP, though this node has an active RDMA port";
        failure::explain(ranks.session, &mut finding, &ranks.log());
        finding.fix.push("gpuenv verify rdma".to_owned());
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_what_carried_mpi() {
        let btl = "[a:1] mca: bml: Using self btl for send to [[1,1],0] on node a\n\
                   [a:1] mca: bml: Using tcp btl for send to [[1,1],1] on node b\n";
        let ucx = "UCX  INFO  ucp_context_0 self cfg#0 tag(self/memory cma/memory)\n\
                   UCX  INFO  ucp_context_0 inter-node cfg#1 tag(rc_mlx5/mlx5_0:1)  rma(tcp/eth0)\n";
        assert_eq!(of_mpi(&format!("select: component ob1 selected\n{btl}{ucx}")), ["tcp"]);
        assert_eq!(of_mpi(&format!("select: component ucx selected\n{btl}{ucx}")), ["UCX cma", "UCX rc_mlx5"]);
        assert_eq!(of_mpi(&format!("select: component cm selected\n{btl}")), ["pml cm"]);
        assert_eq!(of_mpi("provider: udp, score = 0\nlibfabric provider: tcp;ofi_rxm\n"), ["libfabric tcp;ofi_rxm"]);
    }

    #[test]
    fn names_what_carried_nccl_and_nvshmem() {
        let log = "NCCL INFO Using network IB\n\
                   NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer\n\
                   NCCL INFO Channel 00/0 : 1[1] -> 8[0] [send] via NET/AWS Libfabric/3/GDRDMA/Shared\n\
                   NCCL INFO Channel 01/0 : 9[1] -> 0[0] [receive] via NET/Socket/0\n";
        assert_eq!(of_nccl(log), ["P2P", "NET/AWS Libfabric/GDRDMA", "NET/Socket"]);
        let log = "Successfully initialized the transport: IBDEVX\nSuccessfully initialized the transport: IBGDA. It";
        assert_eq!(of_nvshmem(log), "IBGDA");
    }
}
