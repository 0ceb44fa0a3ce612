//! Bindings to the CUDA driver API, with safe wrappers for devices and contexts.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use libloading::Library;

use super::{Result, constants, functions, open, text_at};
use crate::stack::Version;

pub(super) type Handle = *mut c_void;
pub(super) type Address = u64;

constants! {
    pub CUDA_ERROR_STUB_LIBRARY = 34;
    pub CUDA_ERROR_NO_DEVICE = 100;
    pub CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16;
    pub CU_DEVICE_ATTRIBUTE_INTEGRATED = 18;
    pub CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
    pub CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
    pub CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124;
    pub(super) CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6;
    pub(super) CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1;
    pub(super) CU_MEMHOSTALLOC_PORTABLE = 1;
}

functions!(Cuda {
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    fn cuDeviceGetPCIBusId(id: *mut c_char, length: c_int, device: c_int);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    fn cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    fn cuCtxSetCurrent(context: Handle);
    fn cuCtxSynchronize();
    fn cuCtxEnablePeerAccess(peer: Handle, flags: c_uint);
    fn cuCtxDisablePeerAccess(peer: Handle);
    fn cuMemAlloc_v2(address: *mut Address, bytes: usize);
    fn cuMemFree_v2(address: Address);
    fn cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(pointer: *mut c_void);
    fn cuMemsetD32_v2(address: Address, value: c_uint, count: usize);
    fn cuMemcpyHtoD_v2(to: Address, from: *const c_void, bytes: usize);
    fn cuMemcpyDtoH_v2(to: *mut c_void, from: Address, bytes: usize);
    fn cuMemcpyAsync(to: Address, from: Address, bytes: usize, stream: Handle);
    fn cuPointerSetAttribute(value: *const c_void, attribute: c_int, address: Address);
    fn cuMemGetHandleForAddressRange(handle: *mut c_void, address: Address, bytes: usize, kind: c_int, flags: u64);
    fn cuStreamCreate(stream: *mut Handle, flags: c_uint);
    fn cuModuleLoadData(module: *mut Handle, image: *const c_void);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
});

#[derive(Clone, Copy)]
pub struct Cuda {
    library: &'static Library,
}

impl Cuda {
    /// Loads and initialises the `libcuda.so.1` that any other program in this environment would load.
    pub fn load() -> Result<Self> {
        let cuda = Self { library: open("libcuda.so.1".as_ref())? };
        // SAFETY: the call takes no pointer.
        unsafe { cuda.cuInit(0) }?;
        Ok(cuda)
    }

    /// The newest CUDA version that the driver supports.
    pub fn version(self) -> Result<Version> {
        // SAFETY: the call writes one int.
        let code = out_param(|code| unsafe { self.cuDriverGetVersion(code) })?.unsigned_abs();
        Ok(Version::from_fields(&[code / 1000, code % 1000 / 10]))
    }

    pub fn devices(self) -> Result<Vec<Device>> {
        // SAFETY: the call writes one int.
        let count = out_param(|count| unsafe { self.cuDeviceGetCount(count) })?;
        let device = |ordinal: c_int| {
            // SAFETY: the call writes one int.
            let handle = out_param(|handle| unsafe { self.cuDeviceGet(handle, ordinal) })?;
            Ok(Device { cuda: self, handle, index: ordinal as usize })
        };
        (0..count).map(device).collect()
    }

    fn describe(self, code: c_int) -> String {
        let ask = |function: &str| {
            let mut text = ptr::null();
            // SAFETY: both functions take a code and write a pointer to a static string, or null.
            unsafe {
                self.library.get::<unsafe extern "C" fn(c_int, *mut *const c_char)>(function).ok()?(code, &mut text);
                Some(text_at(text)).filter(|text| !text.is_empty())
            }
        };
        match (ask("cuGetErrorName"), ask("cuGetErrorString")) {
            (Some(name), Some(text)) => format!("{name} (error {code}): {text}"),
            _ => format!("CUDA error {code}"),
        }
    }
}

/// Returns the value that `call` writes through its pointer argument.
pub(super) fn out_param<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value)?;
    Ok(value)
}

/// The text that a call writes into a buffer of the given length.
fn written_text(call: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut buffer = [0u8; 256];
    call(buffer.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
}

#[derive(Clone, Copy)]
pub struct Device {
    cuda: Cuda,
    handle: c_int,
    /// The device's index among the visible GPUs.
    pub index: usize,
}

impl Device {
    pub fn name(self) -> Result<String> {
        // SAFETY: the call writes at most `length` bytes.
        written_text(|name, length| unsafe { self.cuda.cuDeviceGetName(name, length, self.handle) })
    }

    /// The PCI address as sysfs writes it, such as `0000:18:00.0`.
    pub fn slot(self) -> Result<String> {
        // SAFETY: the call writes at most `length` bytes.
        let id = written_text(|id, length| unsafe { self.cuda.cuDeviceGetPCIBusId(id, length, self.handle) })?;
        Ok(id.to_ascii_lowercase())
    }

    /// Takes one of the `CU_DEVICE_ATTRIBUTE_` constants. It fails if the driver is older than the attribute.
    pub fn attribute(self, attribute: c_int) -> Result<c_int> {
        // SAFETY: the call writes one int.
        out_param(|value| unsafe { self.cuda.cuDeviceGetAttribute(value, attribute, self.handle) })
    }

    /// The compute capability as nvcc writes it: 90 for 9.0.
    pub fn sm(self) -> Result<u32> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?.unsigned_abs();
        let minor = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?.unsigned_abs();
        Ok(major.saturating_mul(10).saturating_add(minor))
    }

    pub fn memory_bytes(self) -> Result<usize> {
        // SAFETY: the call writes one size.
        out_param(|bytes| unsafe { self.cuda.cuDeviceTotalMem_v2(bytes, self.handle) })
    }

    pub fn can_access(self, peer: Self) -> Result<bool> {
        // SAFETY: the call writes one int.
        Ok(out_param(|can| unsafe { self.cuda.cuDeviceCanAccessPeer(can, self.handle, peer.handle) })? != 0)
    }

    /// Makes the device's primary context current and returns it. The context lasts as long as the process.
    pub fn context(self) -> Result<Context> {
        // SAFETY: the call writes one handle.
        let handle = out_param(|handle| unsafe { self.cuda.cuDevicePrimaryCtxRetain(handle, self.handle) })?;
        let context = Context { cuda: self.cuda, handle };
        context.enter()?;
        Ok(context)
    }
}

#[derive(Clone, Copy)]
pub struct Context {
    cuda: Cuda,
    handle: Handle,
}

impl Context {
    /// Makes this context current, and returns the driver for calls in it.
    pub(super) fn enter(self) -> Result<Cuda> {
        // SAFETY: the context is never released.
        unsafe { self.cuda.cuCtxSetCurrent(self.handle) }?;
        Ok(self.cuda)
    }

    /// Waits for all queued work to finish.
    pub fn synchronize(self) -> Result<()> {
        // SAFETY: the call takes no argument.
        unsafe { self.enter()?.cuCtxSynchronize() }
    }

    /// Enables access to the peer's memory only during `work`, because without NVSwitch a GPU may have only eight
    /// peers.
    pub fn with_access_to<T>(self, peer: Self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the peer's context is never released.
        unsafe { self.enter()?.cuCtxEnablePeerAccess(peer.handle, 0) }?;
        let result = work();
        // SAFETY: the peer's context is never released.
        let disabled = self.enter().and_then(|cuda| unsafe { cuda.cuCtxDisablePeerAccess(peer.handle) });
        result.and_then(|value| disabled.map(|()| value))
    }
}
