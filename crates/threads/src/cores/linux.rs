//! Linux and Android describe each core in sysfs.

use std::path::Path;

/// `None` if the system does not say how fast its cores are.
pub(super) fn fast_cores() -> Option<usize> {
    fast_among(Path::new("/sys/devices/system/cpu"), &allowed_cores()?)
}

/// The numbers of the cores in the affinity mask.
#[allow(unsafe_code)]
fn allowed_cores() -> Option<Vec<usize>> {
    // SAFETY: the set is an array of integers.
    let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    let size = size_of_val(&set);
    // SAFETY: it writes `size` bytes at most.
    if unsafe { libc::sched_getaffinity(0, size, &raw mut set) } != 0 {
        return None;
    }
    // SAFETY: each number is that of a bit in the set.
    Some((0..8 * size).filter(|&core| unsafe { libc::CPU_ISSET(core, &set) }).collect())
}

fn fast_among(folder: &Path, cores: &[usize]) -> Option<usize> {
    let read = |file: &str| -> Option<Vec<u64>> {
        let paths = cores.iter().map(|core| folder.join(format!("cpu{core}/{file}")));
        paths.map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok()).collect()
    };
    // A kernel that knows no capacities may give every core the same one.
    let capacities = read("cpu_capacity").filter(|all| all.iter().min() != all.iter().max());
    match capacities {
        Some(capacities) => Some(fast_by_capacity(&capacities)),
        None => Some(fast_by_frequency(&read("cpufreq/cpuinfo_max_freq")?)),
    }
}

/// A capacity is the work that a core does in a given time. Fast ones have half of the most.
fn fast_by_capacity(capacities: &[u64]) -> usize {
    let most = capacities.iter().copied().max().unwrap_or(0);
    capacities.iter().filter(|&&capacity| capacity >= most.div_ceil(2)).count()
}

/// Frequencies understate the gap between kinds of core, and differ a little within one kind. So
/// only the cores with the lowest are slow, and only if that is under four fifths of the highest.
fn fast_by_frequency(frequencies: &[u64]) -> usize {
    let lowest = frequencies.iter().copied().min().unwrap_or(0);
    let highest = frequencies.iter().copied().max().unwrap_or(0);
    if lowest >= highest - highest / 5 {
        return frequencies.len();
    }
    frequencies.iter().filter(|&&frequency| frequency > lowest).count()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn cores_with_under_half_of_the_best_capacity_are_slow() {
        assert_eq!(fast_by_capacity(&[380, 380, 380, 380, 870, 870, 870, 1024]), 4);
        assert_eq!(fast_by_capacity(&[760, 760, 760, 760, 760, 760, 1024, 1024]), 8);
        assert_eq!(fast_by_capacity(&[511, 512, 1024]), 2);
    }

    #[test]
    fn only_a_clearly_lower_frequency_is_slow() {
        assert_eq!(fast_by_frequency(&[1800, 1800, 1800, 1800, 2200, 2200, 2850, 2850]), 4);
        assert_eq!(fast_by_frequency(&[4700, 4700, 4900, 5000]), 4);
        assert_eq!(fast_by_frequency(&[3000; 6]), 6);
        assert_eq!(fast_by_frequency(&[0, 0]), 2);
    }

    fn describe(folder: &Path, file: &str, values: &[&str]) {
        for (core, value) in values.iter().enumerate() {
            let core = folder.join(format!("cpu{core}"));
            fs::create_dir_all(core.join("cpufreq")).expect("a folder");
            fs::write(core.join(file), format!("{value}\n")).expect("a file");
        }
    }

    #[test]
    fn capacities_come_before_frequencies_and_only_allowed_cores_count() {
        let folder = tempfile::tempdir().expect("a folder");
        let folder = folder.path();
        let all = [0, 1, 2, 3];
        assert_eq!(fast_among(folder, &all), None);

        describe(folder, "cpufreq/cpuinfo_max_freq", &["1800000", "2400000", "2400000", "2800000"]);
        assert_eq!(fast_among(folder, &all), Some(3));
        describe(folder, "cpu_capacity", &["1024"; 4]);
        assert_eq!(fast_among(folder, &all), Some(3));
        describe(folder, "cpu_capacity", &["200", "400", "400", "unknown"]);
        assert_eq!(fast_among(folder, &all), Some(3));

        describe(folder, "cpu_capacity", &["200", "400", "400", "1024"]);
        assert_eq!(fast_among(folder, &all), Some(1));
        assert_eq!(fast_among(folder, &[1, 2]), Some(2));
        assert_eq!(fast_among(folder, &[3, 4]), None);
    }

    #[test]
    fn the_mask_has_every_core_that_the_standard_library_counts() {
        let counted = std::thread::available_parallelism().expect("a count").get();
        assert!(allowed_cores().expect("a mask").len() >= counted);
    }
}
