//! Connects two reliable queue pairs on one port to each other, so that one node can test RDMA without a peer.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use super::abi::{self, Handle, QueuePairAttributes as Attributes};
use super::{ACCESS, Adapter, Error, Owned, Region, Result, VerbsPort, call, pointer, status, text_at};

/// Each try lasts 4.096 µs × 2^16, so an adapter gives up on its own within about two seconds.
const ACK_TIMEOUT: u8 = 16;
const RETRIES: u8 = 7;
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Write,
    Read,
}

/// The field order matters: the queue pairs must be dropped before their completion queue.
pub struct Loopback<'a> {
    pairs: [Owned<abi::QueuePair>; 2],
    completions: Owned<c_void>,
    adapter: &'a Adapter,
}

impl<'a> Loopback<'a> {
    pub fn connect(adapter: &'a Adapter, port: &VerbsPort) -> Result<Self> {
        let (verbs, context, none) = (adapter.verbs, adapter.context.get().cast(), ptr::null_mut());
        // SAFETY: the context is open; a queue needs neither a context of its own nor a channel.
        let queue = unsafe {
            call!(verbs, ibv_create_cq(context => Handle, 4 => c_int, none => Handle, none => Handle, 0 => c_int) -> Handle)
        };
        let completions = verbs.own(pointer(queue)?, "ibv_destroy_cq");
        let pairs = [create(adapter, &completions)?, create(adapter, &completions)?];
        for (own, other) in pairs.iter().zip(pairs.iter().rev()) {
            // SAFETY: the queue pair is live.
            for (mut attributes, mask) in transitions(port, unsafe { (*other.get()).qp_num }) {
                // SAFETY: the queue pair is live, and the mask names only members that are set.
                status(unsafe {
                    call!(verbs, ibv_modify_qp(own.get().cast() => Handle, &mut attributes => *mut Attributes, mask => c_int) -> c_int)
                })?;
            }
        }
        Ok(Self { pairs, completions, adapter })
    }

    /// Transfers the first `bytes` between the two regions, and waits for the completion.
    pub fn transfer(&self, direction: Direction, local: &Region, remote: &Region, bytes: usize) -> Result<()> {
        // SAFETY: the context and both regions are live.
        let (ops, lkey, rkey) =
            unsafe { ((*self.adapter.context.get()).ops, (*local.region.get()).lkey, (*remote.region.get()).rkey) };
        let length = u32::try_from(bytes.min(local.bytes).min(remote.bytes)).unwrap_or(u32::MAX);
        let mut segment = abi::Segment { addr: local.address, length, lkey };
        let mut request = abi::SendRequest {
            sg_list: &mut segment,
            num_sge: 1,
            opcode: if direction == Direction::Write { abi::IBV_WR_RDMA_WRITE } else { abi::IBV_WR_RDMA_READ },
            remote_addr: remote.address,
            rkey,
            ..Default::default()
        };
        let post = ops.post_send.ok_or(Error::Symbol("post_send"))?;
        // SAFETY: the request is read before this returns, and lies within both regions.
        status(("ibv_post_send", unsafe { post(self.pairs[0].get().cast(), &mut request, &mut ptr::null_mut()) }))?;
        self.wait(ops)
    }

    fn wait(&self, ops: abi::ContextOps) -> Result<()> {
        let poll = ops.poll_cq.ok_or(Error::Symbol("poll_cq"))?;
        let (started, mut completion) = (Instant::now(), abi::Completion::default());
        loop {
            // SAFETY: the queue is live, and there is room for the one completion that is asked for.
            match unsafe { poll(self.completions.get(), 1, &mut completion) } {
                0 if started.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_micros(100)),
                0 => return Err(Error::Transfer(format!("no completion came within {} s", TIMEOUT.as_secs()))),
                1 if completion.status == abi::IBV_WC_SUCCESS => return Ok(()),
                1 => return Err(Error::Transfer(self.describe(completion)?)),
                _ => return Err(Error::Transfer("ibv_poll_cq failed".into())),
            }
        }
    }

    fn describe(&self, abi::Completion { status, vendor_err, .. }: abi::Completion) -> Result<String> {
        // SAFETY: the function returns a static C string for any number.
        let text = unsafe { text_at(call!(self.adapter.verbs, ibv_wc_status_str(status => c_int) -> *const c_char).1) };
        Ok(format!("it completed with error {status} ({text}), vendor error {vendor_err}"))
    }
}

fn create(adapter: &Adapter, completions: &Owned<c_void>) -> Result<Owned<abi::QueuePair>> {
    let mut setup = abi::QueuePairSetup {
        send_cq: completions.get(),
        recv_cq: completions.get(),
        cap: abi::Capacity { max_send_wr: 2, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1, max_inline_data: 0 },
        qp_type: abi::IBV_QPT_RC,
        sq_sig_all: 1,
        ..Default::default()
    };
    // SAFETY: the domain and the queue are live.
    let pair = unsafe {
        call!(adapter.verbs, ibv_create_qp(adapter.domain.get() => Handle, &mut setup => *mut abi::QueuePairSetup) -> *mut abi::QueuePair)
    };
    Ok(adapter.verbs.own(pointer(pair)?, "ibv_destroy_qp"))
}

/// The transitions to INIT, ready-to-receive and ready-to-send, each with the mask of the attributes that it sets.
fn transitions(port: &VerbsPort, peer: u32) -> [(Attributes, c_int); 3] {
    let attributes = Attributes {
        port_num: port.number,
        qp_access_flags: ACCESS,
        path_mtu: port.attributes.active_mtu,
        ah_attr: own_address(port),
        dest_qp_num: peer,
        max_rd_atomic: 1,
        max_dest_rd_atomic: 1,
        min_rnr_timer: 12,
        timeout: ACK_TIMEOUT,
        retry_cnt: RETRIES,
        rnr_retry: RETRIES,
        ..Default::default()
    };
    let init = abi::IBV_QP_PKEY_INDEX | abi::IBV_QP_PORT | abi::IBV_QP_ACCESS_FLAGS;
    let path = abi::IBV_QP_AV | abi::IBV_QP_PATH_MTU | abi::IBV_QP_DEST_QPN;
    let receive = path | abi::IBV_QP_RQ_PSN | abi::IBV_QP_MAX_DEST_RD_ATOMIC | abi::IBV_QP_MIN_RNR_TIMER;
    let retries = abi::IBV_QP_TIMEOUT | abi::IBV_QP_RETRY_CNT | abi::IBV_QP_RNR_RETRY;
    let send = retries | abi::IBV_QP_SQ_PSN | abi::IBV_QP_MAX_QP_RD_ATOMIC;
    [(abi::IBV_QPS_INIT, init), (abi::IBV_QPS_RTR, receive), (abi::IBV_QPS_RTS, send)]
        .map(|(qp_state, mask)| (Attributes { qp_state, ..attributes }, mask | abi::IBV_QP_STATE))
}

/// The port's own address: a LID on InfiniBand, and a GID on RoCE or on a virtual function that requires one.
fn own_address(port: &VerbsPort) -> abi::Address {
    let global = port.is_ethernet() || c_int::from(port.attributes.flags) & abi::IBV_QPF_GRH_REQUIRED != 0;
    let gid = port.gid.to_bits();
    let dgid = [((gid >> 64) as u64).to_be(), (gid as u64).to_be()];
    abi::Address {
        grh: abi::GlobalRoute { dgid, sgid_index: port.gid_index, hop_limit: 64, flow_label: 0 },
        dlid: port.lid(),
        is_global: global.into(),
        port_num: port.number,
        ..Default::default()
    }
}
