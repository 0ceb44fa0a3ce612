//! Runs work on plain threads. An install mostly waits for the network or for child processes, so a pool with one
//! thread for each CPU would be too small.

use crate::stack::Result;

/// The most connections that one step opens at a time.
const MAX_CONNECTIONS: usize = 4;

/// Uses one thread for each item, and returns the results in order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// Like [`in_parallel`], with at most [`MAX_CONNECTIONS`] threads. Returns the first error after all have finished.
pub fn try_in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let shares: Vec<&[T]> = items.chunks(items.len().div_ceil(MAX_CONNECTIONS).max(1)).collect();
    in_parallel(&shares, |share| share.iter().map(&work).collect::<Vec<_>>()).into_iter().flatten().collect()
}
