//! A controller and three hosts in network namespaces, joined by SSH.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use walkdir::WalkDir;

use crate::monitoring::namespace::{Namespace, wait_for};
use crate::support::{GPUENV, Ran, Sandbox, repository};

/// Each host's name and the extra variables of its SSH sessions. The last host runs no sshd.
const HOSTS: [(&str, Option<&str>); 3] =
    [("healthy", Some("")), ("broken", Some("CUDA_HOME=/nowhere/cuda")), ("unreachable", None)];

const SSHD_CONFIG: &str = "
HostKey {dir}/key
AuthorizedKeysFile {dir}/key.pub
PidFile none
StrictModes no
UsePAM no
Subsystem sftp internal-sftp
SetEnv HOME={home} TMPDIR={home}/tmp GPUENV_HOME={home}/store GPUENV_SITE={dir}/site PYTHONDONTWRITEBYTECODE=1";

const ANSIBLE_CFG: &str = "
[defaults]
inventory = hosts
home = {dir}/ansible
remote_tmp = {dir}/ansible/remote
private_key_file = {dir}/key
host_key_checking = false
nocolor = true
callback_result_format = yaml
[ssh_connection]
pipelining = true
control_path_dir = {dir}/ansible
ssh_args = -F none -o ControlMaster=auto -o ControlPersist=60 -o UserKnownHostsFile=/dev/null
";

pub struct Cluster {
    controller: Namespace,
    hosts: Vec<Namespace>,
    pub sandbox: Sandbox,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self { controller: Namespace::new(), hosts: Vec::new(), sandbox: Sandbox::new() };
        let sandbox = &cluster.sandbox;
        Ran::of(sandbox.program("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])).exits(0);
        // Ansible hashes and copies the binary several times.
        Ran::of(sandbox.program("strip").args(["-o", "gpuenv", GPUENV])).exits(0);
        sandbox.write("ansible.cfg", cluster.fill_template(ANSIBLE_CFG));
        fs::create_dir_all("/run/sshd").unwrap();
        let inventory: String =
            HOSTS.iter().zip(1..).map(|((name, session), subnet)| cluster.add_host(name, *session, subnet)).collect();
        cluster.sandbox.write("hosts", inventory);
        cluster
    }

    /// Adds a host and returns its line for the Ansible inventory.
    fn add_host(&mut self, name: &str, session: Option<&str>, subnet: u8) -> String {
        let mut host = Namespace::new();
        self.controller.ip(&format!("link add to{subnet} type veth peer name eth0 netns {}", host.name));
        for (side, device, number) in [(&self.controller, format!("to{subnet}"), 1), (&host, "eth0".to_owned(), 2)] {
            side.ip(&format!("address add 10.77.{subnet}.{number}/24 dev {device}"));
            side.ip(&format!("link set {device} up"));
        }
        let home = self.sandbox.path(name).display().to_string();
        fs::create_dir_all(format!("{home}/tmp")).unwrap();
        if let Some(variables) = session {
            let config = format!("{} {variables}\n", self.fill_template(SSHD_CONFIG).replace("{home}", &home));
            let config = self.sandbox.write(&format!("{name}.sshd"), config);
            let log = self.sandbox.path(&format!("{name}.log"));
            host.start(host.command("/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(config), &log);
            wait_for("Server listening", || fs::read_to_string(&log).unwrap());
        }
        self.hosts.push(host);
        let python = std::env::var("GPUENV_TEST_NODE_PYTHON").unwrap_or("/usr/bin/python3".to_owned());
        format!(
            "{name} ansible_host=10.77.{subnet}.2 ansible_python_interpreter={python} gpuenv_path={home}/bin/gpuenv\n"
        )
    }

    fn fill_template(&self, template: &str) -> String {
        template.replace("{dir}", &self.sandbox.path(".").canonicalize().unwrap().display().to_string())
    }

    pub fn run(&self, program: &str, args: &[&str]) -> Ran {
        let mut command = self.controller.command(program);
        command.args(args).current_dir(self.sandbox.path("")).env("LC_ALL", "C.UTF-8");
        Ran::of(command.env("PYTHONDONTWRITEBYTECODE", "1"))
    }

    pub fn install_collection(&self) {
        self.run("ansible-galaxy", &["collection", "install", repository("ansible").to_str().unwrap()]).exits(0);
    }

    pub fn play(&self, playbook: &str, variables: Value, flags: &[&str]) -> Ran {
        let args = [playbook, "-e", "gpuenv_binary=./gpuenv", "-e", &variables.to_string()];
        self.run("ansible-playbook", &[&args, flags].concat())
    }

    /// Every file in a host's home, store and temporary directory.
    pub fn files(&self, host: &str) -> Vec<PathBuf> {
        let home = self.sandbox.path(host);
        let entries = WalkDir::new(&home).min_depth(1).sort_by_file_name().into_iter();
        entries.map(|entry| entry.unwrap().path().strip_prefix(&home).unwrap().to_owned()).collect()
    }
}

/// A host's counts of changed, unreachable and failed tasks in the play recap.
#[track_caller]
pub fn recap(ran: &Ran, host: &str) -> String {
    let (_, recap) = ran.stdout.split_once("PLAY RECAP").unwrap_or_else(|| panic!("{}{}", ran.stdout, ran.stderr));
    let line = recap.lines().find(|line| line.starts_with(host)).unwrap_or_default();
    line.split_whitespace().skip(3).take(3).collect::<Vec<_>>().join(" ")
}
