//! Tests the bindings' constants and function signatures against NVIDIA's real headers.

use std::ffi::c_int;
use std::fmt::Write;
use std::fs::{self, File};
use std::process::Command;

use super::{cuda, nccl};

const WHEELS: [&str; 4] = [
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nccl-cu13==2.28.3",
];

const PRELUDE: &str = "
#include <cuda.h>
#include <nccl.h>
#include <type_traits>
template <size_t... Sizes> struct sizes {};
template <class Result, class... Arguments> sizes<sizeof(Result), sizeof(Arguments)...> sizes_of(Result (*)(Arguments...));
";

fn assertions(constants: &[(&str, c_int)], functions: &[(&str, &[usize])]) -> String {
    let mut text = String::new();
    for (name, value) in constants {
        writeln!(text, "static_assert({name} == {value});").unwrap();
    }
    for (name, arguments) in functions {
        let sizes: String = arguments.iter().map(|size| format!(", {size}")).collect();
        writeln!(text, "static_assert(std::is_same_v<decltype(sizes_of(&{name})), sizes<4{sizes}>>);").unwrap();
        // The header redefines a function that has a newer version, and the bindings must call that newer version.
        writeln!(text, "#ifdef {name}\n#error {name} is an old form\n#endif").unwrap();
    }
    text
}

#[test]
#[ignore = "needs pip and a C++ compiler"]
fn the_bindings_match_the_real_headers() {
    let dir = tempfile::tempdir().unwrap();
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "download", "--quiet", "--no-deps", "--dest"]).arg(dir.path()).args(WHEELS);
    assert!(pip.status().unwrap().success());
    for wheel in glob::glob(&format!("{}/*.whl", dir.path().display())).unwrap() {
        let mut archive = zip::ZipArchive::new(File::open(wheel.unwrap()).unwrap()).unwrap();
        for index in 0..archive.len() {
            let mut file = archive.by_index(index).unwrap();
            let name = file.enclosed_name().unwrap().display().to_string();
            let Some((_, header)) = name.split_once("/include/").filter(|_| file.is_file()) else { continue };
            let path = dir.path().join(header);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::io::copy(&mut file, &mut File::create(path).unwrap()).unwrap();
        }
    }
    let compiles = |assertions: &str| {
        fs::write(dir.path().join("check.cpp"), format!("{PRELUDE}{assertions}")).unwrap();
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-fsyntax-only", "-I.", "-Icccl", "check.cpp"]).current_dir(dir.path());
        let output = compiler.output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
    };
    let all = assertions(cuda::CONSTANTS, cuda::FUNCTIONS) + &assertions(nccl::CONSTANTS, nccl::FUNCTIONS);
    compiles(&all).unwrap_or_else(|errors| panic!("{errors}"));
    assert!(compiles(&assertions(&[], &[("cuMemAlloc_v2", &[8, 4])])).is_err());
}
