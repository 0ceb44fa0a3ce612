//! `doctor --for` on a program or a library, held against the real loader where the files can run here.

use std::process::Command;

use super::*;
use crate::support::Sandbox;

fn on_node(program: &Binary) -> Tree {
    let tree = Tree::with_gpus(H100, 1, "580.95.05");
    tree.write("/job", program.build());
    tree
}

#[test]
fn doctor_agrees_with_the_real_loader() {
    let library = || Binary::library("libx.so.1");
    let (call, data) = ("void f(void); int main(void) { f(); }", "extern int v; int main(void) { return v; }");
    let weak = "__attribute__((weak)) void f(void); int main(int n) { if (n > 9) f(); }";
    let with_f = || library().defining("f");
    let cases = [
        (call, with_f(), with_f(), true),
        (call, with_f(), with_f().flag("-Wl,--hash-style=sysv"), true),
        (call, with_f(), library().defining("g"), false),
        (call, with_f(), library().defining("g").flag("-Wl,--hash-style=sysv"), false),
        (call, with_f(), library(), false),
        (call, with_f(), with_f().flag("-fvisibility=hidden"), false),
        (call, with_f(), with_f().versioned("X_1"), true),
        (call, with_f().versioned("X_2"), with_f().versioned("X_1"), false),
        (call, with_f().versioned("X_1"), library().defining("g").versioned("X_1"), false),
        (call, with_f(), with_f().needing("libgone.so.1"), false),
        (data, library().with("int v;"), library().with("int w;"), false),
        (call, with_f(), with_f().with("asm(\".globl never_used\");"), true),
        (weak, with_f(), library(), true),
    ];
    for (index, (source, linked, installed, runs)) in cases.into_iter().enumerate() {
        for position in [&["-pie"][..], &["-fno-PIC", "-no-pie"]] {
            let sandbox = Sandbox::new();
            let linked = sandbox.write("libx.so.1", linked.build());
            let flags = [&["-Wl,--no-as-needed,-rpath,$ORIGIN", linked.to_str().unwrap()], position].concat();
            let program = sandbox.write("built", compile(source, &flags));
            sandbox.write("libx.so.1", installed.build());
            // The loader is started by name, since another test's child may still hold the new file open for writing.
            let loader = glob::glob("/lib*/ld-linux*.so.*").unwrap().flatten().next().unwrap();
            assert_eq!(Command::new(loader).arg(&program).output().unwrap().status.success(), runs, "case {index}");
            let failures = sandbox.run(&["doctor", "--json", "--for", "built"]).ids("fail");
            assert_eq!(!failures.iter().any(|id| id.starts_with("loader.")), runs, "case {index} {position:?}");
        }
    }
}

#[test]
fn a_library_that_is_there_only_for_another_cuda_is_named() {
    let tree = on_node(&Binary::program().needing("libcublas.so.12"));
    tree.library("/usr/local/cuda/lib64/libcudart.so.13.0.96", "libcudart.so.13", "");
    tree.library("/usr/local/cuda/lib64/libcublas.so.13", "libcublas.so.13", "");
    let fault = only_fault(&tree.doctor_for("/job").exits(1));
    assert_eq!(fault.summary, "job cannot run: it needs libcublas.so.12, and cuBLAS is here only as libcublas.so.13");
    assert!(fault.fix.starts_with("gpuenv install --cuda 12 --with math"));
}

#[test]
fn a_library_that_is_not_searched_gets_its_directory() {
    let tree = on_node(&Binary::program().needing("libcudart.so.13"));
    tree.library("/usr/local/cuda/lib64/libcudart.so.13.0.96", "libcudart.so.13", "");
    assert!(only_fault(&tree.doctor_for("/job")).fix.starts_with("export LD_LIBRARY_PATH=/usr/local/cuda/lib64$"));
    tree.env("LD_LIBRARY_PATH", "/usr/local/cuda/lib64").doctor_for("/job").exits(0);
}

#[test]
fn a_program_for_a_newer_glibc_is_too_new_for_the_system() {
    let libc = |version| Binary::library("libc.so.6").defining("strlcpy_").versioned(version);
    let tree = on_node(&Binary::program().using("strlcpy_").linked_with(libc("GLIBC_2.38")));
    tree.write(
        &format!("{LIB}/libc.so.6"),
        libc("GLIBC_2.35").with("const char text[] = \" release version 2.35.\";").build(),
    );
    let fault = only_fault(&tree.doctor_for("/job"));
    assert_eq!(fault.kind, "os.too-old=fail");
    assert_eq!(fault.summary, "job cannot run: it needs glibc 2.38, and this system has 2.35");
}

#[test]
fn two_mpis_in_one_program_warn() {
    let tree = on_node(&Binary::program().needing("libmpi.so.40").needing("libsolver.so"));
    tree.write(&format!("{LIB}/libsolver.so"), Binary::library("libsolver.so").needing("libmpich.so.12").build());
    tree.library(&format!("{LIB}/libmpi.so.40"), "libmpi.so.40", "").library(
        &format!("{LIB}/libmpich.so.12"),
        "libmpich.so.12",
        "",
    );
    assert_eq!(only_fault(&tree.doctor_for("/job")).kind, "loader.duplicate=warn");
}

#[test]
fn an_image_need_not_have_the_driver() {
    let image = Tree::new();
    let ran =
        image.write("/job", Binary::program().calling("libcuda.so.1", "cuLaunchKernel").build()).doctor_for("/job");
    assert_eq!(only_fault(&ran).kind, "gpu.none=warn");
    assert!(
        ran.stdout_has("not checked: job needs the driver's libcuda.so.1")
            .ids("skip")
            .contains(&"loader.not-found".into())
    );
}

#[test]
fn a_driver_that_lacks_a_function_is_too_old() {
    let tree = on_node(&Binary::program().calling("libcuda.so.1", "cuGreenCtxCreate"));
    let libcuda = format!("{LIB}/libcuda.so.580.95.05");
    tree.write(&libcuda, Binary::library("libcuda.so.1").defining("cuInit").build()).grow(&libcuda, 70);
    assert_eq!(only_fault(&tree.doctor_for("/job")).kind, "cuda.driver-too-old=fail");
}

#[test]
fn an_older_copy_on_the_library_path_is_named() {
    let tree = on_node(&Binary::program().flag("-Wl,--enable-new-dtags,-rpath,/app").calling("libx.so.1", "newer"));
    tree.write("/app/libx.so.1", Binary::library("libx.so.1").defining("newer").build());
    let fault =
        only_fault(&tree.library("/old/libx.so.1", "libx.so.1", "").env("LD_LIBRARY_PATH", "/old").doctor_for("/job"));
    assert_eq!(fault.summary, "job cannot run: it needs newer, which /old/libx.so.1 lacks");
    assert_eq!(fault.fix, "unset LD_LIBRARY_PATH");
}
