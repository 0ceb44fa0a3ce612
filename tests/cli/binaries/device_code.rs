//! Whether the GPU can run the device code, and the driver can compile the PTX.

use super::*;
use crate::support::tree::{RTX_4090, V100};

const B200: Model = ("0x2901", "NVIDIA B200");
const RTX_5090: Model = ("0x2b85", "NVIDIA GeForce RTX 5090");

fn judged(gpu: Model, driver: &str, program: &Binary) -> Vec<String> {
    let tree = Tree::with_gpus(gpu, 1, driver);
    faults(&tree.write("/job", program.build()).doctor_for("/job")).into_iter().map(|fault| fault.kind).collect()
}

#[test]
fn machine_code_and_ptx_reach_as_far_as_their_targets_say() {
    for (gpu, targets, raised) in [
        (RTX_4090, "sm_80", None),
        (H100, "sm_80 sm_89", Some("cuda.arch=fail")),
        (H100, "sm_80 compute_80", None),
        (H100, "sm_100 compute_100", Some("cuda.arch=fail")),
        (H100, "sm_90a", None),
        (B200, "sm_90a compute_90a", Some("cuda.arch=fail")),
        (B200, "sm_100f", None),
        (RTX_5090, "sm_100f compute_100f", Some("cuda.arch=fail")),
        (H100, "sm_80 compute_80@9.0", None),
        (H100, "sm_80 compute_80@9.2", Some("cuda.ptx=fail")),
        (H100, "sm_90 compute_90@9.2", None),
    ] {
        let program = Binary::program().with_code(1, targets);
        assert_eq!(judged(gpu, "580.95.05", &program), raised.as_slice(), "{targets} on {}", gpu.1);
    }
}

#[test]
fn a_few_special_kernels_neither_serve_a_gpu_nor_rule_it_out() {
    let general = Binary::program().with_code(40, "sm_80 sm_86 sm_90");
    let program = general.with_code(5, "sm_80 sm_86 sm_90 sm_100a").with_code(60, "sm_90a");
    assert_eq!(judged(RTX_4090, "580.95.05", &program), NOTHING);
    assert_eq!(judged(B200, "580.95.05", &program), ["cuda.arch=fail"]);
}

#[test]
fn a_program_that_links_a_newer_cuda_needs_a_newer_driver() {
    let program = Binary::program().with_code(1, "sm_90 compute_90@9.0");
    assert_eq!(judged(H100, "570.144", &program), ["cuda.driver-too-old=fail"]);
}

#[test]
fn the_variables_that_choose_between_machine_code_and_ptx_count() {
    let tree = with_torch();
    let fault = tree.env("CUDA_FORCE_PTX_JIT", "1").only_fault();
    assert_eq!((fault.kind.as_str(), fault.fix.as_str()), ("cuda.arch=fail", "unset CUDA_FORCE_PTX_JIT"));
    install_torch(&tree, &torch_cuda().with_code(1, "sm_80 compute_80"));
    assert_eq!(tree.raised(), NOTHING);
    let fault = tree.env("CUDA_FORCE_PTX_JIT", "0").env("CUDA_DISABLE_PTX_JIT", "1").only_fault();
    assert_eq!(fault.fix, "unset CUDA_DISABLE_PTX_JIT");
}

#[test]
fn a_framework_without_code_for_the_gpu_gets_a_build_that_has_it() {
    let tree = node(V100, "580.95.05");
    install_torch(tree.proprietary("580.95.05"), &torch_cuda().with_code(9, "sm_75 sm_80 sm_90"));
    tree.wheel("torchvision", "0.26.0", &[], &[("torchvision/_C.so", extension().build())]);
    let faults = faults(&tree.doctor());
    let fault = faults.iter().find(|fault| fault.subject == "torch").unwrap();
    assert_eq!(faults.iter().filter(|fault| fault.kind.ends_with("=fail")).count(), 1, "{faults:#?}");
    let wanted = "torch==2.11.0+cu126 torchvision==0.26.0+cu126 --index-url https://download.pytorch.org/whl/cu126";
    assert!(fault.fix.contains("nvidia-cudnn-cu13 nvidia-nccl-cu13 && ") && fault.fix.ends_with(wanted), "{fault:?}");
}

#[test]
fn a_package_is_judged_by_its_general_module_and_its_best_alternative() {
    let tree = with_torch();
    let (general, special) = (extension().with_code(9, "sm_80 sm_86 sm_90"), extension().with_code(30, "sm_100a"));
    tree.wheel("ext", "1.0", &[], &[("ext/_C.so", general.build()), ("ext/_fast.so", special.build())]);
    let [old, new] = ["sm_70 sm_75 sm_80", "sm_90"].map(|targets| extension().with_code(1, targets).build());
    assert_eq!(
        tree.wheel("two", "1.0", &[], &[("two/sm80/_C.so", old.clone()), ("two/sm90/_C.so", new)]).raised(),
        NOTHING
    );
    let fault = tree.wheel("old", "1.0", &[], &[("old/_C.so", old)]).only_fault();
    assert_eq!((fault.kind.as_str(), fault.subject.as_str()), ("cuda.arch=warn", "old"));
    assert!(fault.fix.starts_with("TORCH_CUDA_ARCH_LIST=9.0 uv pip install"), "{fault:?}");
}

#[test]
fn damaged_device_code_costs_one_finding() {
    let (tree, mut bytes) = (with_torch(), torch_cuda().with_code(9, "sm_90").build());
    let magic = memchr::memmem::find(&bytes, &0xBA55_ED50_u32.to_le_bytes()).unwrap();
    bytes[magic + 8..magic + 16].fill(0x7f);
    assert_eq!(tree.write(&format!("{SITE}/torch/lib/libtorch_cuda.so"), bytes).raised(), ["loader.damaged=warn"]);
}
