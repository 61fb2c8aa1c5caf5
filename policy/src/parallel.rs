//! Work on many files at once.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Fewer are done sooner than a thread starts.
const LEAST_ITEMS: usize = 32;
const MAX_THREADS: usize = 8;

/// The results of `work` on each item, in no particular order. No thread outlives the call.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() < LEAST_ITEMS {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let take = || items.get(next.fetch_add(1, Ordering::Relaxed));
    let share = || std::iter::from_fn(take).map(&work).collect::<Vec<_>>();
    let cores = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let helpers: Vec<_> =
            (1..cores).flat_map(|_| thread::Builder::new().spawn_scoped(scope, share)).collect();
        let mut results = share();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    })
}
