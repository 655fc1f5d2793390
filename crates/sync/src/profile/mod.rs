//! Measures the serial share: the CPU time that is spent under locks which network threads share.
//!
//! A lock counts as shared once it has passed between network threads a few times. Each thread notes where it took the
//! outermost shared lock that it holds, and a profiling timer samples that. So the locks cost next to nothing more,
//! system calls under a lock count, and so do the cache misses of a lock that passes between cores.
#![expect(unsafe_code, reason = "raw locks and a signal handler")]

pub(crate) mod locks;
mod samples;
