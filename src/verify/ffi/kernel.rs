//! Launches the `gpu` probe's test kernel. The driver compiles it from PTX, so no toolkit is needed.

use std::ffi::c_uint;
use std::ptr::null_mut;

use super::cuda::out_param;
use super::memory::DeviceMemory;
use super::{Error, Result};

const PTX: &str = concat!(include_str!("../programs/kernel.ptx"), "\0");
const THREADS: c_uint = 128;

/// The value that the kernel should compute for the word at `index`.
pub fn scaled(word: u32, index: u32) -> u32 {
    word.wrapping_mul(3).wrapping_add(index)
}

/// Runs the kernel over each whole block of 128 words, and waits for it to finish.
pub fn scale(words: &DeviceMemory) -> Result<()> {
    let cuda = words.context.enter()?;
    let blocks = c_uint::try_from(words.bytes / 4).map_err(|_| Error::Range)? / THREADS;
    let mut address = words.address;
    let mut parameters = [(&raw mut address).cast()];
    // SAFETY: the texts end in a NUL. The kernel takes one address, and a thread touches only the word of its index.
    unsafe {
        let module = out_param(|module| cuda.cuModuleLoadData(module, PTX.as_ptr().cast()))?;
        let kernel = out_param(|kernel| cuda.cuModuleGetFunction(kernel, module, c"scale".as_ptr()))?;
        cuda.cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, null_mut(), parameters.as_mut_ptr(), null_mut())?;
    }
    words.context.synchronize()
}
