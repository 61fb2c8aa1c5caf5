//! Links the C library statically on Linux, into a program that is position-independent.
//!
//! A static seatbox starts sooner, and can run as the probe under a policy that allows no loader.
//! Cargo has no per-package `crt-static`, and `cargo install` ignores `.cargo/config.toml`, so
//! linker scripts stand in for the shared libraries that the standard library asks for.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=runner/build.rs");
    let cfg = |name: &str| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    if cfg("OS") != "linux" || cfg("ENV") != "gnu" || cfg("FEATURE").contains("crt-static") {
        return Ok(());
    }
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let found = Command::new(linker).arg("-print-file-name=libc.a").output()?;
    if !found.stdout.starts_with(b"/") {
        println!("cargo::error=libc.a is missing: install glibc-static or libc6-dev");
        return Ok(());
    }
    let scripts = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for name in ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"] {
        let archives = format!("-l:lib{}.a", name.replace("gcc_s", "gcc_eh"));
        let script = format!("GROUP({archives} -l:libc.a -l:libgcc.a -l:libgcc_eh.a)");
        fs::write(scripts.join(format!("lib{name}.so")), script)?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", scripts.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}
