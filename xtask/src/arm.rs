//! The kernels' tests and the corpus on 64-bit Arm, under QEMU.

use anyhow::{Context, Result};

use crate::{cargo, run};

pub(crate) const TARGET: &str = "aarch64-unknown-linux-gnu";

const NEEDS: &str = "this needs `rustup target add aarch64-unknown-linux-gnu`, and Debian's \
                     gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user";

/// One with `smmla`, one with only `sdot`, and one with neither. On the last two, an instruction that
/// was not asked about would fault.
const CPUS: [&str; 3] = ["max", "neoverse-n1", "cortex-a53"];

const SUITES: [&str; 2] = ["-p unladen-kernels --lib", "-p unladen-tests --test library corpus::"];

/// `filters` choose tests by name, as those of `cargo test` do.
pub(crate) fn test(filters: &[&str]) -> Result<()> {
    for (suite, cpu) in SUITES.into_iter().flat_map(|suite| CPUS.map(|cpu| (suite, cpu))) {
        eprintln!("On QEMU's {cpu}:");
        let mut test = cargo(&format!("test --locked --target {TARGET} {suite}"));
        // Emulation of unoptimised kernels would take longer than optimising them does.
        test.args(["--config", "profile.dev.package.unladen-kernels.opt-level=2", "--"]);
        test.args(filters);
        test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        let runner = format!("qemu-aarch64 -cpu {cpu} -L /usr/aarch64-linux-gnu");
        test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner);
        run(&mut test).with_context(|| format!("the tests on Arm failed; {NEEDS}"))?;
    }
    Ok(())
}
