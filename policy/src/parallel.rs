//! Work on many files at once.

use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Fewer are done sooner than a thread starts.
const LEAST_ITEMS: usize = 32;
const MAX_THREADS: usize = 8;

/// The cores that no thread is working on. Calls within calls share them.
static SPARE: LazyLock<AtomicIsize> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    AtomicIsize::new(cores as isize - 1)
});

/// The results of `work` on each item, in no particular order. No thread outlives the call.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() < LEAST_ITEMS {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let share = || {
        let take = || items.get(next.fetch_add(1, Relaxed));
        let results: Vec<_> = std::iter::from_fn(take).map(&work).collect();
        SPARE.fetch_add(1, Relaxed);
        results
    };
    let cores = SPARE.fetch_min(0, Relaxed).max(0);
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let helpers: Vec<_> =
            (0..cores).flat_map(|_| thread::Builder::new().spawn_scoped(scope, share)).collect();
        let mut results = share();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        SPARE.fetch_sub(1, Relaxed);
        results
    })
}
