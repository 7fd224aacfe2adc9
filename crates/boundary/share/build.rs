//! `virtiofsd` asks the linker for libcap-ng, for its own passthrough filesystem and sandbox. We
//! use neither, so an empty archive answers the request and users need no development package.

fn main() -> std::io::Result<()> {
    let out = std::env::var("OUT_DIR").map_err(std::io::Error::other)?;
    std::fs::write(format!("{out}/libcap-ng.a"), "!<arch>\n")?;
    println!("cargo::rustc-link-search=native={out}");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
