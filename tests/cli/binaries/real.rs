//! Real PyTorch environments, broken as people break them. doctor must agree with a real import, and its fix must cure.

use std::process::Command;

use super::*;
use crate::support::{GPUENV, Sandbox};

const TORCH: &str = "torch==2.11.0 torchvision==0.26.0";

struct Environment(Sandbox);

impl Environment {
    fn new(requirements: &str) -> Self {
        let environment = Self(Sandbox::new());
        environment.shell(&format!("uv venv --python python3 venv && uv pip install {requirements}")).exits(0);
        environment
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, venv) = (self.0.program(program), self.0.path("venv"));
        command.env("PATH", format!("{}/bin:{}", venv.display(), std::env::var("PATH").unwrap()));
        command.envs(venv.exists().then_some(("VIRTUAL_ENV", venv)));
        command
    }

    fn shell(&self, script: &str) -> Ran {
        Ran::of(self.command("bash").args(["-c", script]))
    }

    fn faults(&self, arguments: &[&str]) -> Vec<Fault> {
        let all = faults(&Ran::of(self.command(GPUENV).args(["doctor", "--json"]).args(arguments)));
        all.into_iter().filter(|fault| !fault.kind.starts_with("gpu.none")).collect()
    }
}

#[test]
#[ignore = "needs uv and the network"]
fn each_fault_is_named_and_its_fix_cures_it() {
    let environment = Environment::new(&format!("{TORCH} numba cupy-cuda13x"));
    assert!(environment.faults(&[]).is_empty());
    for (change, program, kind, culprit) in [
        ("install --no-deps nvidia-nccl-cu13==2.27.7", "import torch", "nccl.shadowed=fail", "NCCL"),
        ("install --no-deps torchvision==0.24.0", "import torchvision", "loader.version=warn", "torchvision"),
        ("uninstall nvidia-cudnn-cu13", "import torch", "loader.not-found=fail", "cuDNN"),
        (
            "install --no-deps nvidia-cudnn-cu13==9.12.0.46",
            "import torch; torch.backends.cudnn.version()",
            "python.pin=fail",
            "cuDNN",
        ),
    ] {
        let run = || Ran::of(environment.command("python").args(["-c", program])).code;
        environment.shell(&format!("uv pip {change}")).exits(0);
        let faults = environment.faults(&[]);
        assert!(run() != 0 && faults.len() == 1, "{change}: {faults:#?}");
        assert!(faults[0].kind == kind && faults[0].summary.contains(culprit), "{change}: {faults:#?}");
        environment.shell(&faults[0].fix).exits(0);
        assert!(run() == 0 && environment.faults(&[]).is_empty(), "{} did not cure {change}", faults[0].fix);
    }
}

#[test]
#[ignore = "needs uv and the network"]
fn the_targets_that_nvcc_was_given_are_read_back() {
    let parts =
        ["cuda-nvcc", "cuda-crt", "nvvm", "cuda-runtime", "cuda-cccl"].map(|part| format!("nvidia-{part}==13.0.*"));
    let environment = Environment::new(&parts.join(" "));
    environment.0.write("job.cu", "__global__ void kernel() {} int main() { kernel<<<1, 1>>>(); }");
    let targets = ["sm_80", "sm_90a", "sm_100f", "compute_80", "compute_120f"];
    let flags = targets.map(|code| format!("-gencode=arch=compute_{},code={code}", code.split('_').nth(1).unwrap()));
    let nvcc = "cuda=$(echo venv/lib/*/site-packages/nvidia/cu13); $cuda/bin/nvcc -L$cuda/lib job.cu -o job";
    environment.shell(&format!("{nvcc} {}", flags.join(" "))).exits(0);
    let snapshot = Ran::of(environment.command(GPUENV).args(["snapshot", "--for", "job"])).json();
    let code = &snapshot["binaries"]["loadables"][0]["device_code"][0];
    assert_eq!((&code["targets"], &code["ptx"]), (&serde_json::json!(targets), &"9.0".into()));
}
