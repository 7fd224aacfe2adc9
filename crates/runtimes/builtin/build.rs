//! Builds the guest's PID 1 as a static program, for `include_bytes!`.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    for input in
        ["../../boundary/archive", "../../guest", "../../common/protocol", "../../../Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={input}");
    }
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    let program = out.join("init");
    let status = Command::new(env::var("CARGO")?)
        .args(["rustc", "--package=brig-guest", "--lib", "--crate-type=bin", "--profile=guest"])
        .args(["--locked", "--target", &target, "--target-dir"])
        .arg(out.join("build"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", out.join("build"))
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .status()?;
    if !status.success() {
        return Err("cannot build the guest program; it needs a static C library (libc6-dev, or glibc-static)".into());
    }
    std::fs::copy(out.join("build").join(target).join("guest/brig_guest"), program)?;
    Ok(())
}
