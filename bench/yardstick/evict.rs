//! Takes a store's files out of the page cache, and leaves the rest of the machine's cache alone.

use std::fs::{self, File};
use std::path::Path;

use crate::linux;
use crate::meter::Figures;

/// Reports how much of the files was cached before and after.
pub fn evict(directory: &Path, pids: &[u32]) -> Figures {
    let directory = directory.canonicalize().expect("no such directory");
    let open = |entry: std::io::Result<fs::DirEntry>| File::open(entry.unwrap().path()).unwrap();
    let files: Vec<File> = fs::read_dir(&directory).unwrap().map(open).collect();
    let cached_mb = || files.iter().map(linux::cached_bytes).sum::<usize>() as f64 / 1e6;
    let before = cached_mb();
    files.iter().for_each(|file| file.sync_data().unwrap());
    // `fadvise` skips the pages that a process has mapped.
    for &pid in pids {
        for mapping in fs::read_to_string(format!("/proc/{pid}/maps")).expect("the server has exited").lines() {
            if mapping.find('/').is_some_and(|at| Path::new(&mapping[at..]).starts_with(&directory)) {
                let mut bounds = mapping.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
                linux::page_out(pid, bounds.next().unwrap()..bounds.next().unwrap());
            }
        }
    }
    files.iter().for_each(linux::drop_cached);
    vec![("cached_before_mb", before), ("cached_mb", cached_mb())]
}
