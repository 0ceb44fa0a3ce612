//! The parts of `infiniband/verbs.h` that the probes use. A test holds them to the real header.

use std::ffi::{c_int, c_void};

use crate::verify::ffi::constants;

constants! {
    pub IBV_PORT_ACTIVE = 4;
    pub IBV_LINK_LAYER_ETHERNET = 2;
    pub IBV_QPF_GRH_REQUIRED = 1;
    pub IBV_ACCESS_LOCAL_WRITE = 1;
    pub IBV_ACCESS_REMOTE_WRITE = 2;
    pub IBV_ACCESS_REMOTE_READ = 4;
    pub IBV_QPT_RC = 2;
    pub IBV_QPS_INIT = 1;
    pub IBV_QPS_RTR = 2;
    pub IBV_QPS_RTS = 3;
    pub IBV_QP_STATE = 1;
    pub IBV_QP_ACCESS_FLAGS = 1 << 3;
    pub IBV_QP_PKEY_INDEX = 1 << 4;
    pub IBV_QP_PORT = 1 << 5;
    pub IBV_QP_AV = 1 << 7;
    pub IBV_QP_PATH_MTU = 1 << 8;
    pub IBV_QP_TIMEOUT = 1 << 9;
    pub IBV_QP_RETRY_CNT = 1 << 10;
    pub IBV_QP_RNR_RETRY = 1 << 11;
    pub IBV_QP_RQ_PSN = 1 << 12;
    pub IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13;
    pub IBV_QP_MIN_RNR_TIMER = 1 << 15;
    pub IBV_QP_SQ_PSN = 1 << 16;
    pub IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17;
    pub IBV_QP_DEST_QPN = 1 << 20;
    pub IBV_WR_RDMA_WRITE = 0;
    pub IBV_WR_RDMA_READ = 4;
    pub IBV_WC_SUCCESS = 0;
    pub IBV_MTU_256 = 1;
}

/// A structure's C name and size, and each field's name and offset.
#[cfg(test)]
pub type Layout = (&'static str, usize, &'static [(&'static str, usize)]);

/// Declares C structures. A field whose name starts with `_` is padding for members that gpuenv does not use.
macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident = $c:literal { $($field:ident: $type:ty,)+ })+) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Default)]
            pub struct $name { $(pub $field: $type,)+ }
        )+

        #[cfg(test)]
        pub const LAYOUTS: &[Layout] =
            &[$(($c, size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field)),)+]),)+];
    };
}

pub type Handle = *mut c_void;

structures! {
    Context = "ibv_context" {
        device: Handle,
        ops: ContextOps,
        _rest: [u64; 8],
    }

    /// Posting and polling are inline functions that call through this table.
    ContextOps = "ibv_context_ops" {
        _first: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(Handle, c_int, *mut Completion) -> c_int>,
        _middle: [usize; 13],
        post_send: Option<unsafe extern "C" fn(Handle, *mut SendRequest, *mut *mut SendRequest) -> c_int>,
        _last: [usize; 6],
    }

    /// Newer headers add members at the end.
    PortAttributes = "ibv_port_attr" {
        state: c_int,
        max_mtu: c_int,
        active_mtu: c_int,
        _tables: [u32; 5],
        pkey_tbl_len: u16,
        lid: u16,
        _link: [u8; 10],
        link_layer: u8,
        flags: u8,
        _rest: [u32; 8],
    }

    MemoryRegion = "ibv_mr" {
        _first: [usize; 4],
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    QueuePair = "ibv_qp" {
        _first: [usize; 6],
        handle: u32,
        qp_num: u32,
    }

    Capacity = "ibv_qp_cap" {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    QueuePairSetup = "ibv_qp_init_attr" {
        qp_context: Handle,
        send_cq: Handle,
        recv_cq: Handle,
        srq: Handle,
        cap: Capacity,
        qp_type: c_int,
        sq_sig_all: c_int,
    }

    GlobalRoute = "ibv_global_route" {
        dgid: [u64; 2],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
    }

    Address = "ibv_ah_attr" {
        grh: GlobalRoute,
        dlid: u16,
        _service: [u8; 3],
        is_global: u8,
        port_num: u8,
    }

    QueuePairAttributes = "ibv_qp_attr" {
        qp_state: c_int,
        cur_qp_state: c_int,
        path_mtu: c_int,
        _keys: [u32; 2],
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: c_int,
        cap: Capacity,
        ah_attr: Address,
        alt_ah_attr: Address,
        pkey_index: u16,
        _draining: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _rest: [u8; 11],
    }

    Segment = "ibv_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    SendRequest = "ibv_send_wr" {
        wr_id: u64,
        next: Handle,
        sg_list: *mut Segment,
        num_sge: c_int,
        opcode: c_int,
        send_flags: u32,
        imm_data: u32,
        remote_addr: u64,
        rkey: u32,
        _rest: [u64; 9],
    }

    Completion = "ibv_wc" {
        wr_id: u64,
        status: c_int,
        opcode: c_int,
        vendor_err: u32,
        _rest: [u32; 7],
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;
    use std::process::Command;

    use super::*;

    /// The library allocates these, so only their leading members matter.
    const ONLY_READ: [&str; 2] = ["ibv_context", "ibv_qp"];

    #[test]
    #[ignore = "needs cc and libibverbs-dev"]
    fn layouts_and_constants_are_those_of_the_real_header() {
        let mut source = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
        let mut claim = |claim: String| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
        CONSTANTS.iter().for_each(|(name, value)| claim(format!("{name} == {value}")));
        for (name, size, fields) in LAYOUTS {
            if !ONLY_READ.contains(name) {
                claim(format!("sizeof(struct {name}) {} {size}", if *name == "ibv_port_attr" { "<=" } else { "==" }));
            }
            for (field, offset) in fields.iter().filter(|(field, _)| !field.starts_with('_')) {
                let union =
                    if *name == "ibv_send_wr" && ["remote_addr", "rkey"].contains(field) { "wr.rdma." } else { "" };
                claim(format!("offsetof(struct {name}, {union}{field}) == {offset}"));
            }
        }
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, source).unwrap();
        let compiled = Command::new("cc").arg("-fsyntax-only").arg(file.path()).output().unwrap();
        assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    }
}
