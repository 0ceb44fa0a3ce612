//! A site's recipes for tiny stand-ins of CUDA and NCCL, which install at once and with no network.

use std::fs;
use std::process::Command;

use sha2::{Digest, Sha256};

use super::{Ran, Sandbox};

/// A gzipped tar of executable files below one top directory.
pub fn tarball(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, format!("top/{path}"), content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Sandbox {
    pub fn with_stand_ins() -> Self {
        let sandbox = Self::new();
        sandbox.add_stand_ins();
        sandbox
    }

    /// Offers CUDA 11.8.0, 12.2.2, 12.4.1 and 13.0.2, and NCCL 2.20.5 and 2.27.7 for CUDA 12, as files in `mirror`.
    pub fn add_stand_ins(&self) {
        self.stand_in("cuda", "bin/nvcc", &["11.8.0", "12.2.2", "12.4.1", "13.0.2"], "spaces = true");
        let for_cuda_12 = "spaces = true\nneed.cuda = '12'\nbuilt-for = '12'";
        self.stand_in("nccl", "lib/libnccl.so.2", &["2.20.5", "2.27.7"], for_cuda_12);
    }

    /// Offers a vendor build in which `file` is a script that prints the version. `keys` is more TOML for the build.
    pub fn stand_in(&self, component: &str, file: &str, versions: &[&str], keys: &str) {
        let mut hashes = String::new();
        for version in versions {
            let archive =
                tarball(&[(file, &format!("#!/bin/sh\necho {version}\n")), ("include/a.h", ""), ("lib/liba.a", "")]);
            hashes += &format!("sha256.'{version}' = '{}'\n", sha256(&archive));
            self.write(&format!("mirror/{component}-{version}.tar.gz"), archive);
        }
        let recipe = format!(
            "format = 1\n[recipe]\ncomponent = '{component}'\nprovides = ['{file}']\nrefuses = '?'\n\
             [[recipe.build]]\nname = 'stand-in'\nfrom = 'vendor'\nversions = {versions:?}\n{keys}\n\
             [[recipe.build.download]]\nurl = 'http://127.0.0.1:9/{component}-{{version}}.tar.gz'\n{hashes}"
        );
        self.write(&format!("site/recipes/{component}.toml"), recipe);
    }

    /// An `install` or `lock` command that uses only the stand-ins, for a typed target that can run all of them.
    pub fn offline(&self, command: &str, args: &[&str]) -> Command {
        let mut gpuenv = self.command(&[command, "--offline", "--mirror", "mirror", "--from", "vendor", "--json"]);
        gpuenv.args(["--driver", "580", "--gpu", "sm_80", "--gcc", "11.1"]).args(args);
        if command == "install" {
            gpuenv.arg("--no-verify");
        }
        gpuenv
    }

    pub fn install(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.offline("install", args))
    }

    /// What the stand-in nvcc of an environment prints.
    pub fn nvcc(&self, environment: &str) -> String {
        self.run(&["run", "--env", environment, "--", "nvcc"]).exits(0).stdout.trim().to_owned()
    }

    /// The names in a directory of the sandbox, sorted. A missing directory gives an empty list.
    pub fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten();
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}
