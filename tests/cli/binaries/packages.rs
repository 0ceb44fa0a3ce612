//! A broken package warns, and the optional modules of a healthy one raise nothing.

use super::*;

fn of_another_torch() -> Vec<u8> {
    Binary::module().calling("libc10.so", "_ZN3c105checkEi").build()
}

fn needing(soname: &str) -> Vec<u8> {
    Binary::module().needing(soname).build()
}

fn fine() -> Vec<u8> {
    Binary::module().build()
}

#[test]
fn an_extension_loads_after_its_framework() {
    let tree = with_torch();
    assert_eq!(tree.wheel("ext", "1.0", &[], &[("ext/_C.so", extension().build())]).raised(), NOTHING);
    tree.run(&["doctor", "-v"]).stdout_has("The binaries of 1 package load");
}

#[test]
fn a_companion_for_another_release_gets_the_matching_one() {
    let tree = with_torch();
    let files = [("torchvision/_C.so", of_another_torch()), ("torchvision/other.so", fine())];
    let fault = tree.wheel("torchvision", "0.24.0", &["torch==2.9.0"], &files).only_fault();
    assert_eq!((fault.kind.as_str(), fault.subject.as_str()), ("loader.version=warn", "torchvision"));
    assert!(fault.evidence.contains("_ZN3c105checkEi"));
    assert_eq!(fault.fix, format!("{UV} --force-reinstall --no-deps torchvision==0.26.0"));
    std::fs::rename(
        tree.path(&format!("{SITE}/torch-2.11.0.dist-info")),
        tree.path(&format!("{SITE}/torch-2.11.0+cu130.dist-info")),
    )
    .unwrap();
    assert!(tree.only_fault().fix.ends_with("torchvision==0.26.0 --index-url https://download.pytorch.org/whl/cu130"));
}

#[test]
fn the_fix_for_another_extension_depends_on_its_pin() {
    for (requires, end) in [
        ("torch==2.9.0", "--upgrade-package ext ext torch==2.11.0"),
        ("torch==2.12.0", " torch==2.12.0"),
        ("torch", "--no-build-isolation --no-binary ext ext==1.0"),
    ] {
        let fault =
            with_torch().wheel("ext", "1.0+cu13", &[requires], &[("ext_cuda.so", of_another_torch())]).only_fault();
        assert!(fault.fix.ends_with(end), "{fault:?}");
    }
}

#[test]
fn an_extension_for_another_cuda_is_named_whether_or_not_it_finds_that_runtime() {
    let (tree, module) = (with_torch(), Binary::module().needing("libc10.so").needing("libcudart.so.12"));
    let fault = tree.wheel("ext", "1.0", &[], &[("ext/_C.so", module.build()), ("ext/b.so", fine())]).only_fault();
    assert!(fault.summary.ends_with("needs libcudart.so.12, but PyTorch 2.11.0 is built for CUDA 13"), "{fault:?}");
    tree.library(&format!("{LIB}/libcudart.so.12.8.90"), "libcudart.so.12", "");
    assert_eq!(tree.raised(), ["loader.duplicate=warn"]);
}

#[test]
fn torchaudio_compared_the_minor_release_of_cuda_until_2_11_1() {
    for (version, raised) in [("2.11.0", &["python.pin=warn"][..]), ("2.11.1", &[])] {
        let stated = format!("__version__ = '{version}+cu132'\n").into_bytes();
        let files = [("torchaudio/lib/libtorchaudio.so", extension().build()), ("torchaudio/version.py", stated)];
        assert_eq!(with_torch().wheel("torchaudio", version, &[], &files).raised(), raised);
    }
}

#[test]
fn a_module_is_optional_unless_the_import_is_certain() {
    let with_source = |init: &str| {
        let files = [
            ("pkg/__init__.py", init.into()),
            ("pkg/api.py", b"from .backends import _tbb\n".to_vec()),
            (&format!("pkg/_core.{TAG}"), fine()),
            (&format!("pkg/backends/_tbb.{TAG}"), needing("libtbb.so.12")),
        ];
        node(H100, "580.95.05").wheel("pkg", "1.0", &[], &files).raised()
    };
    assert_eq!(
        with_source("from . import _core\ntry:\n    from . import api\nexcept ImportError:\n    pass\n"),
        NOTHING
    );
    assert_eq!(with_source("\u{feff}from pkg import (\r\n    _core,\r\n    api,\r\n)\r\n"), ["loader.not-found=warn"]);
}

#[test]
fn a_package_whose_only_module_does_not_load_is_broken() {
    let tree = node(H100, "580.95.05");
    let fault = tree.wheel("opencv-python", "4.0", &[], &[("cv2/cv2.abi3.so", needing("libGL.so.1"))]).only_fault();
    assert_eq!(fault.summary, "opencv-python 4.0 cannot be imported: it needs libGL.so.1, which is not installed");
}

#[test]
fn alternatives_raise_nothing_unless_all_are_for_another_cuda() {
    let tree = with_torch();
    let codec = |ffmpeg| Binary::module().needing("libc10.so").needing(ffmpeg).build();
    tree.wheel(
        "codec",
        "1.0",
        &[],
        &[("codec/libcore6.so", codec("libavutil.so.58")), ("codec/libcore7.so", codec("libavutil.so.59"))],
    );
    tree.wheel(
        "dlpack",
        "1.0",
        &[],
        &[("dl/libext_torch28.so", of_another_torch()), ("dl/libext_torch29.so", of_another_torch())],
    );
    assert_eq!(tree.only_fault().subject, "codec", "nothing of it loads");
    let files = [
        ("codec/libcore6.so", codec("libavutil.so.58")),
        ("codec/libcore7.so", codec("libavutil.so.59")),
        ("codec/libimage.so", fine()),
    ];
    tree.wheel("codec", "1.0", &[], &files);
    let mut files = vec![("bnb/libbnb_cpu.so", fine()), ("bnb/libbnb_cuda118.so", needing("libcudart.so.11.0"))];
    files.extend([
        ("bnb/libbnb_cuda128.so", needing("libcudart.so.12")),
        ("bnb/libbnb_cuda130.so", needing("libcudart.so.13")),
    ]);
    assert_eq!(tree.wheel("bnb", "1.0", &["torch"], &files).raised(), NOTHING);
    assert_eq!(tree.uninstall("bnb", "1.0").wheel("bnb", "0.9", &["torch"], &files[..3]).only_fault().subject, "bnb");
}

#[test]
fn builds_for_two_cudas_may_be_installed_side_by_side() {
    let tree = with_torch();
    tree.wheel("nixl-cu12", "1.0", &[], &[("nixl_cu12/_nixl.so", needing("libcudart.so.12"))]);
    assert_eq!(tree.raised(), ["loader.not-found=warn"]);
    assert_eq!(
        tree.wheel("nixl-cu13", "1.0", &[], &[("nixl_cu13/_nixl.so", needing("libcudart.so.13"))]).raised(),
        NOTHING
    );
}

#[test]
fn a_package_may_preload_its_dependencies_libraries_and_no_others() {
    let tree = node(H100, "580.95.05");
    tree.wheel(
        "libfoo",
        "1.0",
        &[],
        &[("libfoo/lib64/libfoo.so.1", Binary::library("libfoo.so.1").defining("hook").build())],
    );
    let files = [("foo/_a.so", needing("libfoo.so.1")), ("foo/_b.so", Binary::module().using("hook").build())];
    assert_eq!(tree.wheel("foo", "1.0", &["LibFoo>=1"], &files).raised(), NOTHING);
    assert_eq!(tree.wheel("foo", "1.0", &[], &files).raised(), ["loader.not-found=warn"]);
}

#[test]
fn a_file_that_was_shipped_as_no_library_is_not_damaged() {
    let tree = node(H100, "580.95.05");
    tree.wheel(
        "pkg",
        "1.0",
        &[],
        &[("pkg/libtbb.so", b"INPUT(libtbb.so.12)".to_vec()), ("pkg/_x.so", fine()), ("pkg/_y.so", fine())],
    );
    assert_eq!(tree.raised(), NOTHING);
    assert_eq!(tree.write(&format!("{SITE}/pkg/_y.so"), "").raised(), ["loader.damaged=warn"]);
}

#[test]
fn an_old_libstdcxx_that_comes_first_is_one_finding() {
    let tree = node(H100, "580.95.05");
    let libstdcxx = |version| Binary::library("libstdc++.so.6").defining("wait").versioned(version);
    let module = Binary::module().using("wait").linked_with(libstdcxx("GLIBCXX_3.4.30")).build();
    tree.wheel("one", "1.0", &[], &[("one.so", module.clone())]).wheel("two", "1.0", &[], &[("two.so", module)]);
    tree.write(&format!("{LIB}/libstdc++.so.6"), libstdcxx("GLIBCXX_3.4.30").build());
    assert_eq!(tree.raised(), NOTHING);
    let fault = tree
        .write("/opt/old/libstdc++.so.6", libstdcxx("GLIBCXX_3.4.28").build())
        .env("LD_LIBRARY_PATH", "/opt/old")
        .only_fault();
    assert!(
        fault.summary.contains("version GLIBCXX_3.4.30") && fault.evidence.contains("the same stops two"),
        "{fault:?}"
    );
    assert_eq!(fault.fix, "unset LD_LIBRARY_PATH");
}

#[test]
fn editable_installs_eggs_and_path_files_are_followed() {
    let hook = b"MAPPING: dict[str, str] = {'ext': '/src/my project/ext'}\n".to_vec();
    let editable = |tree: &Tree, files: &[(&str, Vec<u8>)]| {
        let address = r#"{"url": "file:///src/my%20project", "dir_info": {"editable": true}}"#;
        tree.wheel("ext", "0.1", &[], files).write(&format!("{SITE}/ext-0.1.dist-info/direct_url.json"), address);
    };
    let installs: [&dyn Fn(&Tree); 4] = [
        &|tree| editable(tree, &[("__editable__.ext-0.1.pth", b"/src/my project\n".to_vec())]),
        &|tree| {
            let line = b"import __editable___ext_0_1_finder; __editable___ext_0_1_finder.install()".to_vec();
            editable(tree, &[("__editable__.ext-0.1.pth", line), ("__editable___ext_0_1_finder.py", hook.clone())]);
        },
        &|tree| _ = tree.write(&format!("{SITE}/mine.pth"), "# mine\r\n\r\n/src/my project\r\n"),
        &|tree| _ = tree.env("PYTHONPATH", "/src/my project"),
    ];
    for install in installs {
        let tree = with_torch();
        tree.write("/src/my project/ext/__init__.py", "").write("/src/my project/ext/ops/_C.so", extension().build());
        install(&tree);
        assert_eq!(tree.raised(), NOTHING);
        let fault = tree.write("/src/my project/ext/ops/_C.so", of_another_torch()).only_fault();
        assert!(fault.fix.ends_with("--no-build-isolation --editable '/src/my project'"), "{fault:?}");
    }
    let tree = with_torch();
    tree.write(&format!("{SITE}/deep_ep-1.2-py3.12-linux-x86_64.egg/deep_ep_cpp.{TAG}"), of_another_torch());
    let fault = tree.write(&format!("{SITE}/easy-install.pth"), "./deep_ep-1.2-py3.12-linux-x86_64.egg\n").only_fault();
    assert!(fault.summary.starts_with("deep-ep 1.2 cannot be imported"), "{fault:?}");
    assert!(
        fault.fix.starts_with("in a clean copy of the source of deep-ep: "),
        "an index may have a stranger's package"
    );
}

#[test]
fn a_build_from_source_does_not_reuse_its_old_objects() {
    let tree = with_torch();
    tree.wheel("ext", "0.1", &[], &[("ext/_C.so", of_another_torch())])
        .dir("/src/build/temp.linux")
        .dir("/src/build/notes");
    tree.write(&format!("{SITE}/ext-0.1.dist-info/direct_url.json"), r#"{"url": "file:///src", "dir_info": {}}"#);
    assert!(tree.only_fault().fix.starts_with("rm -r /src/build/temp.linux && uv pip install"));
}

#[test]
fn a_path_file_can_add_another_environment() {
    let tree = with_torch();
    let other = "/opt/thin/lib/python3.12/site-packages";
    tree.write("/opt/thin/pyvenv.cfg", "").executable("/opt/thin/bin/python3").env("PATH", "/opt/thin/bin").dir(other);
    assert_eq!(tree.doctor().json()["stack"].get("torch"), None);
    tree.write(&format!("{other}/base.pth"), format!("import site; site.addsitedir(\"{SITE}\")\n"));
    assert_eq!((tree.raised(), &tree.doctor().json()["stack"]["torch"]), (Vec::new(), &"2.11.0".into()));
}

#[test]
fn a_shim_of_pyenvs_leads_to_its_python() {
    let tree = with_torch();
    tree.remove("/opt/venv/pyvenv.cfg").executable("/opt/venv/bin/python").link("/pyenv/versions/3.12.1", "/opt/venv");
    tree.executable("/pyenv/shims/python3").write("/pyenv/version", "3.12.1\n").env("PATH", "/pyenv/shims");
    assert_eq!(tree.doctor().json()["stack"]["torch"], "2.11.0");
    assert_eq!(tree.env("PYENV_VERSION", "system").doctor().json()["stack"].get("torch"), None);
}

#[test]
fn a_file_that_is_gone_is_a_fault_unless_it_was_a_test() {
    let tree = node(H100, "580.95.05");
    let blas = Binary::library("libblas-1a2b.so").build();
    let module = Binary::module().flag("-Wl,-rpath,$ORIGIN/../pkg.libs").needing("libblas-1a2b.so").build();
    let files = [
        ("pkg/_a.so", module),
        ("pkg/_b.so", fine()),
        ("pkg/tests/_t.so", fine()),
        ("pkg.libs/libblas-1a2b.so", blas.clone()),
    ];
    tree.wheel("pkg", "1.0", &[], &files).wheel("other", "1.0", &[], &[("other.libs/libblas-1a2b.so", blas)]);
    assert_eq!(tree.remove(&format!("{SITE}/pkg/tests")).raised(), NOTHING);
    let fault = tree.remove(&format!("{SITE}/pkg.libs")).only_fault();
    assert_eq!(
        (fault.kind.as_str(), fault.fix),
        ("loader.damaged=warn", format!("{UV} --force-reinstall --no-deps pkg==1.0"))
    );
}

#[test]
fn a_missing_requirement_that_has_the_library_is_installed() {
    let files = [("PyQt5/QtCore.abi3.so", needing("libQt5Core.so.5")), ("PyQt5/sip.so", fine())];
    let with = |requires: &[&str]| node(H100, "580.95.05").wheel("pyqt5", "5.15", requires, &files).doctor();
    assert_eq!(only_fault(&with(&["PyQt5-Qt5>=5.15"])).fix, format!("{UV} 'pyqt5-qt5>=5.15'"));
    assert!(faults(&with(&["docutils", "pyqt5-qt5; os_name == 'nt'"])).is_empty());
}

#[test]
fn a_package_whose_large_modules_do_not_load_is_broken() {
    let large = [needing("libibverbs.so.1"), vec![0; 3 << 20]].concat();
    let tree = node(H100, "580.95.05");
    tree.wheel(
        "moon",
        "1.0",
        &[],
        &[("moon/__init__.py", Vec::new()), ("moon/engine.so", large), ("moon/_hook.so", fine())],
    );
    assert_eq!(tree.raised(), ["loader.not-found=warn"]);
    assert_eq!(tree.write(&format!("{SITE}/moon/__init__.py"), "from ._hook import *\n").raised(), NOTHING);
    tree.run(&["doctor", "--for", "moon"])
        .exits(0)
        .stdout_has("has 1 file that it may do without and that would not load: engine.so");
    assert_eq!(only_fault(&tree.doctor_for("moon.engine")).kind, "loader.not-found=fail");
}

#[test]
fn the_packages_of_another_python_on_pythonpath_are_one_finding() {
    let tree = node(H100, "580.95.05");
    for name in ["one", "two"] {
        tree.wheel(name, "1.0", &[], &[(&format!("{name}.{}", TAG.replace("312", "310")), fine())]);
    }
    std::fs::rename(tree.path(SITE), tree.path("/opt/ros")).unwrap();
    assert_eq!(tree.dir(SITE).env("PYTHONPATH", "/opt/ros/").only_fault().fix, "unset PYTHONPATH");
}

#[test]
fn a_package_that_guards_its_extensions_and_requires_no_framework_may_do_without_them() {
    let init = b"try:\n    torch.ops.load_library(file)\nexcept Exception:\n    pass\n".to_vec();
    let files = [("ao/__init__.py", init), ("ao/_C.abi3.so", of_another_torch())];
    assert_eq!(with_torch().wheel("ao", "1.0", &[], &files).raised(), NOTHING);
    assert_eq!(with_torch().wheel("ao", "1.0", &["torch"], &files).raised(), ["loader.version=warn"]);
}

#[test]
fn a_plain_library_may_use_nvidias_wheels_and_a_module_may_not() {
    let tree = node(H100, "580.95.05");
    let nvrtc = Binary::library("libnvrtc.so.13").defining("nvrtcCreateProgram").build();
    tree.wheel("nvidia-cuda-nvrtc", "13.0.88", &[], &[("nvidia/cu13/lib/libnvrtc.so.13", nvrtc)]);
    tree.wheel("one", "1.0", &[], &[("one/libone.so", needing("libnvrtc.so.13"))]);
    tree.wheel("two", "1.0", &[], &[("two/libtwo.so", Binary::module().using("nvrtcCreateProgram").build())]);
    assert_eq!(tree.raised(), NOTHING);
    let fault = tree.wheel("three", "1.0", &[], &[("three/_C.so", needing("libnvrtc.so.13"))]).only_fault();
    assert!(fault.fix.starts_with(&format!("export LD_LIBRARY_PATH={SITE}/nvidia/cu13/lib")), "{fault:?}");
}

#[test]
fn a_requirement_that_is_too_old_for_a_symbol_is_installed_as_pinned() {
    let tree = node(H100, "580.95.05");
    tree.wheel("libcudf", "26.4", &[], &[("libcudf/libcudf.so", Binary::library("libcudf.so").build())]);
    let module = Binary::module().calling("libcudf.so", "_ZN4cudf5laterEv").build();
    let fault = tree.wheel("cudf", "26.10", &["libcudf==26.10.*"], &[("cudf/_lib.so", module)]).only_fault();
    assert_eq!(fault.fix, format!("{UV} 'libcudf==26.10.*'"));
}

#[test]
fn the_links_and_leftovers_of_a_conda_prefix_do_not_change_its_python() {
    let tree = with_torch();
    tree.remove("/opt/venv/pyvenv.cfg").dir("/opt/venv/conda-meta").link("/opt/venv/lib/python3.1", "python3.12");
    assert_eq!(tree.raised(), NOTHING);
    tree.remove("/opt/venv/lib/python3.1").dir("/opt/venv/lib/python3.10/site-packages");
    tree.executable("/opt/venv/bin/python3.12").link("/opt/venv/bin/python", "python3.12");
    assert_eq!((tree.raised(), &tree.doctor().json()["stack"]["torch"]), (Vec::new(), &"2.11.0".into()));
}
