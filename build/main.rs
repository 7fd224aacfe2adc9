//! Records which build this is, for `brig version`.

mod describe;

use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for input in [".git/HEAD", ".git/refs", ".git/packed-refs", "build", "crates", "src"] {
        if Path::new(input).exists() {
            println!("cargo::rerun-if-changed={input}");
        }
    }
    let build = describe::describe(Path::new("."));
    let rustc =
        String::from_utf8(Command::new(std::env::var("RUSTC")?).arg("--version").output()?.stdout)?;
    println!("cargo::rustc-env=BUILD_VERSION={}", build.version);
    println!("cargo::rustc-env=BUILD_COMMIT={}", build.commit);
    println!("cargo::rustc-env=BUILD_COMMIT_TIME={}", build.commit_time);
    println!("cargo::rustc-env=BUILD_RUST={}", rustc.split(' ').nth(1).unwrap_or_default());
    Ok(())
}
