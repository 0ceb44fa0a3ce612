//! The traits through which an install reports its progress. `report::progress` draws it.

use std::io::{self, Read};

pub trait Progress: Sync {
    /// Starts a task, such as one package. The task ends when it is dropped.
    fn task(&self, title: &str) -> Box<dyn Task>;
    fn note(&self, text: &str);
}

pub trait Task: Sync {
    /// Begins a stage, such as `unpacking`, whose bytes are then counted.
    fn stage(&self, name: &str);
    /// Adds to the number of bytes that the stage will process.
    fn expect(&self, bytes: u64);
    /// Adds to the number of bytes that the stage has processed.
    fn advance(&self, bytes: u64);
    /// Sets how far a build has got. This is called repeatedly, also with an unchanged value.
    fn reach(&self, percent: u64);
}

/// A reader that reports each byte to a task.
pub struct ProgressReader<'a, R>(pub R, pub &'a dyn Task);

impl<R: Read> Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.advance(*count as u64))
    }
}
