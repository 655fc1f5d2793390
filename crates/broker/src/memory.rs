//! How much memory the broker and its page cache may use.

use std::fs;
use std::path::Path;

const IF_UNKNOWN: u64 = 2 << 30;

/// The machine's memory, or the lowest limit on this process's control group and those above it.
pub(crate) fn available() -> u64 {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> u64 {
    let first_number =
        |path: &Path| fs::read_to_string(path).ok()?.split_whitespace().find_map(|word| word.parse().ok());
    let mut limits = vec![first_number(&root.join("proc/meminfo")).map(|kibibytes: u64| kibibytes << 10)];
    for line in fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, files): (_, &[_]) = match controllers {
            "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
            }
            _ => continue,
        };
        // A container may be told its group's full name and yet have that group mounted at the top, which comes last.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(files.iter().map(|file| first_number(&root.join(mount).join(group).join(file))));
        }
    }
    limits.into_iter().flatten().min().unwrap_or(IF_UNKNOWN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(groups: &str, limits: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal:  8 kB\nMemFree:  1 kB\n");
        write("proc/self/cgroup", groups);
        limits.iter().for_each(|(file, limit)| write(&format!("sys/fs/cgroup/{file}"), limit));
        available_under(root.path())
    }

    #[test]
    fn the_lowest_limit_on_the_own_control_group_or_above_it_counts() {
        let (unit, own, slice) = ("0::/a.slice/b.service\n", "a.slice/b.service/memory.max", "a.slice/memory.max");
        assert_eq!(available_with(unit, &[(own, "max\n"), ("a.slice/c.service/memory.max", "1\n")]), 8192);
        assert_eq!(available_with(unit, &[(own, "3000\n"), (slice, "max\n")]), 3000);
        assert_eq!(available_with(unit, &[(own, "3000\n"), (slice, "2000\n")]), 2000);
        assert_eq!(available_with(unit, &[("a.slice/b.service/memory.high", "1500\n")]), 1500);
        assert_eq!(available_with("0::/\n", &[("memory.max", "1000\n")]), 1000);

        let first_version = "5:cpu,cpuacct:/other\n4:memory:/docker/c0\n0::/\n";
        assert_eq!(available_with(first_version, &[("memory/docker/c0/memory.limit_in_bytes", "4000\n")]), 4000);
        assert_eq!(available_with(first_version, &[("memory/memory.limit_in_bytes", "5000\n")]), 5000);
    }
}
