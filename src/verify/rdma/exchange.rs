//! The data test of the `rdma` and `gpudirect` probes: one RDMA write and one RDMA read, each checked byte for byte.

use crate::verify::child::ProbeError;
use crate::verify::ffi::memory::DeviceMemory;
use crate::verify::ffi::verbs::HostMemory;
use crate::verify::ffi::verbs::queue::Direction;

/// This exceeds the default limit of 64 KiB of locked memory, and is a whole number of GPU pages.
pub const BYTES: usize = 2 << 20;

pub trait Buffer {
    fn store(&self, data: &[u8]) -> Result<(), ProbeError>;
    fn load(&self, data: &mut [u8]) -> Result<(), ProbeError>;
}

impl Buffer for HostMemory {
    fn store(&self, data: &[u8]) -> Result<(), ProbeError> {
        self.write(data);
        Ok(())
    }

    fn load(&self, data: &mut [u8]) -> Result<(), ProbeError> {
        self.read(data);
        Ok(())
    }
}

impl Buffer for DeviceMemory {
    fn store(&self, data: &[u8]) -> Result<(), ProbeError> {
        Ok(self.write(0, data)?)
    }

    fn load(&self, data: &mut [u8]) -> Result<(), ProbeError> {
        Ok(self.read(0, data)?)
    }
}

/// `transfer` must move the given number of bytes between the two buffers.
pub fn exchange(
    local: &dyn Buffer,
    remote: &dyn Buffer,
    transfer: impl Fn(Direction, usize) -> Result<(), ProbeError>,
) -> Result<(), ProbeError> {
    for (direction, name, from, to) in
        [(Direction::Write, "write", local, remote), (Direction::Read, "read", remote, local)]
    {
        let sent = pattern(direction, 0);
        // Every byte of the target starts out wrong, so none can pass without arriving.
        let mut arrived = pattern(direction, u64::MAX);
        from.store(&sent)?;
        to.store(&arrived)?;
        let failed = |cause| format!("the RDMA {name} failed: {cause}");
        transfer(direction, BYTES).map_err(failed)?;
        if direction == Direction::Write {
            // A read through the adapter waits for its earlier writes to land in GPU memory.
            transfer(Direction::Read, 1).map_err(failed)?;
        }
        to.load(&mut arrived)?;
        if sent != arrived {
            let wrong = || (0..BYTES).filter(|at| sent[*at] != arrived[*at]);
            let (count, first) = (wrong().count(), wrong().next().unwrap_or(0));
            let message =
                format!("the RDMA {name} delivered wrong data: {count} of {BYTES} bytes, from offset {first}");
            return Err(message.into());
        }
    }
    Ok(())
}

/// No two words are equal, so a packet that lands in the wrong place is detected.
fn pattern(direction: Direction, flipped: u64) -> Vec<u8> {
    let word =
        |at: u64| ((at ^ (direction as u64 + 1) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ flipped).to_le_bytes();
    (0..BYTES as u64 / 8).map(word).collect::<Vec<_>>().into_flattened()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the exchange over a fake wire, which may alter the data.
    fn over(wire: impl Fn(Direction, &mut Vec<u8>)) -> Result<(), String> {
        let (local, remote) = (HostMemory::new(BYTES), HostMemory::new(BYTES));
        let transfer = |direction, bytes| {
            let (from, to) = if direction == Direction::Write { (&local, &remote) } else { (&remote, &local) };
            let mut data = vec![0; bytes];
            from.read(&mut data);
            if bytes == BYTES {
                wire(direction, &mut data);
            }
            to.store(&data)
        };
        exchange(&local, &remote, transfer).map_err(|error| error.to_string())
    }

    #[test]
    fn passes_only_when_every_byte_arrives_in_its_place() {
        assert_eq!(over(|_, _| {}), Ok(()));
        let flipped = over(|direction, data| data[77] ^= u8::from(direction == Direction::Read));
        assert_eq!(flipped.unwrap_err(), "the RDMA read delivered wrong data: 1 of 2097152 bytes, from offset 77");
        assert!(over(|_, data| data.clear()).unwrap_err().contains("write delivered wrong data: 2097152 of"));
        assert!(over(|_, data| data.rotate_left(4096)).is_err());
    }
}
