//! How much memory the broker and its page cache may use.

use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const IF_UNKNOWN: u64 = 2 << 30;

/// The machine's memory, or the lowest limit on this process's control group and those above it.
pub(crate) fn available() -> u64 {
    let (Ok(mut system), own) = (System::new(), Pid::from_u32(std::process::id())) else { return IF_UNKNOWN };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let limits = system.process(own).and_then(|process| process.cgroup_limits());
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}
