//! The kernels' tests and the corpus on 64-bit Arm, under QEMU.

use anyhow::{Context, Result};

use crate::{cargo, run};

const TARGET: &str = "aarch64-unknown-linux-gnu";

const NEEDS: &str = "this needs `rustup target add aarch64-unknown-linux-gnu`, and Debian's \
                     gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user";

/// The kernels choose among all that a CPU has, so their tests on the newest cover every choice.
/// The corpus runs on the oldest, where an instruction that was not asked about would fault.
const SUITES: [(&str, &str); 2] = [
    ("max", "-p unladen-kernels --lib"),
    ("cortex-a53", "-p unladen-tests --test library corpus::"),
];

/// `filters` choose tests by name, as those of `cargo test` do.
pub(crate) fn test(filters: &[&str]) -> Result<()> {
    for (cpu, suite) in SUITES {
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
