//! Archives and wheels that are damaged, too large, or would write outside their directory.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use zip::write::SimpleFileOptions;

use crate::download::clients::{WHEEL, WHEEL_BUILD, wheel};
use crate::download::rig::toolkit;
use crate::support::{Ran, Sandbox};

/// A relative path that climbs from anywhere in the store to `/`.
const UP: &str = "../../../../../../../../../../../..";

/// Builds a tar header by hand, because the tar crate refuses to write unsafe paths.
fn header(kind: EntryType, path: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o777);
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// Installs a file, and checks that the directory `outside` is as it was.
fn install(name: &str, make: impl FnOnce(&str) -> Vec<u8>, keys: &str) -> (Sandbox, Ran) {
    let sandbox = Sandbox::new();
    let (kept, outside) = (sandbox.write("outside/kept", "mine"), sandbox.path("outside"));
    fs::set_permissions(&outside, PermissionsExt::from_mode(0o700)).unwrap();
    let archive = make(outside.to_str().unwrap());
    sandbox.write(&format!("mirror/{name}"), &archive);
    match name {
        WHEEL => sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD),
        _ => sandbox.cuda_at(&format!("http://127.0.0.1:9/{name}"), Some(&archive), keys),
    }
    let ran = sandbox.fetch("--cuda 12.4.1 --from pip,vendor --offline --mirror mirror");
    assert_eq!((sandbox.names("outside"), fs::read_to_string(&kept).unwrap()), (vec!["kept".into()], "mine".into()));
    assert_eq!((outside.metadata().unwrap().mode() & 0o777, kept.metadata().unwrap().nlink()), (0o700, 1));
    (sandbox, ran)
}

/// Entries of kind, path and link target, where `@` is the directory outside.
fn install_tar(entries: &[(EntryType, &str, &str)], keys: &str) -> (Sandbox, Ran) {
    let archive = |outside: &str| {
        let all = [(Regular, "top/bin/nvcc", "")].iter().chain(entries);
        all.flat_map(|(kind, path, to)| header(*kind, &path.replace('@', outside), &to.replace('@', outside), 0))
            .collect()
    };
    install("cuda.tar", archive, keys)
}

#[track_caller]
fn assert_refused((sandbox, ran): (Sandbox, Ran), cause: &str) {
    ran.exits(3).stderr_has("cannot be unpacked").stderr_has(cause);
    sandbox.assert_nothing_installed();
}

#[test]
fn a_download_that_is_not_a_tar_suggests_the_recipe_key_that_skips_unpacking() {
    for lines in [1, 100] {
        let (sandbox, ran) = install("cuda.run", |_| b"#!/bin/sh\n".repeat(lines), "");
        assert_refused((sandbox, ran.stderr_has("`unpack = false`")), "not a tar archive");
    }
}

#[test]
fn an_archive_cannot_write_outside_by_path() {
    assert_refused(install_tar(&[(Regular, "@/new", "")], ""), "leads out");
    assert_refused(install_tar(&[(Regular, &format!("top/{UP}@/new"), "")], ""), "leads out");
}

#[test]
fn an_archive_cannot_write_outside_by_link() {
    for entries in [
        &[(Symlink, "top/door", "@"), (Regular, "top/door/new", "")][..],
        &[(Symlink, "top/door", &format!("{UP}@")), (Regular, "top/door/kept", "")],
        &[(Symlink, "top/door", "@"), (Directory, "top/door/new/", "")],
        &[(Symlink, "top/door", "@"), (Directory, "top/door/", "")],
        &[(Symlink, "top/door", "@"), (Directory, "top/door/.", "")],
        &[(Link, "top/same", "@/kept")],
        &[(Symlink, "top/door", "@"), (Link, "top/same", "top/door/kept")],
    ] {
        assert_refused(install_tar(entries, ""), "cuda.tar");
    }
    install_tar(&[(Symlink, "top/file", "@/kept"), (Regular, "top/file", "")], "").1.exits(0);
}

#[test]
fn a_link_that_leads_out_is_dropped_so_that_no_step_writes_through_it() {
    let entries = [
        (Symlink, "top/absolute", "@/kept"),
        (Symlink, "top/bin/climbing", "../../x"),
        (Symlink, "top/here", "."),
        (Symlink, "top/winding", "here/.."),
        (Symlink, "top/bin/fine", "../bin/nvcc"),
    ];
    let (sandbox, ran) = install_tar(&entries, "steps = [['cp', 'bin/nvcc', 'absolute']]");
    ran.exits(0);
    assert_eq!(sandbox.names("store/current/cuda/bin"), ["fine", "nvcc"]);
    assert!(!sandbox.path("store/current/cuda/winding").is_symlink());
}

#[test]
fn an_archive_over_the_size_limit_or_cut_short_is_refused() {
    assert_refused(install("cuda.tar", |_| header(Regular, "top/huge", "", 33 << 30), ""), "limit of 32 GiB");
    assert_refused(install("cuda.tar.gz", |_| toolkit("a")[..3000].to_vec(), ""), "cuda.tar.gz");
    assert_refused(install("cuda.tar.xz", |_| b"no archive".repeat(100), ""), "cuda.tar.xz");
}

/// NVIDIA's nvshmem_src_3.1.7-1.txz is a plain tar, and a browser may unpack a file without renaming it.
#[test]
fn compression_is_detected_from_the_content_and_not_the_name() {
    let mut tar = Vec::new();
    flate2::read::GzDecoder::new(&toolkit("unpacked")[..]).read_to_end(&mut tar).unwrap();
    let mut bzip2 = Vec::new();
    bzip2::read::BzEncoder::new(&tar[..], bzip2::Compression::fast()).read_to_end(&mut bzip2).unwrap();
    for (name, bytes) in [
        ("cuda.txz", tar.clone()),
        ("cuda.tar.xz", toolkit("unpacked")),
        ("cuda.tar.gz", liblzma::encode_all(&tar[..], 0).unwrap()),
        ("cuda.tar", zstd::encode_all(&tar[..], 0).unwrap()),
        ("download", bzip2),
    ] {
        let (sandbox, ran) = install(name, |_| bytes, "");
        ran.exits(0);
        assert_eq!(sandbox.nvcc("default"), "unpacked", "{name}");
    }
}

/// The source builds of NVSHMEM 2.9 to 2.11 install nvshmem-info without the executable bit.
#[test]
fn a_provided_program_is_made_executable() {
    let (sandbox, ran) = install("cuda.tgz", |_| toolkit("ran"), "steps = [['chmod', '644', 'bin/nvcc', 'noise']]");
    ran.exits(0);
    assert_eq!(sandbox.nvcc("default"), "ran");
    let mode = |file: &str| sandbox.path("store/current/cuda").join(file).metadata().unwrap().mode() & 0o777;
    assert_eq!([mode("bin/nvcc"), mode("noise")], [0o755, 0o644]);
}

#[test]
fn a_wheel_cannot_write_outside_by_path_or_link() {
    let options = SimpleFileOptions::default();
    let climbing = |outside: &str| wheel(|zip| zip.start_file(format!("kit/{UP}{outside}/new"), options).unwrap());
    assert_refused(install(WHEEL, climbing, ""), "leads out");
    let linked = |outside: &str| {
        wheel(|zip| {
            zip.add_symlink("kit/door", outside, options)
                .and_then(|()| zip.start_file("kit/door/new", options))
                .unwrap()
        })
    };
    assert_refused(install(WHEEL, linked, ""), WHEEL);
    // The entry may be refused or skipped. Either way, `install` above asserts that nothing was written outside.
    install(WHEEL, |outside| wheel(|zip| zip.start_file(format!("{outside}/new"), options).unwrap()), "");
}

/// A wheel with nine files of a thousand bytes, each of which claims this size.
fn wheel_claiming_size(size: u32) -> Vec<u8> {
    let mut bytes = wheel(|zip| {
        for name in 0..9 {
            zip.start_file(format!("kit/{name}"), SimpleFileOptions::default()).unwrap();
            zip.write_all(&[0; 1000]).unwrap();
        }
    });
    let records: Vec<usize> = memchr::memmem::find_iter(&bytes, b"PK\x01\x02").skip(1).collect();
    records.iter().for_each(|at| bytes[at + 24..at + 28].copy_from_slice(&size.to_le_bytes()));
    bytes
}

#[test]
fn a_wheel_over_the_size_limit_or_larger_than_it_claims_is_refused() {
    assert_refused(install(WHEEL, |_| wheel_claiming_size(4_000_000_000), ""), "limit of 32 GiB");
    assert_refused(install(WHEEL, |_| wheel_claiming_size(10), ""), WHEEL);
}

#[test]
fn a_damaged_wheel_is_refused_although_no_checksum_is_known() {
    let mut bytes = wheel(|zip| {
        let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        zip.start_file("kit/text", stored).unwrap();
        zip.write_all(b"as it was packed").unwrap();
    });
    install(WHEEL, |_| bytes.clone(), "").1.exits(0);
    let at = memchr::memmem::find(&bytes, b"packed").unwrap();
    bytes[at] ^= 1;
    assert_refused(install(WHEEL, |_| bytes, ""), "CRC");
}

#[test]
fn an_archive_that_fails_its_own_checksum_is_refused_and_a_padded_one_is_not() {
    let mut damaged = toolkit("a");
    let crc = damaged.len() - 8;
    damaged[crc] ^= 1;
    assert_refused(install("cuda.tar.gz", |_| damaged, ""), "checksum");
    install("cuda.tar.gz", |_| [toolkit("a"), vec![0; 512]].concat(), "").1.exits(0);
}
