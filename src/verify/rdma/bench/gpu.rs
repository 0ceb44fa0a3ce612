//! Composes the arguments that make perftest use GPU memory, for `--gpu`.

use crate::host::Facts;
use crate::host::rdma::PortRef;
use crate::stack::{ErrorCode, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuChoice {
    Nearest,
    /// The GPU's index as nvidia-smi numbers it.
    Index(usize),
}

impl GpuChoice {
    /// `help` is the `--help` text of perftest on `host`. `location` holds that host's facts and port, if they are known.
    pub(super) fn arguments(self, help: &str, host: &str, location: Option<(&Facts, PortRef)>) -> Result<Vec<String>> {
        if !help.contains("--use_cuda") {
            let error = ErrorCode::PerftestNoCuda.error(format!("the perftest on {host} was built without CUDA"));
            return Err(error.hint("build one that has it: `gpuenv install --cuda latest --perftest latest`"));
        }
        let index = match self {
            Self::Index(index) => index,
            Self::Nearest => location.and_then(|(_, port)| port.device.nearest_gpu.as_ref()).map_or(0, |gpu| gpu.index),
        };
        // Prefer the PCI address, because CUDA may number the GPUs in another order.
        let slot = location.map(|(facts, _)| slot(facts, index, host)).transpose()?.flatten();
        let mut arguments = match slot.filter(|_| help.contains("--use_cuda_bus_id")) {
            Some(slot) => vec![format!("--use_cuda_bus_id={slot}")],
            None => vec![format!("--use_cuda={index}")],
        };
        let without_peer_memory = location.is_some_and(|(facts, _)| facts.rdma.peer_memory(&facts.node).is_none());
        if without_peer_memory && help.contains("--use_cuda_dmabuf") {
            arguments.push("--use_cuda_dmabuf".into());
        }
        Ok(arguments)
    }
}

fn slot<'a>(facts: &'a Facts, index: usize, host: &str) -> Result<Option<&'a String>> {
    let Some(gpu) = facts.node.gpus.get(index) else {
        let error = ErrorCode::UnknownGpu.error(format!("{host} has no GPU {index}"));
        return Err(error.hint(format!("it has {}; leave out --gpu to use host memory", facts.node.gpus.len())));
    };
    Ok(gpu.slot.as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn arguments(gpu: GpuChoice, help: &str, module: &str) -> Result<String, ErrorCode> {
        let mut facts = Facts::default();
        let node = json!({ "gpus": [{ "slot": "0000:18:00.0" }, { "slot": "0000:28:00.0" }], "modules": [module] });
        let nearest = json!({ "index": 1, "slot": "0000:28:00.0", "via": "switch" });
        let device = json!({ "nearest_gpu": nearest, "ports": [{ "number": 1, "fabric": "roce" }] });
        facts.node = serde_json::from_value(node).unwrap();
        facts.rdma.devices.push(serde_json::from_value(device).unwrap());
        let location = facts.rdma.ports().next().map(|port| (&facts, port));
        gpu.arguments(help, "here", location).map(|arguments| arguments.join(" ")).map_err(|error| error.code)
    }

    #[test]
    fn names_the_gpu_as_well_as_this_perftest_allows() {
        let all = "--use_cuda=<id> --use_cuda_bus_id=<id> --use_cuda_dmabuf";
        assert_eq!(arguments(GpuChoice::Nearest, all, "nvidia_peermem").unwrap(), "--use_cuda_bus_id=0000:28:00.0");
        let without_peer_memory = arguments(GpuChoice::Index(0), all, "nvidia").unwrap();
        assert_eq!(without_peer_memory, "--use_cuda_bus_id=0000:18:00.0 --use_cuda_dmabuf");
        assert_eq!(arguments(GpuChoice::Nearest, "--use_cuda=<id>", "nvidia").unwrap(), "--use_cuda=1");
        assert_eq!(arguments(GpuChoice::Index(2), all, "nvidia"), Err(ErrorCode::UnknownGpu));
        assert_eq!(arguments(GpuChoice::Nearest, "--size", "nvidia"), Err(ErrorCode::PerftestNoCuda));
    }
}
