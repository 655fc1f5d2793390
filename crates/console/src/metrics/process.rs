//! The process, under the names that Prometheus's own clients give it.

use std::fs;

use rustix::process::{Resource, getrlimit};

use super::text::Exposition;

/// The unit of times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// What any of Sprocket's servers says first.
pub(super) fn identity(out: &mut Exposition, is_ready: bool) {
    out.gauge("sprocket_build_info", "The version of Sprocket.").put(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    out.gauge("sprocket_ready", "Whether /readyz succeeds.").put(&[], u8::from(is_ready));
}

pub(super) fn usage(out: &mut Exposition) {
    let [stat, status, system] =
        ["/proc/self/stat", "/proc/self/status", "/proc/stat"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let seconds = |field| stat_field(&stat, field).map(|ticks| ticks as f64 / TICKS_PER_SECOND);

    let mut family = out.counter("process_cpu_seconds_total", "CPU time used, in user and system mode.");
    seconds(14).zip(seconds(15)).into_iter().for_each(|(user, system)| family.put(&[], user + system));
    let mut family = out.gauge("process_start_time_seconds", "When the process started.");
    number_after(&system, "btime").zip(seconds(22)).into_iter().for_each(|(boot, since)| {
        family.put(&[], boot as f64 + since);
    });

    let bytes = |key| number_after(&status, key).map(|kibibytes| kibibytes << 10);
    let open_files = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Memory in RAM, mapped files included.", bytes("VmRSS:")),
        ("process_virtual_memory_bytes", "Address space in use.", bytes("VmSize:")),
        ("process_threads", "Threads.", number_after(&status, "Threads:")),
        ("process_open_fds", "Open file descriptors.", open_files),
        ("process_max_fds", "The limit on open file descriptors.", getrlimit(Resource::Nofile).current),
    ] {
        let mut family = out.gauge(name, help);
        value.into_iter().for_each(|value| family.put(&[], value));
    }
}

/// Fields are numbered as in proc_pid_stat(5). The second is the program's name, which may hold anything.
fn stat_field(stat: &str, number: usize) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_does_not_shift_the_fields() {
        assert_eq!(stat_field("7 (a) b (c) S 4 5 6", 5), Some(5));
    }
}
