//! The commands are in the library, which Cargo can compile before the crates below it are finished. A binary must wait.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    steadycat::run()
}
