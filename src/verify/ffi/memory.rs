//! Safe wrappers for GPU memory, pinned host memory and the copies between them.

use std::ffi::{c_int, c_uint};
use std::os::fd::{FromRawFd, OwnedFd};
use std::{ptr, slice};

use super::cuda::{self, Address, Context, out_param};
use super::{Error, Result};

pub struct DeviceMemory {
    pub(super) context: Context,
    pub(super) address: Address,
    pub(super) bytes: usize,
}

impl DeviceMemory {
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        // SAFETY: the call writes one address.
        let address = out_param(|address| unsafe { context.enter()?.cuMemAlloc_v2(address, bytes) })?;
        Ok(Self { context, address, bytes })
    }

    /// Returns once the data is in the GPU.
    pub fn write(&self, data: &[u8]) -> Result<()> {
        let address = self.range(data.len())?;
        // SAFETY: both ranges are this long.
        unsafe { self.context.enter()?.cuMemcpyHtoD_v2(address, data.as_ptr().cast(), data.len()) }?;
        self.context.synchronize()
    }

    pub fn read(&self, data: &mut [u8]) -> Result<()> {
        let address = self.range(data.len())?;
        // SAFETY: both ranges are this long, and the copy is over when the call returns.
        unsafe { self.context.enter()?.cuMemcpyDtoH_v2(data.as_mut_ptr().cast(), address, data.len()) }
    }

    /// Zeroes the first `bytes`, which must be a multiple of four.
    pub fn clear(&self, bytes: usize) -> Result<()> {
        // SAFETY: the range lies within the allocation.
        unsafe { self.context.enter()?.cuMemsetD32_v2(self.range(bytes)?, 0, bytes / 4) }?;
        self.context.synchronize()
    }

    /// Orders CUDA's own copies with those of a network adapter, as GPUDirect RDMA requires.
    pub fn synchronize_copies(&self) -> Result<()> {
        let on: c_uint = 1;
        let (cuda, value) = (self.context.enter()?, (&raw const on).cast());
        // SAFETY: this attribute reads one unsigned int.
        unsafe { cuda.cuPointerSetAttribute(value, cuda::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, self.address) }
    }

    /// Exports the whole allocation as a DMA-BUF. The address and size must be multiples of the host's page size.
    pub fn dma_buf(&self) -> Result<OwnedFd> {
        let (cuda, kind) = (self.context.enter()?, cuda::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        let Self { address, bytes, .. } = *self;
        // SAFETY: for this kind of handle the call writes one int.
        let export = |fd: *mut c_int| unsafe { cuda.cuMemGetHandleForAddressRange(fd.cast(), address, bytes, kind, 0) };
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(out_param(export)?) })
    }

    /// The address of the allocation, if it holds at least `bytes`.
    pub(super) fn range(&self, bytes: usize) -> Result<Address> {
        (bytes <= self.bytes).then_some(self.address).ok_or(Error::Range)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: the memory was allocated in this context, and is not used again.
        let _ = self.context.enter().and_then(|cuda| unsafe { cuda.cuMemFree_v2(self.address) });
    }
}

/// Page-locked host memory, which every GPU can copy from and to at the link's full rate.
pub struct PinnedMemory {
    context: Context,
    start: *mut u8,
    bytes: usize,
}

impl PinnedMemory {
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        let flags = cuda::CU_MEMHOSTALLOC_PORTABLE.unsigned_abs();
        // SAFETY: the call writes one pointer.
        let start = out_param(|start| unsafe { context.enter()?.cuMemHostAlloc(start, bytes, flags) })?.cast::<u8>();
        // SAFETY: the allocation is this long.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Self { context, start, bytes })
    }

    pub fn data(&mut self) -> &mut [u8] {
        // SAFETY: the memory is allocated and initialised, and no copy outlasts the call to `copy` that borrows it.
        unsafe { slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: the memory came from cuMemHostAlloc, and is not used again.
        let _ = self.context.enter().and_then(|cuda| unsafe { cuda.cuMemFreeHost(self.start.cast()) });
    }
}

/// The source or destination of a copy.
#[derive(Clone, Copy)]
pub enum Memory<'a> {
    Host(&'a PinnedMemory),
    Device(&'a DeviceMemory),
}

impl Memory<'_> {
    /// The host and the GPUs share one address space, so the address alone tells the driver where the memory is.
    fn start(self, bytes: usize) -> Result<Address> {
        match self {
            Self::Host(host) => (bytes <= host.bytes).then_some(host.start as Address).ok_or(Error::Range),
            Self::Device(device) => device.range(bytes),
        }
    }
}

/// Queues the same copy `times` over in `context`, and waits for all of them.
pub fn copy(context: Context, from: Memory, to: Memory, bytes: usize, times: usize) -> Result<()> {
    let (cuda, from, to) = (context.enter()?, from.start(bytes)?, to.start(bytes)?);
    // SAFETY: both ranges are this long, and stay borrowed until the context has finished.
    let queued = (0..times).try_for_each(|_| unsafe { cuda.cuMemcpyAsync(to, from, bytes, ptr::null_mut()) });
    queued.and(context.synchronize())
}
