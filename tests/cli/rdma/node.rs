//! Adds RDMA adapters to a tree.

use crate::support::tree::{H100, LIB, Tree};

pub const DRIVER: &str = "550.90.07";
pub const MODULES: [&str; 6] = ["mlx5_core", "mlx5_ib", "ib_core", "ib_uverbs", "rdma_cm", "rdma_ucm"];
pub const QUIET: [&str; 0] = [];

/// Two GPUs and a working verbs user space, with no adapter yet.
pub fn with_verbs() -> Tree {
    let tree = Tree::with_gpus(H100, 2, DRIVER);
    let strings = format!("{LIB}/libibverbs/lib%s-rdmav34.so\\0IBVERBS_PRIVATE_34");
    tree.library(&format!("{LIB}/libibverbs.so.1.14.44.0"), "libibverbs.so.1", &strings);
    tree.library(&format!("{LIB}/libmlx5.so.1.24.44.0"), "libmlx5.so.1", "IBVERBS_PRIVATE_34");
    tree.link(&format!("{LIB}/libibverbs/libmlx5-rdmav34.so"), "../libmlx5.so.1.24.44.0");
    tree.write("/etc/libibverbs.d/mlx5.driver", "driver mlx5\n").device("/dev/infiniband/rdma_cm");
    tree.modules(&MODULES).rdma_netdev("lo", 65536).rdma_netdev("eno1", 1500);
    tree
}

/// With `mlx5_0` and `mlx5_1` on InfiniBand.
pub fn infiniband() -> Tree {
    let tree = with_verbs();
    tree.rdma_infiniband(0, "mlx5_0").rdma_infiniband(1, "mlx5_1");
    tree
}

/// With `mlx5_0` and `mlx5_1` on RoCE, each with the usual table.
pub fn roce() -> Tree {
    let tree = with_verbs();
    tree.rdma_roce(0, "mlx5_0", 0).rdma_roce(1, "mlx5_1", 0);
    tree
}

pub fn slot(number: usize) -> String {
    format!("0000:{:02x}:00.0", 0x19 + 0x10 * number)
}

impl Tree {
    pub fn rdma_netdev(&self, name: &str, mtu: u32) -> &Self {
        let dir = format!("/sys/class/net/{name}");
        self.write(&format!("{dir}/mtu"), format!("{mtu}\n")).write(&format!("{dir}/operstate"), "up\n")
    }

    pub fn rdma_port_file(&self, device: &str, file: &str, value: &str) -> &Self {
        self.write(&format!("/sys/class/infiniband/{device}/ports/1/{file}"), format!("{value}\n"))
    }

    /// An active adapter of this number.
    pub fn rdma_adapter(&self, number: usize, name: &str, link_layer: &str) -> &Self {
        let slot = slot(number);
        self.pci(&slot, "0x15b3", "0x1021", "0x020700").bind(&slot, "mlx5_core");
        self.link(&format!("/sys/class/infiniband/{name}/device"), &format!("/sys/bus/pci/devices/{slot}"));
        self.write(&format!("/sys/class/infiniband/{name}/fw_ver"), "28.41.1000\n");
        self.write(&format!("/sys/class/infiniband_verbs/uverbs{number}/ibdev"), name);
        self.device(&format!("/dev/infiniband/uverbs{number}")).rdma_state(name, "4: ACTIVE", "5: LinkUp");
        self.rdma_port_file(name, "rate", "400 Gb/sec (4X NDR)").rdma_port_file(name, "link_layer", link_layer)
    }

    /// Its interface is `ibNUMBER`.
    pub fn rdma_infiniband(&self, number: usize, name: &str) -> &Self {
        self.rdma_adapter(number, name, "InfiniBand");
        self.rdma_port_file(name, "lid", &format!("{:#x}", 16 + number)).rdma_port_file(name, "sm_lid", "0x1");
        self.rdma_port_file(name, "gids/0", &format!("fe80:0000:0000:0000:e8eb:d303:0000:00{number:02x}"));
        let address = format!("00:00:10:49:fe:80:00:00:00:00:00:00:e8:eb:d3:03:00:00:00:{number:02x}\n");
        self.rdma_netdev(&format!("ib{number}"), 2044).write(&format!("/sys/class/net/ib{number}/address"), address);
        self.dir(&format!("/sys/bus/pci/devices/{}/net/ib{number}", slot(number)))
    }

    /// Its interface is `ensNUMBER`, and its four entries start at `first_gid`.
    pub fn rdma_roce(&self, number: usize, name: &str, first_gid: usize) -> &Self {
        let netdev = format!("ens{number}");
        self.rdma_adapter(number, name, "Ethernet").rdma_netdev(&netdev, 9000).rdma_port_file(name, "lid", "0x0");
        let local = format!("fe80:0000:0000:0000:e8eb:d303:0000:00{number:02x}");
        let ipv4 = format!("0000:0000:0000:0000:0000:ffff:c000:02{:02x}", number + 1);
        let entries = [(&local, "IB/RoCE v1"), (&local, "RoCE v2"), (&ipv4, "IB/RoCE v1"), (&ipv4, "RoCE v2")];
        for (index, (gid, kind)) in (first_gid..).zip(entries) {
            self.rdma_port_file(name, &format!("gids/{index}"), gid);
            self.rdma_port_file(name, &format!("gid_attrs/types/{index}"), kind);
            self.rdma_port_file(name, &format!("gid_attrs/ndevs/{index}"), &netdev);
        }
        self
    }

    pub fn rdma_efa(&self, number: usize, name: &str) -> &Self {
        self.rdma_adapter(number, name, "Unknown").rdma_port_file(name, "lid", "0x0");
        self.pci(&slot(number), "0x1d0f", "0xefa1", "0x020000").bind(&slot(number), "efa").modules(&["efa"]);
        self.library(&format!("{LIB}/libibverbs/libefa-rdmav34.so"), "libefa.so.1", "IBVERBS_PRIVATE_34");
        self.write("/etc/libibverbs.d/efa.driver", "driver efa\n")
    }

    pub fn rdma_state(&self, device: &str, state: &str, physical: &str) -> &Self {
        self.rdma_port_file(device, "state", state).rdma_port_file(device, "phys_state", physical)
    }

    pub fn rdma_down(&self, device: &str) -> &Self {
        self.rdma_state(device, "1: DOWN", "2: Polling")
    }

    pub fn rdma_without_address(&self, device: &str) -> &Self {
        let zero = "0000:0000:0000:0000:0000:0000:0000:0000";
        self.rdma_port_file(device, "gids/2", zero).rdma_port_file(device, "gids/3", zero)
    }

    pub fn rdma_unload(&self, module: &str) -> &Self {
        let loaded = std::fs::read_to_string(self.path("/proc/modules")).unwrap();
        let others = loaded.split_inclusive('\n').filter(|line| !line.starts_with(&format!("{module} ")));
        self.write("/proc/modules", others.collect::<String>()).remove(&format!("/sys/module/{module}"))
    }

    /// doctor raises just this, as `id=status`, and that finding holds `text`.
    #[track_caller]
    pub fn rdma_raises(&self, expected: &str, text: &str) -> &Self {
        let report = self.doctor().json();
        let findings = report["findings"].as_array().unwrap().iter();
        let loud: Vec<_> = findings.filter(|one| one["status"] == "fail" || one["status"] == "warn").collect();
        let spelled =
            |one: &&serde_json::Value| format!("{}={}", one["id"].as_str().unwrap(), one["status"].as_str().unwrap());
        assert_eq!(loud.iter().map(spelled).collect::<Vec<_>>(), [expected], "{loud:#?}");
        assert!(loud[0].to_string().contains(text), "no `{text}` in {:#}", loud[0]);
        self.assert_fixes_cure(&report);
        self
    }

    /// The ids that fail under this `--require`.
    pub fn rdma_required(&self, what: &str) -> Vec<String> {
        self.run(&["doctor", "--json", "--require", what]).ids("fail")
    }
}
