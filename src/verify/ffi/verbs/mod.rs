//! Bindings to libibverbs, with safe wrappers for devices, ports and registered memory.

mod abi;
pub mod queue;

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

use libloading::Library;

use super::memory::DeviceMemory;
use super::{open, text_at};
use abi::Handle;

pub type Result<T> = std::result::Result<T, Error>;

const ACCESS: c_int = abi::IBV_ACCESS_LOCAL_WRITE | abi::IBV_ACCESS_REMOTE_WRITE | abi::IBV_ACCESS_REMOTE_READ;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("libibverbs can't be loaded: {0}")]
    Load(super::Error),
    #[error("libibverbs has no {0}")]
    Symbol(&'static str),
    #[error("libibverbs does not list the device")]
    Unlisted,
    #[error("{function} failed: {cause}")]
    Call { function: &'static str, cause: io::Error },
    #[error("{0}")]
    Transfer(String),
}

/// Calls a function by name, with the type of each argument and of the result spelled out.
macro_rules! call {
    ($verbs:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let function = $verbs.0.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name));
        (stringify!($name), function.map_err(|_| Error::Symbol(stringify!($name)))?($($argument),*))
    }};
}
use call;

/// Checks the result of a function that returns null and sets `errno` when it fails.
fn pointer<T>((function, pointer): (&'static str, *mut T)) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| Error::Call { function, cause: io::Error::last_os_error() })
}

/// Checks the result of a function that returns an error number, or returns -1 and sets `errno`.
fn status((function, code): (&'static str, c_int)) -> Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(Error::Call { function, cause: io::Error::from_raw_os_error(code) }),
        _ => Err(Error::Call { function, cause: io::Error::last_os_error() }),
    }
}

#[derive(Clone, Copy)]
pub struct Verbs(&'static Library);

impl Verbs {
    pub fn load() -> Result<Self> {
        open("libibverbs.so.1".as_ref()).map(Self).map_err(Error::Load)
    }

    pub fn open(self, name: &str) -> Result<Adapter> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices, each with a name, and an opened device outlives the list.
        let context = unsafe {
            let list = pointer(call!(self, ibv_get_device_list(&mut count => *mut c_int) -> *mut Handle))?;
            let list = self.own(list, "ibv_free_device_list");
            let mut found = None;
            for device in std::slice::from_raw_parts(list.get(), usize::try_from(count).unwrap_or(0)) {
                let own = pointer(call!(self, ibv_get_device_name(*device => Handle) -> *mut c_char))?;
                found = found.or((text_at(own.as_ptr()) == name).then_some(*device));
            }
            let device = found.ok_or(Error::Unlisted)?;
            self.own(pointer(call!(self, ibv_open_device(device => Handle) -> *mut abi::Context))?, "ibv_close_device")
        };
        // SAFETY: the context is open.
        let domain = pointer(unsafe { call!(self, ibv_alloc_pd(context.get() => *mut abi::Context) -> Handle) })?;
        Ok(Adapter { verbs: self, domain: self.own(domain, "ibv_dealloc_pd"), context })
    }

    fn own<T>(self, object: NonNull<T>, release: &'static str) -> Owned<T> {
        Owned { verbs: self, object, release }
    }
}

/// An object that libibverbs allocated, with the name of the function that frees it.
struct Owned<T> {
    verbs: Verbs,
    object: NonNull<T>,
    release: &'static str,
}

impl<T> Owned<T> {
    fn get(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each releasing function takes just the object, which nothing uses after this.
        unsafe {
            if let Ok(release) = self.verbs.0.get::<unsafe extern "C" fn(*mut T)>(self.release) {
                release(self.get());
            }
        }
    }
}

/// An open device with a protection domain. The field order matters: the domain must be dropped before the context.
pub struct Adapter {
    verbs: Verbs,
    domain: Owned<c_void>,
    context: Owned<abi::Context>,
}

/// A port as libibverbs shows it.
pub struct VerbsPort {
    number: u8,
    attributes: abi::PortAttributes,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
}

impl VerbsPort {
    pub fn is_active(&self) -> bool {
        self.attributes.state >= abi::IBV_PORT_ACTIVE
    }

    pub fn is_ethernet(&self) -> bool {
        c_int::from(self.attributes.link_layer) == abi::IBV_LINK_LAYER_ETHERNET
    }

    pub fn lid(&self) -> u16 {
        self.attributes.lid
    }

    pub fn mtu(&self) -> u32 {
        256 << self.attributes.active_mtu.saturating_sub(abi::IBV_MTU_256).clamp(0, 8)
    }
}

/// Registered memory.
pub struct Region<'a> {
    region: Owned<abi::MemoryRegion>,
    address: u64,
    bytes: usize,
    _adapter: &'a Adapter,
}

impl Adapter {
    pub fn port(&self, number: u8, gid_index: u8) -> Result<VerbsPort> {
        let (mut attributes, mut gid) = (abi::PortAttributes::default(), [0_u64; 2]);
        let context = self.context.get().cast();
        // SAFETY: the context is open, and both results have room for what is written.
        unsafe {
            status(
                call!(self.verbs, ibv_query_port(context => Handle, number => u8, &mut attributes => *mut abi::PortAttributes) -> c_int),
            )?;
            status(
                call!(self.verbs, ibv_query_gid(context => Handle, number => u8, gid_index.into() => c_int, &mut gid => *mut [u64; 2]) -> c_int),
            )?;
        }
        let [prefix, id] = gid.map(|half| u128::from(u64::from_be(half)));
        Ok(VerbsPort { number, attributes, gid_index, gid: Ipv6Addr::from(prefix << 64 | id) })
    }

    pub fn register<'a>(&'a self, memory: &'a HostMemory) -> Result<Region<'a>> {
        self.register_address(memory.start.as_ptr() as u64, memory.bytes)
    }

    /// Registers GPU memory through DMA-BUF if a descriptor is given, or else through the peer-memory module.
    pub fn register_gpu<'a>(&'a self, memory: &'a DeviceMemory, dma_buf: Option<BorrowedFd>) -> Result<Region<'a>> {
        let (address, bytes) = (memory.address, memory.bytes);
        let Some(file) = dma_buf else { return self.register_address(address, bytes) };
        // SAFETY: the domain is live, and the file stands for all of `memory`, which outlives the region.
        let region = unsafe {
            call!(self.verbs, ibv_reg_dmabuf_mr(self.domain.get() => Handle, 0 => u64, bytes => usize, address => u64, file.as_raw_fd() => c_int, ACCESS => c_int) -> *mut abi::MemoryRegion)
        };
        Ok(Region { region: self.verbs.own(pointer(region)?, "ibv_dereg_mr"), address, bytes, _adapter: self })
    }

    fn register_address(&self, address: u64, bytes: usize) -> Result<Region<'_>> {
        // SAFETY: the domain is live, and both callers borrow the memory for as long as the region lives.
        let region = unsafe {
            call!(self.verbs, ibv_reg_mr(self.domain.get() => Handle, address as Handle => Handle, bytes => usize, ACCESS => c_int) -> *mut abi::MemoryRegion)
        };
        Ok(Region { region: self.verbs.own(pointer(region)?, "ibv_dereg_mr"), address, bytes, _adapter: self })
    }
}

/// Host memory that an adapter may write to at any time, so it is accessed by copying and never by reference.
pub struct HostMemory {
    start: NonNull<u8>,
    bytes: usize,
}

impl HostMemory {
    pub fn new(bytes: usize) -> Self {
        Self { start: NonNull::from(Box::leak(vec![0_u8; bytes].into_boxed_slice())).cast(), bytes }
    }

    pub fn write(&self, data: &[u8]) {
        // SAFETY: the count fits both, and they are separate allocations.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), self.start.as_ptr(), data.len().min(self.bytes)) }
    }

    pub fn read(&self, data: &mut [u8]) {
        // SAFETY: as in `write`.
        unsafe { ptr::copy_nonoverlapping(self.start.as_ptr(), data.as_mut_ptr(), data.len().min(self.bytes)) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked, and no region borrows it any more.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.bytes)) });
    }
}
