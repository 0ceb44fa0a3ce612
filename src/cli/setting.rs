//! Reads a lock for `fleet --lock`.

pub use crate::ops::read_lock;
