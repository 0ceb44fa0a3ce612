//! Bindings to NCCL, with safe wrappers for communicators and the all-reduce.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::Library;

use super::cuda::{Context, Handle, out_param};
use super::memory::DeviceMemory;
use super::{Error, Result, constants, functions, open, text_at};
use crate::stack::Version;

constants! {
    ncclSum = 0;
    ncclFloat32 = 7;
    NCCL_UNIQUE_ID_BYTES = 128;
}

/// Identifies a communicator. All of its ranks must be given the same id.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; NCCL_UNIQUE_ID_BYTES as usize]);

functions!(Nccl {
    fn ncclGetVersion(version: *mut c_int);
    fn ncclGetUniqueId(id: *mut UniqueId);
    fn ncclCommInitRank(communicator: *mut Handle, ranks: c_int, id: UniqueId, rank: c_int);
    fn ncclCommDestroy(communicator: Handle);
    fn ncclGroupStart();
    fn ncclGroupEnd();
    fn ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, kind: c_int, operation: c_int, communicator: Handle,
        stream: Handle
    );
});

#[derive(Clone, Copy)]
pub struct Nccl {
    library: &'static Library,
}

/// One GPU's rank in a communicator, with its input and output buffers.
pub struct Member {
    pub rank: usize,
    pub input: DeviceMemory,
    pub output: DeviceMemory,
    communicator: Handle,
    stream: Handle,
}

impl Member {
    pub fn new(context: Context, rank: usize, bytes: usize) -> Result<Self> {
        const DEFAULT: c_uint = 0;
        // SAFETY: the call writes one handle.
        let stream = out_param(|stream| unsafe { context.enter()?.cuStreamCreate(stream, DEFAULT) })?;
        let (input, output) = (DeviceMemory::new(context, bytes)?, DeviceMemory::new(context, bytes)?);
        Ok(Self { rank, input, output, communicator: Handle::default(), stream })
    }
}

/// The members of one communicator that this process drives.
pub struct Communicator {
    nccl: Nccl,
    members: Vec<Member>,
}

impl Nccl {
    pub fn load(library: &Path) -> Result<Self> {
        Ok(Self { library: open(library.as_os_str())? })
    }

    pub fn version(self) -> Result<Version> {
        // SAFETY: the call writes one int.
        let code = out_param(|code| unsafe { self.ncclGetVersion(code) })?.unsigned_abs();
        // The version code has five digits from NCCL 2.9 on.
        let major = if code < 10_000 { 1000 } else { 10_000 };
        Ok(Version::from_fields(&[code / major, code % major / 100, code % 100]))
    }

    pub fn unique_id(self) -> Result<UniqueId> {
        let mut id = UniqueId([0; _]);
        // SAFETY: the call writes one id.
        unsafe { self.ncclGetUniqueId(&mut id) }?;
        Ok(id)
    }

    /// Returns once all `ranks` have joined.
    pub fn join(self, id: UniqueId, ranks: usize, mut members: Vec<Member>) -> Result<Communicator> {
        let int = |number: usize| c_int::try_from(number).map_err(|_| Error::Range);
        self.in_group(|| {
            members.iter_mut().try_for_each(|member| {
                member.input.context.enter()?;
                // SAFETY: the call writes one handle, at the latest when the group ends; the members stay put until then.
                unsafe { self.ncclCommInitRank(&raw mut member.communicator, int(ranks)?, id, int(member.rank)?) }
            })
        })?;
        Ok(Communicator { nccl: self, members })
    }

    /// Runs `calls` as an NCCL group, which is the only way for one thread to drive several GPUs.
    fn in_group(self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the call takes no argument.
        unsafe { self.ncclGroupStart() }?;
        let called = calls();
        // SAFETY: the call takes no argument.
        called.and(unsafe { self.ncclGroupEnd() })
    }

    fn describe(self, code: c_int) -> String {
        // SAFETY: the call takes a code and returns a static string.
        let text = unsafe {
            let function = self.library.get::<unsafe extern "C" fn(c_int) -> *const c_char>("ncclGetErrorString");
            function.map(|function| text_at(function(code)))
        };
        text.unwrap_or_else(|_| format!("NCCL error {code}"))
    }
}

impl Communicator {
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Sums the floats in the first `bytes` of every rank's input into every output, `times` over, and waits.
    pub fn all_reduce(&self, bytes: usize, times: usize) -> Result<()> {
        let queue = |member: &Member| {
            let (from, to) = (member.input.range(bytes)? as *const _, member.output.range(bytes)? as *mut _);
            let Member { communicator, stream, .. } = *member;
            // SAFETY: both ranges are this long, and the communicator and the stream are of their GPU.
            unsafe { self.nccl.ncclAllReduce(from, to, bytes / 4, ncclFloat32, ncclSum, communicator, stream) }
        };
        (0..times).try_for_each(|_| self.nccl.in_group(|| self.members.iter().try_for_each(queue)))?;
        self.members.iter().try_for_each(|member| member.input.context.synchronize())
    }

    /// Destroys the communicators. `Drop` does not, because after an error this could wait forever for other ranks.
    pub fn leave(self) -> Result<()> {
        // SAFETY: each communicator was made by `join`, and is not used again.
        self.members.iter().try_for_each(|member| unsafe { self.nccl.ncclCommDestroy(member.communicator) })
    }
}
