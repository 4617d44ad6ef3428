//! The memory limit of a process that is given none.

use std::path::Path;

const MOST: usize = 4 << 30;

/// 4 GB, but at most half of what the process's control group allows, since tables and buffers come on top of the limit.
pub(crate) fn default_memory_limit() -> usize {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    allowance(Path::new("/sys/fs/cgroup"), &memberships).map_or(MOST, |allowed| MOST.min(allowed / 2))
}

/// The least limit of a group and of those above it, by the kernel's `cgroup-v2.rst` and `cgroup-v1/memory.rst`.
fn allowance(mount: &Path, memberships: &str) -> Option<usize> {
    let files = memberships.lines().filter_map(|line| match Vec::from_iter(line.splitn(3, ':'))[..] {
        [_, "", group] => Some((mount.to_owned(), group, "memory.max")),
        [_, controllers, group] if controllers.split(',').any(|it| it == "memory") => {
            Some((mount.join("memory"), group, "memory.limit_in_bytes"))
        }
        _ => None,
    });
    let files = files.flat_map(|(root, group, name)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |group| root.join(group).join(name))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::allowance;

    #[test]
    fn the_tightest_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (path, limit) in [
            ("memory.max", "max\n"),
            ("system.slice/memory.max", "536870912\n"),
            ("system.slice/reprise.service/memory.max", "1073741824\n"),
            ("memory/memory.limit_in_bytes", "268435456\n"),
        ] {
            let path = mount.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(allowance(mount.path(), "0::/\n"), None);
        assert_eq!(allowance(mount.path(), "0::/system.slice/reprise.service\n"), Some(512 << 20));
        // A container sees its own group as the root, under the host's name for it.
        assert_eq!(allowance(mount.path(), "5:cpu:/docker/1f\n4:memory:/docker/1f\n"), Some(256 << 20));
    }
}
